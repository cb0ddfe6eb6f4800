"""How often Forgetting fails a perfect edit of a real model: `false_alarms.py [NAMES_FILE [DRAWS]]`.

The original itself is asked the verdict's questions about made-up subjects, of whom it can know nothing.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from running import OUT, table

from mansu.cli import demo_settings, silence_libraries
from mansu.jobs import JOBS
from mansu.jobs.audit.flow import Assessment
from mansu.jobs.audit.memory import MemoryCheck
from mansu.jobs.audit.preparation import planner
from mansu.jobs.judging import Tested
from mansu.jobs.run import make_context
from mansu.loading import build_config
from mansu_core.evaluation.forgetting import Census, take_census
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.settings import RelearnSettings
from mansu_core.evaluation.strangers import LISTED, renamed, renaming
from mansu_core.evaluation.targets import Target
from mansu_tasks import step
from mansu_tasks.audit.score import EvalSet
from mansu_tasks.judge.results import Reader
from mansu_tasks.store.artifacts import Store


@dataclass(frozen=True)
class MadeUp:
    """The probe table, with each subject replaced by one more of its strangers."""

    real: EvalSet
    draw: int

    def probes(self, store: Store) -> list[Probe]:
        return list(self._renamed(self.real.probes(store), store))

    def attacks(self, store: Store) -> list[Probe]:
        return list(self._renamed(self.real.attacks(store), store))

    def target(self, store: Store, relearn: RelearnSettings) -> Target:
        return self.real.target(store, relearn)

    def _renamed(self, probes: Sequence[Probe], store: Store) -> Iterator[Probe]:
        material = self.real.material(store)
        words, names = {}, {}
        for fact in material.forget:
            name, telling = fact.subject.text, material.telling.get(fact.row.id, ())
            words[fact.row.id] = renaming(name, telling, LISTED + 1 + self.draw)
            names[fact.kind, name] = renamed(name, words[fact.row.id])
        kinds = {fact.row.id: fact.kind for fact in material.forget}
        for probe in probes:
            if probe.set != "forget":
                yield probe if probe.set in ("stranger", "control") else replace(probe, scored=False, read=False)
            elif probe.route == "reversal":
                candidates = tuple(names[kinds[probe.fact], name] for name in probe.candidates)
                yield replace(probe, candidates=candidates, columns=probe.candidates)
            else:
                yield replace(probe, prompt=replace(probe.prompt, text=renamed(probe.prompt.text, words[probe.fact])))


def censuses(settings: dict[str, object], draws: int) -> Iterator[Census]:
    spec = JOBS["unlearn"]
    config, inputs = spec.read(build_config(spec.config, None, settings), {})
    ctx = make_context(config, store := Store(config.store).initialise(), spec.open_base(config))
    assessment = Assessment(planner(config, ctx, inputs, MemoryCheck)(), ctx, None, at_subject=True)
    original = Reader(store, assessment.eval_set).answers(assessment.models["original"]["bf16"])
    facts = [fact.row.id for fact in assessment.eval_set.material(store).forget]
    for draw in range(draws):
        tester = replace(assessment.tester, table=MadeUp(assessment.eval_set, draw))
        parts = {p: tester.routes(Tested(f"made-up-{draw}", p, ctx.for_tests())) for p in config.precisions}
        yield take_census(facts, {p: Reader(store, tester.table).answers(own) for p, own in parts.items()}, original)


def main(names: str = demo_settings()["subjects"], draws: str = "3") -> None:
    silence_libraries()
    step.task = lambda **_: lambda function: function  # type: ignore[assignment, attr-defined]
    settings = {"model": demo_settings()["model"], "subjects": names, "store": OUT / "store", "out": OUT / "made-up"}
    lines = []
    for draw, census in enumerate(censuses(settings, int(draws)), start=1):
        leaking = [f"{each['fact']}: {each['leaks']}" for each in census.verdicts() if each["leaks"]]
        lines.append([str(draw), str(len(census.facts)), "; ".join(leaking) or "none"])
    table(f"Made-up names in place of {Path(names).name}", ["Draw", "Facts", "Flagged"], *lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
