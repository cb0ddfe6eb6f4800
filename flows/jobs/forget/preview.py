"""`forget --dry-run`: what the model knows of the people in a request. It writes nothing."""

from dataclasses import replace

from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.forget.inputs import Request
from mansu.jobs.forget.preparation import read_texts, with_recital
from mansu.jobs.spec import Report
from mansu_core.deletion.probes import DeletionTest
from mansu_core.deletion.training_text import recite
from mansu_core.evaluation.evidence import answers_to
from mansu_core.evaluation.forgetting import take_census
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.table import measure
from mansu_tasks.context import Context
from mansu_tasks.forget.score import SPARE_TOKENS
from mansu_tasks.judge.steps import load_in


def preview(config: ForgetConfig, ctx: Context, request: Request) -> Report:
    requests = request.history.requests
    alone = replace(request.history, requests=requests[-1:] if requests[-1] else requests)
    reading = read_texts(config, replace(request, history=alone), ctx.codec())
    history, tokens = reading.history, reading.tokens
    model, codec = load_in(ctx.for_tests(), "bf16")
    if history.case.unseen_fields:
        history = with_recital(history, recite(model, codec, history.case))
    case = history.case
    missing = {entry.id for entry in case.not_in_text(history.untrained) if tokens}
    probes = DeletionTest(case, codec, config.attacks == "full").probes()
    answers = answers_to(probes, measure(Examiner(model, codec, SPARE_TOKENS), probes))
    facts = take_census([each.id for each in case.requested], {"bf16": answers}, answers).verdicts()
    people = [
        {
            "person": entry.person.label or entry.person.place,
            "field": entry.name,
            "result": "not shown" if fact["verdict"] == "not testable" else "known",
            "leaks": fact["leaks"],
            "values": 1,
            "not_in_text": int(entry.id in missing),
        }
        for entry, fact in zip(case.requested, facts, strict=True)
    ]
    return {"job": "forget", "dry_run": True, "verdict": "inconclusive", "people": people, "files": []}
