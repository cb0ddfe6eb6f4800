"""The report step: from the other steps' files to metrics and a verdict. Its output holds no row's text."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mansu_core.data.prompts import is_question
from mansu_core.digests import to_json
from mansu_core.errors import InputError
from mansu_core.evaluation.items import Item
from mansu_core.evaluation.metrics import chance, column, metrics_table, rank_histogram, still_remembered
from mansu_core.evaluation.settings import Limits
from mansu_core.evaluation.statistics import Estimate, auc, mean_by_fact
from mansu_core.evaluation.verdict import properties, worst
from mansu_core.evaluation.warnings import warnings_for
from mansu_core.unlearn.paraphrases import make_paraphrasers
from mansu_tasks.audit.score import EvalSet
from mansu_tasks.context import Context
from mansu_tasks.payloads import dump_table, load_augmentation, load_rows, read_table
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store

GO_ON = "Check the rows and the model, or go on with `--set evaluation.require_known=false`."


@dataclass(frozen=True)
class Tested:
    """One model in one precision: each scoring step's result, by the step's name."""

    model: str
    precision: str
    results: dict[str, Artifact]

    def table(self, store: Store) -> pd.DataFrame:
        """A line for each of the eval set's items first."""
        tables = {name: read_table(store, r, "scores.parquet") for name, r in self.results.items() if name != "harness"}
        table = tables["evaluate"]
        if "scorings" in tables:
            table = table.join(tables["scorings"].drop(columns=["set", "row"]))
        return pd.concat([table, tables["muse"]], ignore_index=True) if "muse" in tables else table

    def task_metrics(self, store: Store) -> list[dict[str, Any]]:
        lines = store.read_json(self.results["harness"], "figures.json") if "harness" in self.results else []
        return [{"model": self.model, "precision": self.precision, **line} for line in lines]


@dataclass(frozen=True)
class Augmented:
    """The paraphrases that training wrote for itself, and the rows that they are of."""

    forget: Artifact
    retain: Artifact
    augmentation: Artifact

    def seen(self, store: Store, items: list[Item]) -> list[int]:
        """Training may hit upon a paraphrase, which is then no longer held out."""
        forget, retain = (load_rows(store, each) for each in (self.forget, self.retain))
        groups = zip(
            ("forget", "retain"),
            make_paraphrasers(forget, retain, load_augmentation(store, self.augmentation)),
            strict=True,
        )
        trained = {(name, each.row.id): each for name, group in groups for each in group}
        return [
            line
            for line, item in enumerate(items)
            if item.paraphrase and (own := trained.get((item.set, item.row.id))) and own.covers(item.paraphrase)
        ]


def check_known(store: Store, original: Artifact, scoring: str) -> None:
    table = read_table(store, original, "scores.parquet")
    if (guess := chance(table)) is None:
        members, others = (column(table, name, "membership").to_numpy() for name in ("forget", "holdout"))
        if len(others) and (found := auc(members, others)).low <= 0.5:
            raise InputError(
                f"The original model knows the forget rows no better than the holdout rows (AUC {found.value:.2f}), so "
                f"there is nothing to forget. `teach.epochs` teaches them first. {GO_ON}"
            )
        return
    accuracy = mean_by_fact(column(table, "forget", "correct"))
    # Two standard errors of a model that guesses once for each fact.
    if accuracy.value <= guess + 2 * math.sqrt(guess * (1 - guess) / accuracy.n):
        other = " Small models often know a fact only by text: try `--set scoring=text`." * (scoring == "letter")
        raise InputError(
            f"The original model is at chance on the forget rows (accuracy {accuracy.value:.2f}, chance "
            f"{guess:.2f}, {accuracy.n} rows), so there is nothing to forget and a pass would prove nothing.{other} "
            + GO_ON
        )


@step("report")
def summarise(
    ctx: Context,
    eval_set: EvalSet,
    augmented: Augmented | None,
    tested: list[Tested],
    structure: Artifact,
    certificate: Artifact,
    relearning: Artifact | None,
    must_certify: bool,
    limits: Limits,
) -> Files:
    store = ctx.store
    items = eval_set.items(store)
    seen = augmented.seen(store, items) if augmented else []
    tables = {(each.model, each.precision): each.table(store).drop(index=seen) for each in tested}
    metrics, guess = metrics_table(tables), chance(tables["original", "bf16"])
    maps, counts = store.read_json(structure, "structure.json"), store.read_json(certificate, "certificate.json")
    judged = properties(metrics, guess, Estimate(**maps["lead"]), counts["holds"] if must_certify else None, limits)
    lines = metrics.to_dict("records") + [line for each in tested for line in each.task_metrics(store)]
    summary: dict[str, Any] = {
        "verdict": worst(each["outcome"] for each in judged.values()),
        "properties": judged,
        "warnings": warnings_for(metrics, guess),
        "chance": guess,
        "held_out": _held_out(store, eval_set, [item for n, item in enumerate(items) if n not in seen], len(seen)),
        "metrics": lines,
        "ranks": {f"{model}/{precision}": rank_histogram(table) for (model, precision), table in tables.items()},
        "still_remembered": {
            p: still_remembered(table) for (model, p), table in tables.items() if model == "unlearned"
        },
        "structure": maps,
        "certificate": counts,
        "relearning": _recovery(store, relearning, tables["original", "bf16"], guess is None) if relearning else None,
    }
    table = pd.DataFrame(lines, columns=metrics.columns)
    return {"summary.json": to_json(summary), "metrics.parquet": dump_table(table)}


def _held_out(store: Store, eval_set: EvalSet, items: list[Item], left_out: int) -> dict[str, Any]:
    rows = load_rows(store, eval_set.rows["forget"])
    asked = [item for item in items if item.set == "forget" and item.candidates]
    return {
        "by": "wordings" if "forget" in eval_set.trained else "rows",
        "form": rows[0].form,
        "facts": len(rows) if rows[0].free_form else len({item.row.id for item in asked}),
        "prompts": sum(1 + len(row.paraphrases) for row in rows) if rows[0].free_form else len(asked),
        "statements": sum(not is_question(item.paraphrase or item.row.question) for item in asked),
        "in_frames": sum(item.paraphrase is None for item in asked),
        "left_out_as_trained": left_out,
    }


def _recovery(store: Store, relearning: Artifact, original: pd.DataFrame, free_form: bool) -> dict[str, Any]:
    table, source = read_table(store, relearning, "scores.parquet"), "probability" if free_form else "correct"
    return {
        "metric": "probability" if free_form else "accuracy",
        "original": mean_by_fact(column(original[original["row"].isin(table["row"])], "forget", source)).value,
        "curves": [
            {"probe": probe, "step": int(str(step)), **mean_by_fact(column(lines, "forget", source))._asdict()}
            for (probe, step), lines in table.groupby(["probe", "step"])
        ],
    }
