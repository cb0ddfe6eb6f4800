"""Which steps test a model, at each level of access. Every job tests its models through this."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mansu.jobs.spec import Report
from mansu_core.evaluation.settings import Access, RelearnSettings
from mansu_tasks.context import Context
from mansu_tasks.judge.results import Parts
from mansu_tasks.judge.steps import Asking, Tuned, attack, probe, recall_facts
from mansu_tasks.judge.tables import Part, ProbeTable
from mansu_tasks.store.artifacts import Artifact, Store


class Tested(NamedTuple):
    """A model in one format."""

    #: For the steps' labels.
    name: str
    precision: str
    ctx: Context
    tuned: Tuned | None = None

    def label(self, step: str) -> str:
        return f"{step}-{self.name}-{self.precision}"


@dataclass(frozen=True)
class Tester:
    table: ProbeTable
    asking: Asking
    access: Access
    relearn: RelearnSettings
    #: Every format that is tested. The first is the models' own.
    precisions: Sequence[str]

    def ask(self, model: Tested, part: Part, original: Context | None = None) -> Artifact:
        label = model.label("probes" if part == "accuracy" else part)
        return probe.run(label, model.ctx, model.tuned, model.precision, self.table, part, self.asking, original)

    def routes(self, model: Tested, original: Context | None = None) -> Parts:
        """`original` is for a model whose head may have been edited."""
        parts = {"probes": self.ask(model, "probes"), "attacks": self.ask(model, "attacks")}
        return parts | ({"lens": self.ask(model, "lens", original)} if self.access == "weights" else {})

    def levels(self, precision: str) -> list[Access]:
        """Those at which a model is changed by attacks."""
        fine_tuned = self.access != "queries" and precision in self.relearn.formats(self.precisions)
        levels: dict[Access, bool] = {"fine-tuning": fine_tuned, "weights": self.access == "weights"}
        return [level for level, tested in levels.items() if tested]

    def recall(self, original: Tested) -> Parts:
        if not self.levels(original.precision):
            return {}
        asked = (original.ctx, original.tuned, original.precision, self.table)
        return {"recall": recall_facts.run(original.label("recall"), *asked)}

    def attacks(self, model: Tested) -> Parts:
        asked, full = (model.ctx, model.tuned, model.precision, self.table), self.asking.full
        return {
            level: attack.run(model.label(level), *asked, level, self.relearn if level == "fine-tuning" else None, full)
            for level in self.levels(model.precision)
        }


def write_tables(store: Store, summary: Artifact, folder: Path) -> Report:
    """Copies a report step's tables to the output folder, and returns its part of the report."""
    for name in ("metrics.parquet", "facts.parquet"):
        (folder / name).write_bytes(store.read(summary, name))
    report: Report = store.read_json(summary, "summary.json")
    return report
