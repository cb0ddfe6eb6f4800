"""From the test steps' results to the judge's verdict, and to the files of a report step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from mansu_core.digests import to_json
from mansu_core.evaluation.evidence import Answer, answers_to
from mansu_core.evaluation.forgetting import facts_table, take_census
from mansu_core.evaluation.judge import Judgement, Scores, Verdict, judge
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.settings import LEVELS, Access
from mansu_core.evaluation.statistics import Estimate
from mansu_tasks.judge.steps import ANSWERS
from mansu_tasks.judge.tables import ProbeTable
from mansu_tasks.payloads import dump_table, read_table
from mansu_tasks.step import Files
from mansu_tasks.store.artifacts import Artifact, Store

#: One model's in one format: `probes`, `attacks`, `lens`, `recall`, a level of access, and any that the job adds.
Parts = dict[str, Artifact]
#: By format. The first is the model's own.
Results = dict[str, Parts]
METRIC_COLUMNS = ["model", "precision", "set", "metric", *Estimate._fields]


@dataclass(frozen=True)
class Reader:
    store: Store
    table: ProbeTable

    @cached_property
    def probes(self) -> list[Probe]:
        return self.table.probes(self.store)

    @cached_property
    def attacks(self) -> list[Probe]:
        return self.table.attacks(self.store)

    def answers(self, parts: Parts, *names: str) -> list[Answer]:
        """Of the parts with these names, or of all."""
        return [
            answer
            for name in names or ("probes", "attacks", "lens")
            if name in parts
            for answer in answers_to(self.probes if name == "probes" else self.attacks, self._read(parts[name]))
        ]

    def _read(self, result: Artifact) -> pd.DataFrame:
        return read_table(self.store, result, ANSWERS)

    def shows_any(self, original: Parts) -> bool:
        """The original is the positive control. If it would pass, a pass would prove nothing."""
        answers = self.answers(original)
        return bool(take_census([answer.probe.fact for answer in answers], {}, answers).testable)

    def judge(
        self,
        facts: Sequence[str],
        edited: Results,
        original: Results,
        reference: Results,
        access: Access,
        limit: float,
        guessable: Sequence[str] = (),
    ) -> Judgement:
        def scores(results: Results, judged: int) -> dict[str, Scores]:
            """Only the first `judged` formats' answers are read."""
            return {
                precision: Scores(
                    self.answers(parts) if n < judged else (),
                    self._read(parts["recall"]) if "recall" in parts else None,
                    {level: self._read(parts[level]) for level in LEVELS if level in parts},
                )
                for n, (precision, parts) in enumerate(results.items())
            }

        return judge(
            facts, scores(edited, len(edited)), scores(original, 1), scores(reference, 1), access, limit, guessable
        )


def report_files(verdict: Verdict, more: Mapping[str, Any]) -> Files:
    """They hold no row's text. `more` is the job's own part of report.json."""
    return {
        "summary.json": to_json({**verdict, **more}),
        "metrics.parquet": dump_table(pd.DataFrame(verdict["metrics"], columns=METRIC_COLUMNS)),
        "facts.parquet": dump_table(facts_table(verdict["facts"])),
    }


def metric_lines(lines: Sequence[tuple[str, str, str, str, Estimate]]) -> list[dict[str, Any]]:
    return [dict(zip(METRIC_COLUMNS, (*key, *estimate), strict=True)) for *key, estimate in lines]
