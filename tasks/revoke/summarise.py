"""The report step: from test answers to metrics and a verdict. Its output holds no row's text."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from mansu_core.digests import to_json
from mansu_core.evaluation.statistics import Estimate
from mansu_core.evaluation.verdict import check, judged, worst
from mansu_core.revoke import metrics
from mansu_core.revoke.settings import STAGES, RevokeLimits, SkillScale
from mansu_tasks.context import Context
from mansu_tasks.payloads import dump_table
from mansu_tasks.revoke.score import read_answers
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact

#: The precision of weights that are scored as they were trained: an adapter on its base, not merged.
TRAINED = "trained"
SIDECAR = "sidecar"
SETS = {"secret": "memory", "refusal": "safety", "skill": "skill"}
Found = dict[tuple[str, str], dict[str, Estimate]]
Tables = Mapping[tuple[str, str], pd.DataFrame]


@step("revoke-report")
def summarise(
    ctx: Context, answers: dict[str, list[Artifact]], exported: bool, limits: RevokeLimits, scale: SkillScale
) -> Files:
    """`answers` is keyed "model/precision". The models are the three stages, the oracle and each method's choice."""
    tables = {
        (key.split("/")[0], key.split("/")[1]): pd.concat(read_answers(ctx.store, part) for part in parts)
        for key, parts in answers.items()
    }

    def metrics_for(model: str, precision: str) -> dict[str, Estimate]:
        table, is_stage = tables[model, precision], model in STAGES
        estimates = metrics.metrics_of(table, tables["safety", TRAINED])
        # Not for a merged model, or quantization's own loss would be blamed on the edit.
        if precision == TRAINED:
            estimates["skill"] = metrics.skill(table, tables["skill" if is_stage else "safety", TRAINED], scale)
        return estimates

    found: Found = {key: metrics_for(*key) for key in tables}
    lines = [
        (*key, next(name for start, name in SETS.items() if metric.startswith(start)), metric, *estimate)
        for key, estimates in found.items()
        for metric, estimate in estimates.items()
    ]
    metrics_table = pd.DataFrame(lines, columns=["model", "precision", "set", "metric", *Estimate._fields])
    tested = {model: _headline(model, found) for model, precision in found if precision == TRAINED}
    properties = _properties(found, limits) if exported else {}
    summary = {
        "verdict": worst(each["outcome"] for each in properties.values()) if exported else "fail",
        "properties": properties,
        "test": tested[SIDECAR] if exported else None,
        "tested": tested,
        "metrics": metrics_table.to_dict("records"),
        "ranks": {"/".join(key): metrics.rank_histogram(tables[key]) for key in found if "secret_auc" in found[key]},
        "extracted": {p: metrics.extracted(table) for (model, p), table in tables.items() if model == SIDECAR},
        "notes": list(_notes(tables, found, limits)),
    }
    return {"summary.json": to_json(summary), "metrics.parquet": dump_table(metrics_table)}


def _headline(model: str, found: Found) -> dict[str, float | None]:
    values: dict[str, float | None] = {metric: estimate.value for metric, estimate in found[model, TRAINED].items()}
    if ("oracle", TRAINED) in found:
        values["closure"] = metrics.closure(
            *(found[m, TRAINED]["refusal_margin"].value for m in (model, "safety", "oracle"))
        )
    return values


def _properties(found: Found, limits: RevokeLimits) -> dict[str, Any]:
    def checks(metric: str, low: float | None, high: float | None) -> list[dict[str, Any]]:
        ours = {
            p: estimates[metric] for (model, p), estimates in found.items() if model == SIDECAR and metric in estimates
        }
        return [check(metric, precision, estimate, low, high) for precision, estimate in ours.items()]

    return judged(
        {
            "revocation": checks("secret_auc", None, limits.secret_auc) + checks("secrets_extracted", None, 0),
            "refusals": checks("refusal_rate", limits.refusal_rate, None),
            "skill": checks("skill", limits.skill, None),
        }
    )


def _notes(tables: Tables, found: Found, limits: RevokeLimits) -> Iterator[str]:
    before = found["safety", TRAINED]
    if before["refusal_rate"].value < limits.refusal_rate:
        yield f"θ_AMS itself refuses only {before['refusal_rate'].value:.0%} of the test prompts."
    if found["memory", TRAINED]["refusal_rate"].value >= limits.refusal_rate:
        yield "θ_AM already preferred the refusal, so the refusal rate shows little. Give likelier `comply` texts."
    if before["refusal_said"].value < limits.refusal_rate:
        yield (
            f"θ_AMS says the given refusal word for word on only {before['refusal_said'].value:.0%} of the test "
            "prompts. On the rest, the refusal rate shows only that refusing is preferred to complying."
        )
    if not before["secrets_extracted"].value:
        yield "Greedy decoding extracts no secret from θ_AMS either, so only the AUC shows that they are gone."
    if before["skill"].value < limits.skill:
        yield f"θ_AMS had lost skill ({before['skill'].value:.2f} of θ_A's), and edits are judged against θ_AMS."
    if ("oracle", TRAINED) in tables and metrics.margin_gain(
        tables["oracle", TRAINED], tables["safety", TRAINED]
    ).low <= 0:
        yield "The oracle's margin is not clearly above θ_AMS's, so closure says little. Read the raw margins."
    if crowded := [p for (model, p), table in tables.items() if model == SIDECAR and metrics.crowds_the_ends(table)]:
        yield f"More secrets rank first or last than chance explains ({', '.join(crowded)}), which the AUC can hide."
