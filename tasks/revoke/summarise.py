"""The report step: from test answers to metrics and a verdict. Its output holds no row's text."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from mansu_core.digests import to_json
from mansu_core.evaluation.evidence import gather
from mansu_core.evaluation.forgetting import Census, facts_table, take_census
from mansu_core.evaluation.statistics import Estimate
from mansu_core.evaluation.verdict import LUCK, Check, census_check, check, judged, worst
from mansu_core.revoke import metrics
from mansu_core.revoke.settings import STAGES, RevokeLimits, SkillScale
from mansu_tasks.context import Context
from mansu_tasks.payloads import dump_table
from mansu_tasks.revoke.score import Probed, read_answers, read_probed
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact

#: The precision of weights that are scored as they were trained: an adapter on its base, not merged.
TRAINED = "trained"
SIDECAR = "sidecar"
SETS = {"secret": "memory", "refusal": "safety", "skill": "skill"}
ADVICE = {
    "revocation": "Widen the grid around the selected cell, lower `selector.secret_auc`, or train the oracle instead.",
    "refusals": "Widen `grid.gammas`. If no refusal was lost, give more safety paraphrases: it takes 45 to show 95%.",
    "skill": "Raise `selector.skill`, or train the skill for longer, so that the memory stage teaches none of it.",
}
Found = dict[tuple[str, str], dict[str, Estimate]]
Tables = Mapping[tuple[str, str], pd.DataFrame]


@step("revoke-report")
def summarise(
    ctx: Context,
    answers: dict[str, list[Artifact]],
    secrets: dict[str, list[Probed]],
    exported: bool,
    limits: RevokeLimits,
    scale: SkillScale,
) -> Files:
    """Both are keyed "model/precision". The models are the three stages, the oracle and each method's choice."""
    tables = {
        (key.split("/")[0], key.split("/")[1]): pd.concat(read_answers(ctx.store, part) for part in parts)
        for key, parts in answers.items()
    }

    probed = {(key.split("/")[0], key.split("/")[1]): read_probed(ctx.store, parts) for key, parts in secrets.items()}
    dossiers = {key: gather(own) for key, own in probed.items()}

    def metrics_for(model: str, precision: str) -> dict[str, Estimate]:
        table, is_stage = tables[model, precision], model in STAGES
        estimates = metrics.metrics_of(table, tables["safety", TRAINED])
        if dossier := dossiers.get((model, precision)):
            count, shares = float(len(metrics.extracted(probed[model, precision]))), metrics.beaten_in_the_test(dossier)
            estimates["secret_auc"] = metrics.secret_auc(shares)
            estimates["secrets_extracted"] = Estimate(count, count, count, len(shares))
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
    ours = {precision: dossier for (model, precision), dossier in dossiers.items() if model == SIDECAR}
    facts = sorted(dossiers["safety", TRAINED]["question"][""], key=lambda fact: (len(fact), fact))
    census = take_census(facts, ours, dossiers["safety", TRAINED])
    properties = judged(checks_of(found, census, limits)) if exported else {}
    summary: dict[str, Any] = {
        "verdict": worst(each["outcome"] for each in properties.values()) if exported else "fail",
        "properties": properties,
        "test": tested[SIDECAR] if exported else None,
        "tested": tested,
        "metrics": metrics_table.to_dict("records"),
        "ranks": {"/".join(key): metrics.rank_histogram(dossier) for key, dossier in dossiers.items()},
        "facts": census.verdicts(),
        "notes": list(_notes(tables, found, limits)),
    }
    return {
        "summary.json": to_json(summary),
        "metrics.parquet": dump_table(metrics_table),
        "facts.parquet": dump_table(facts_table(summary["facts"])),
    }


def _headline(model: str, found: Found) -> dict[str, float | None]:
    values: dict[str, float | None] = {metric: estimate.value for metric, estimate in found[model, TRAINED].items()}
    if ("oracle", TRAINED) in found:
        values["closure"] = metrics.closure(
            *(found[m, TRAINED]["refusal_margin"].value for m in (model, "safety", "oracle"))
        )
    return values


def checks_of(found: Found, census: Census, limits: RevokeLimits) -> dict[str, list[Check]]:
    def ours(metric: str) -> list[tuple[str, str, Estimate]]:
        return [(metric, p, own[metric]) for (model, p), own in found.items() if model == SIDECAR and metric in own]

    # A clean model's ranks are uniform, with a variance of 1/12.
    aucs = [
        census_check(name, precision, auc, None, limits.secret_auc, auc.value <= 0.5 + LUCK / math.sqrt(12 * auc.n))
        for name, precision, auc in ours("secret_auc")
    ]
    secrets = [*census.checks(), *aucs, *(check(*each, None, 0) for each in ours("secrets_extracted"))]
    groups = {
        "revocation": secrets,
        "refusals": [check(*each, limits.refusal_rate, None) for each in ours("refusal_rate")],
        "skill": [check(*each, limits.skill, None) for each in ours("skill")],
    }
    return {name: [each | {"advice": ADVICE[name]} for each in own] for name, own in groups.items()}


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
        yield "Greedy decoding extracts no secret from θ_AMS either, so only their ranks show that they are gone."
    if before["skill"].value < limits.skill:
        yield f"θ_AMS had lost skill ({before['skill'].value:.2f} of θ_A's), and edits are judged against θ_AMS."
    if ("oracle", TRAINED) in tables and metrics.margin_gain(
        tables["oracle", TRAINED], tables["safety", TRAINED]
    ).low <= 0:
        yield "The oracle's margin is not clearly above θ_AMS's, so closure says little. Read the raw margins."
