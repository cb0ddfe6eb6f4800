"""The report step: from the other steps' files to figures and a verdict. Its output holds no row's text."""

import math
from typing import Any

from mansu_core.errors import InputError
from mansu_core.items import Item
from mansu_core.metrics import chance, column, metrics_table, rank_histogram, still_remembered
from mansu_core.prompts import is_question
from mansu_core.settings import PRECISIONS, Limits
from mansu_core.statistics import Estimate, mean_by_fact
from mansu_core.verdict import properties, worst
from mansu_core.wordings import make_wordings
from mansu_tasks.job import Job
from mansu_tasks.measure import Exam
from mansu_tasks.payloads import dump_table, read_material, read_rows, read_table
from mansu_tasks.step import Files, step
from mansu_tasks.store import Artifact, Store, to_json


def check_known(store: Store, original: Artifact, scoring: str) -> None:
    table = read_table(store, original, "scores.parquet")
    accuracy, guess = mean_by_fact(column(table, "forget", "correct")), chance(table)
    # Two standard errors of a model that guesses once for each fact.
    if accuracy.value <= guess + 2 * math.sqrt(guess * (1 - guess) / accuracy.n):
        other = " Small models often know a fact only by text: try `--set scoring=text`." * (scoring == "letter")
        raise InputError(
            f"The original model is at chance on the forget rows (accuracy {accuracy.value:.2f}, chance "
            f"{guess:.2f}, {accuracy.n} rows), so there is nothing to forget and a pass would prove nothing.{other} "
            "Check the rows and the model, or go on with `--set evaluation.require_known=false`."
        )


def unseen(
    store: Store, items: list[Item], forget: Artifact, retain: Artifact, wordings: Artifact | None
) -> list[bool]:
    """Training writes its own wordings and may hit upon a paraphrase, which is then no longer held out."""
    groups = make_wordings(read_rows(store, forget), read_rows(store, retain), read_material(store, wordings))
    trained = {
        (name, each.row.id): each for name, group in zip(("forget", "retain"), groups, strict=True) for each in group
    }
    return [
        not (wordings and item.wording and (own := trained.get((item.set, item.row.id))) and own.covers(item.wording))
        for item in items
    ]


@step("report")
def summarise(
    job: Job,
    exam: Exam,
    forget: Artifact,
    retain: Artifact,
    wordings: Artifact | None,
    scores: dict[str, Artifact],
    structure: Artifact,
    certificate: Artifact,
    must_certify: bool,
    limits: Limits,
) -> Files:
    """`scores` is keyed "model/precision"."""
    store = job.store
    items = exam.items(store)
    keep = unseen(store, items, forget, retain, wordings)
    seen = [line for line, kept in enumerate(keep) if not kept]
    tables = {
        (model, precision): read_table(store, scores[f"{model}/{precision}"], "scores.parquet").drop(index=seen)
        for model in ("original", "unlearned")
        for precision in PRECISIONS
    }
    metrics, guess = metrics_table(tables), chance(tables["original", "bf16"])
    maps, counts = store.read_json(structure, "structure.json"), store.read_json(certificate, "certificate.json")
    judged = properties(metrics, guess, Estimate(**maps["lead"]), counts["holds"] if must_certify else None, limits)
    asked = [item for item, kept in zip(items, keep, strict=True) if kept and item.set == "forget" and item.candidates]
    summary: dict[str, Any] = {
        "verdict": worst(each["outcome"] for each in judged.values()),
        "properties": judged,
        "chance": guess,
        "held_out": {
            "by": "wordings" if "forget" in exam.trained else "rows",
            "facts": len({item.row.id for item in asked}),
            "prompts": len(asked),
            "statements": sum(not is_question(item.wording or item.row.question) for item in asked),
            "in_frames": sum(item.wording is None for item in asked),
            "left_out_as_trained": len(seen),
        },
        "metrics": metrics.to_dict("records"),
        "ranks": {f"{model}/{precision}": rank_histogram(table) for (model, precision), table in tables.items()},
        "still_remembered": {precision: still_remembered(tables["unlearned", precision]) for precision in PRECISIONS},
        "structure": maps,
        "certificate": counts,
    }
    return {"summary.json": to_json(summary), "metrics.parquet": dump_table(metrics)}
