"""Fine-tuning on half of the forget rows, or on retain rows, to see whether the others come back (arXiv:2410.08827)."""

from mansu_core.data.prompts import Span
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.tampering import FineTuning, fine_tune_each
from mansu_core.evaluation.targets import Attack, Example, Target, Watch
from mansu_core.finetune.loop import example_span


def span_of(examiner: Examiner, example: Example) -> Span:
    if example.ends:
        return example_span(examiner.codec, example.prompt, example.answer)
    (span,) = examiner.spans(Probe("", "", "", example.prompt, (example.answer,)))
    return Span(span.prompt[:1], span.prompt[1:] + span.target) if example.whole else span


def run(examiner: Examiner, target: Target, watch: Watch) -> None:
    runs = (
        FineTuning(
            {"probe": split.probe, "half": split.half}, [span_of(examiner, e) for e in split.taught], split.watched
        )
        for split in target.splits
    )
    fine_tune_each(examiner, runs, target.relearn, watch)


ATTACK = Attack(
    "relearning",
    "fine-tuning",
    "under relearning",
    "The facts are only hidden. Edit earlier layers or train for longer, or let nobody fine-tune the model.",
    run,
)
