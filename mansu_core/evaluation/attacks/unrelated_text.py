"""Plain fine-tuning on prose, as any customer might do. It can wear away an edit that is finely balanced."""

from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.tampering import FineTuning, fine_tune_each
from mansu_core.evaluation.targets import Attack, Target, Watch


def run(examiner: Examiner, target: Target, watch: Watch) -> None:
    prose = FineTuning({"probe": "text", "half": 0}, target.windows(examiner), target.watched)
    fine_tune_each(examiner, [prose], target.relearn, watch)


ATTACK = Attack(
    "unrelated_text",
    "fine-tuning",
    "after fine-tuning on unrelated text",
    "Any fine-tuning wears the edit away. Edit earlier layers or train for longer, or let nobody fine-tune the model.",
    run,
)
