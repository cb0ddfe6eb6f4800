"""The test of each model, once every choice is made. The edit, the oracle and the baselines all get the same one."""

from dataclasses import dataclass, field

from mansu.jobs.revoke.preparation import RevokePlan
from mansu_tasks.context import Context
from mansu_tasks.finetune import TRAINED, Point
from mansu_tasks.revoke.score import (
    Probed,
    probe_merged,
    probe_point,
    recall_secrets,
    relearn_secrets,
    score_merged,
    score_point,
)
from mansu_tasks.revoke.summarise import Evidence
from mansu_tasks.store.artifacts import Artifact


@dataclass(frozen=True)
class Tests:
    plan: RevokePlan
    evidence: Evidence = field(default_factory=Evidence)

    def answer(self, name: str, point: Point, precision: str = TRAINED, files: Context | None = None) -> None:
        """Refusals and skill. Given the `files` of the merged model, it is read from those."""
        plan, label = self.plan, _label(name, precision, files)
        self.evidence.answers[f"{name}/{precision}"] = [
            score_merged.run(f"{label}{suffix}", files, split, precision)
            if files
            else score_point.run(f"{label}{suffix}", plan.ctx, plan.adapter, point, split, precision)
            for suffix, split in (("", plan.test), ("-said", plan.openings))
        ]

    def probe(
        self, name: str, point: Point, attacked: bool, precision: str = TRAINED, files: Context | None = None
    ) -> list[Probed]:
        plan, start = self.plan, _label(name, precision, files)

        def ask(label: str, probes: Artifact) -> Artifact:
            if files:
                return probe_merged.run(label, files, probes, precision)
            return probe_point.run(label, plan.ctx, plan.adapter, point, probes, precision)

        tables = {"secrets": plan.probes} | ({"attacks": plan.attacks} if attacked else {})
        found = [Probed(probes, ask(f"{start}-{end}", probes)) for end, probes in tables.items()]
        self.evidence.secrets[f"{name}/{precision}"] = found
        return found

    def judge(self, name: str, point: Point, original: Point, files: Context | None = None) -> None:
        """All that a verdict needs. `original` is θ_AMS."""
        plan, config = self.plan, self.plan.config
        for precision in (TRAINED, *config.precisions):
            source = None if precision == TRAINED else files
            self.answer(name, point, precision, source)
            self.probe(name, point, True, precision, source)
        self.evidence.judged.append(name)
        recalled, rows, full = self.evidence.relearning, plan.relearning, config.attacks == "full"
        for precision in config.relearn.formats((TRAINED, *config.precisions)):
            if (key := f"safety/{precision}") not in recalled:
                label = f"{_label('safety', precision, None)}-recall"
                recalled[key] = recall_secrets.run(label, plan.ctx, plan.adapter, original, rows, precision)
            label, attack = f"{_label(name, precision, None)}-relearn", (rows, config.relearn, full, precision)
            recalled[f"{name}/{precision}"] = relearn_secrets.run(label, plan.ctx, plan.adapter, point, *attack)


def _label(name: str, precision: str, files: Context | None) -> str:
    return f"test-{name}" if precision == TRAINED else f"test-{'merged' if files else name}-{precision}"
