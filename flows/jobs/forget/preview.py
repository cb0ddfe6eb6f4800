"""`forget --dry-run`: what the model knows of the people in a request. It writes nothing."""

from dataclasses import replace

from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.forget.inputs import Request
from mansu.jobs.forget.preparation import make_case, with_recital
from mansu.jobs.spec import Report
from mansu_core.deletion.findings import judge
from mansu_core.deletion.probes import DeletionTest
from mansu_core.deletion.training_text import recite
from mansu_core.evaluation.evidence import answers_to
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.table import measure
from mansu_tasks.audit.score import load_quantized
from mansu_tasks.context import Context
from mansu_tasks.forget.score import SPARE_TOKENS


def preview(config: ForgetConfig, ctx: Context, request: Request) -> Report:
    case, _ = make_case(
        config,
        replace(request, requests=request.requests[-1:] if request.requests[-1] else request.requests),
        ctx.codec(),
    )
    model, codec = load_quantized(ctx, "bf16")
    if case.unseen_fields:
        case = with_recital(case, recite(model, codec, case))
    probes = DeletionTest(case, codec, config.attacks == "full").probes()
    answers = answers_to(probes, measure(Examiner(model, codec, SPARE_TOKENS), probes))
    facts = judge([each.id for each in case.requested], {"bf16": answers}, answers).verdicts()
    people = [
        {
            "person": entry.person.label or entry.person.place,
            "field": entry.field,
            "result": "not shown" if fact["verdict"] == "not testable" else "known",
            "leaks": fact["leaks"],
        }
        for entry, fact in zip(case.requested, facts, strict=True)
    ]
    return {"job": "forget", "dry_run": True, "verdict": "inconclusive", "people": people, "files": []}
