"""The test of a model against every request so far, which `forget` and `verify` share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mansu.jobs.forget.chain import reference
from mansu.jobs.forget.config import DeletionConfig
from mansu.jobs.spec import Report
from mansu_core.deletion.case import Case
from mansu_tasks.context import Context
from mansu_tasks.forget.score import Tables, complete_kept, probe_values, recall_values, relearn_values
from mansu_tasks.forget.summarise import Evidence, Results, summarise

RESULTS = {"forgotten": "removed", "leaking": "still leaking", "not testable": "not testable"}


def ask_original(ctx: Context, tables: Tables, precisions: Sequence[str], full: bool) -> Results:
    """It is the positive control, in BF16, and says what was completed before in each format."""
    found = {
        p: {"kept": complete_kept.run(f"kept-original-{p}", ctx, tables["kept"], tables["text"], p)} for p in precisions
    }
    for name in ("probes", "attacks"):
        found["bf16"][name] = probe_values.run(f"{name}-original-bf16", ctx, tables[name], "bf16", full)
    found["bf16"]["relearning"] = recall_values.run("recall-original", ctx, tables["relearning"])
    return found


def ask_edited(ctx: Context, tables: Tables, config: DeletionConfig, full: bool) -> Results:
    found: Results = {}
    for p in config.precisions:
        names = ("probes", "attacks") if full or not found else ("probes",)
        found[p] = {name: probe_values.run(f"{name}-unlearned-{p}", ctx, tables[name], p, full) for name in names}
        found[p]["kept"] = complete_kept.run(f"kept-unlearned-{p}", ctx, tables["kept"], tables["text"], p)
    if config.relearn.steps:
        attack = relearn_values.run("relearn", ctx, tables["relearning"], config.relearn, full)
        found[config.precisions[0]]["relearning"] = attack
    return found


def conclude(
    ctx: Context, config: DeletionConfig, case: Case, about: Mapping[str, Any], evidence: Evidence, folder: Path
) -> Report:
    """`about` is the ledger's, with the `requests` and the `secret`."""
    people = {each.person.id: reference(each.person, about["secret"]) for each in case.requested}
    names = {each.id: f"{people[each.person.id]}/{each.field}" for each in case.requested}
    summary = summarise.run("report", ctx, evidence, names, config.limits)
    for name in ("metrics.parquet", "facts.parquet"):
        (folder / name).write_bytes(ctx.store.read(summary, name))
    found = ctx.store.read_json(summary, "summary.json")
    results = [
        {
            "person": people[entry.person.id],
            "field": entry.field,
            "request": next(
                n for n, own in enumerate(about["requests"], 1) if entry.field in own.get(entry.person.id, ())
            ),
            "result": RESULTS[fact["verdict"]],
            "leaks": fact["leaks"],
            "shared": case.is_shared(entry),
        }
        for entry, fact in zip(case.requested, found["facts"], strict=True)
    ]
    prompts = [each for name in ("probes", "attacks") for each in evidence.tables[name].probes(ctx.store)]
    tested = {
        "formats": list(config.precisions),
        "routes": sorted({check["route"] for check in found["properties"]["forgetting"]["checks"] if "route" in check}),
        "prompts": sum(each.set != "control" for each in prompts),
        "kept_values": len(evidence.tables["kept"].probes(ctx.store)),
        "attacks": "full" if about["full"] else "quick",
        "relearning": bool(found["relearning"]),
        "training_text": bool(about["tokens"]),
    }
    return dict(found | {"people": sorted(results, key=lambda each: each["request"]), "tested": tested})
