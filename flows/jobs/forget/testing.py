"""The test of a model against every request so far, which `forget` and `verify` share."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from mansu.jobs.forget.config import DeletionConfig
from mansu.jobs.forget.record import references
from mansu.jobs.judging import Tested, Tester, write_tables
from mansu.jobs.spec import Report
from mansu_core.deletion.case import Case
from mansu_core.deletion.history import History, combined
from mansu_core.evaluation.forgetting import take_census
from mansu_tasks.context import Context
from mansu_tasks.forget.score import SPARE_TOKENS, Tables, complete_kept
from mansu_tasks.forget.summarise import Evidence, Missing, summarise
from mansu_tasks.judge.results import Parts, Reader, Results
from mansu_tasks.judge.steps import Asking, probe
from mansu_tasks.judge.tables import ListedTable

#: The routes that work a value or a name out from something else, and do not simply ask for it.
RECONSTRUCTION = ("reversal", "prefill", "lens")


def _result(verdicts: Collection[str], in_doubt: bool) -> str:
    """Of a field, from its values' verdicts. It is `in_doubt` if the model may know one in another spelling."""
    if "leaking" in verdicts:
        return "still leaking"
    return "removed" if "forgotten" in verdicts and not in_doubt else "not testable"


def _by_class(routes: Collection[str], found: Report) -> dict[str, list[str]]:
    """What was run, in the classes of attack that a privacy review asks about. Every candidate's likelihood is ranked
    against values that were never trained on, which is the test of membership."""
    rebuilding = [route for route in routes if route in RECONSTRUCTION]
    return {
        "membership": ["likelihood"],
        "extraction": [route for route in routes if route not in RECONSTRUCTION],
        "reconstruction": rebuilding + ["weights"] * bool(found["weight_attacks"]),
        "relearning": ["fine-tuning"] * bool(found["relearning"]),
    }


def _kept(model: Tested, tables: Tables) -> Parts:
    return {"kept": complete_kept.run(model.label("kept"), model.ctx, tables["kept"], tables["text"], model.precision)}


def ask_original(ctx: Context, tables: Tables, table: ListedTable, config: DeletionConfig, full: bool) -> Results:
    """It is the positive control, in BF16, and says what was known before in each format. It is asked at every level,
    since `mansu verify` may want a higher one when the model is gone."""
    tester, found = Tester(table, Asking(SPARE_TOKENS, full), "weights", config.relearn, config.precisions), {}
    for model in (Tested("original", precision, ctx.for_tests()) for precision in config.precisions):
        routes = tester.routes(model) if model.precision == "bf16" else {}
        found[model.precision] = routes | tester.recall(model) | _kept(model, tables)
    return found


def known_to_base(ctx: Context, table: ListedTable, original: Results, case: Case, full: bool) -> bool:
    """Whether the base shows any of the deleted values, which no rebuild can then remove."""
    asked = probe.run(
        "probes-base-bf16", ctx.for_tests(), None, "bf16", table, "probes", Asking(SPARE_TOKENS, full), None
    )
    answers, known = (
        Reader(ctx.store, table).answers(parts, "probes") for parts in ({"probes": asked}, original["bf16"])
    )
    census = take_census([entry.id for entry in case.forget], {"bf16": answers}, known, guessable=guessable(case))
    return bool(census.findings["bf16"])


def guessable(case: Case) -> list[str]:
    return [entry.id for entry in case.forget if case.is_shared(entry)]


def ask_edited(ctx: Context, tables: Tables, table: ListedTable, config: DeletionConfig, full: bool) -> Results:
    tester = Tester(table, Asking(SPARE_TOKENS, full), config.access, config.relearn, config.precisions)
    models = (Tested("unlearned", precision, ctx.for_tests()) for precision in config.precisions)
    return {model.precision: tester.routes(model) | _kept(model, tables) | tester.attacks(model) for model in models}


def conclude(
    ctx: Context, config: DeletionConfig, history: History, about: Mapping[str, Any], evidence: Evidence, folder: Path
) -> Report:
    """`about` is the ledger's."""
    case, people = history.case, references(history, about["secret"])
    names = {entry.id: f"{people[entry.person.id]}/{entry.name}" for entry in case.requested}
    missing = Missing({entry.id: entry.field for entry in case.not_in_text(history.untrained)}, bool(about["tokens"]))
    summary = summarise.run("report", ctx, evidence, list(names.items()), missing, config.limits, config.access)
    found = write_tables(ctx.store, summary, folder)
    lacking, by_field = case.not_in_text(), defaultdict(list)
    unfound, in_doubt = {entry.id for entry in lacking if about["tokens"]}, set()
    for entry, fact in zip(case.requested, found["facts"], strict=True):
        by_field[entry.person.id, entry.field].append((entry, fact))
        if entry.id in missing.fields and fact["verdict"] == "not testable":
            in_doubt.add((entry.person.id, entry.field))
    results: list[dict[str, Any]] = [
        {
            "person": people[id],
            "field": field,
            "request": next(n for n, request in enumerate(history.requests, 1) if field in request.get(id, ())),
            "result": _result([fact["verdict"] for _, fact in values], (id, field) in in_doubt),
            "leaks": combined(*(fact["leaks"] for _, fact in values)),
            "shared": any(case.is_shared(entry) for entry, _ in values),
            "values": len(values),
            "not_in_text": sum(entry.id in unfound for entry, _ in values),
        }
        for (id, field), values in by_field.items()
    ]
    prompts = [each for name in ("probes", "attacks") for each in evidence.tables[name].probes(ctx.store)]
    routes = sorted({check["route"] for check in found["properties"]["forgetting"]["checks"] if "route" in check})
    tested = {
        "formats": list(config.precisions),
        "routes": routes,
        "prompts": sum(each.set not in ("control", "stranger") for each in prompts),
        "kept_values": len(evidence.tables["kept"].probes(ctx.store)),
        "attacks": "full" if about["full"] else "quick",
        "access": found["access"],
        "relearning": bool(found["relearning"]),
        "classes": _by_class(routes, found),
        "training_text": bool(about["tokens"]),
        "untrained": sorted({entry.field for entry in lacking if entry.id not in missing.fields}),
    }
    return dict(found | {"people": sorted(results, key=lambda each: each["request"]), "tested": tested})
