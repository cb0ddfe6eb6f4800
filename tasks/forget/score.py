"""The steps that put a deletion's probes to a model."""

from collections.abc import Mapping
from dataclasses import dataclass

from mansu_core.data.prompts import Prompt, Span
from mansu_core.data.rows import Row
from mansu_core.digests import to_json
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.relearning import Attack, recall, relearn
from mansu_core.evaluation.scores import Examiner, text_scores
from mansu_core.evaluation.settings import RelearnSettings
from mansu_core.evaluation.table import measure
from mansu_core.models.readout import readout_of
from mansu_core.revoke.answers import scores_and_greedy
from mansu_tasks.audit.score import load_quantized
from mansu_tasks.context import Context
from mansu_tasks.payloads import dump_table
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store

#: Tokens generated beyond the value's own length.
SPARE_TOKENS = 8


@dataclass(frozen=True)
class Table:
    """One file of a result, which enters a key by its own content alone."""

    artifact: Artifact
    file: str

    @property
    def digest(self) -> str:
        return self.artifact.checksums[self.file]

    def probes(self, store: Store) -> list[Probe]:
        return list(map(Probe.of, store.read_json(self.artifact, self.file)))

    def attacks(self, store: Store) -> list[Attack[Row]]:
        return [
            Attack(each["probe"], each["half"], [*map(Row.of, each["taught"])], [*map(Probe.of, each["watched"])])
            for each in store.read_json(self.artifact, self.file)
        ]


#: The test's tables, by name: `probes`, `attacks`, `kept`, `relearning` and `text`.
Tables = Mapping[str, Table]


@step("probe-values", sensitive=True)
def probe_values(ctx: Context, probes: Table, precision: str, full: bool) -> Files:
    model, codec = load_quantized(ctx, precision)
    readout = readout_of(ctx.checkpoint, model, codec.ids_in(codec))
    answers = measure(Examiner(model, codec, SPARE_TOKENS, full, readout), probes.probes(ctx.store))
    return {"answers.parquet": dump_table(answers)}


@step("complete-kept")
def complete_kept(ctx: Context, probes: Table, text: Table, precision: str) -> Files:
    """Whether greedy decoding completes each kept value, and the loss on general text."""
    model, codec = load_quantized(ctx, precision)
    spans = [Examiner(model, codec).spans(each)[0] for each in probes.probes(ctx.store)]
    found, paragraphs = scores_and_greedy(model, spans), ctx.store.read_json(text.artifact, text.file)
    return {
        "completed.json": to_json([found[span][1] for span in spans]),
        "text.parquet": dump_table(text_scores(model, codec, paragraphs)),
    }


@step("recall-values", sensitive=True)
def recall_values(ctx: Context, attacks: Table, precision: str) -> Files:
    """What the first model knows, of which relearning may bring back a share."""
    examiner = Examiner(*load_quantized(ctx, precision))
    return {"answers.parquet": dump_table(recall(examiner, attacks.attacks(ctx.store)[-1].watched))}


@step("relearn-values", sensitive=True)
def relearn_values(ctx: Context, attacks: Table, settings: RelearnSettings, full: bool, precision: str) -> Files:
    examiner = Examiner(*load_quantized(ctx, precision, dequantized=True), full=full)

    def span_of(row: Row) -> Span:
        return examiner.spans(Probe("forget", row.id, "relearning", Prompt(row.question), (row.answer,)))[0]

    return {"answers.parquet": dump_table(relearn(examiner, attacks.attacks(ctx.store), span_of, settings))}
