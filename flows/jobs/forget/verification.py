"""The `verify` flow. It needs no earlier model, since the store has the probes and the first model's answers."""

from pathlib import Path

from mansu.jobs.audit.flow import for_any_model
from mansu.jobs.forget.chain import Chain, reference
from mansu.jobs.forget.config import VerifyConfig
from mansu.jobs.forget.preparation import check_formats
from mansu.jobs.forget.testing import ask_edited, conclude
from mansu.jobs.spec import Report, Work
from mansu_core.deletion.case import Case
from mansu_core.deletion.people import Person
from mansu_core.errors import InputError
from mansu_core.quantization.settings import SHIPPED
from mansu_tasks.context import Context
from mansu_tasks.forget.score import Table
from mansu_tasks.forget.summarise import Evidence
from mansu_tasks.reports.deletion import render_report
from mansu_tasks.store.artifacts import Artifact

TABLES = ("probes", "attacks", "kept", "relearning", "text")


def verify_work(config: VerifyConfig, ctx: Context, inputs: tuple[Chain, list[Person]]) -> Work:
    (chain, asked), store, ctx = inputs, ctx.store, for_any_model(ctx)
    about, case = chain.about, Case.of(store.read_json(chain.ledger, "case.json"))
    tested = config.model_copy(update={"precisions": (SHIPPED,)}) if ctx.checkpoint.shipped else config
    check_formats(tested)

    def result(key: str) -> Artifact:
        if not (found := store.find(key)):
            raise InputError(
                "The first model's answers are missing from the store, or damaged. Run the last request again."
            )
        return found

    original = {p: {name: result(key) for name, key in own.items()} for p, own in about["original"].items()}
    tables = {name: Table(chain.ledger, f"{name}.json") for name in TABLES}

    def run_steps(folder: Path) -> Report:
        evidence = Evidence(tables, original, ask_edited(ctx, tables, tested, about["full"]), None)
        about_it = {
            "record": chain.records[-1]["hash"],
            "request": len(chain.records),
            "asked": [reference(person, about["secret"]) for person in asked],
            "model_files": ctx.checkpoint.given_hashes,
        }
        return conclude(ctx, tested, case, about, evidence, folder) | about_it | ctx.described()

    return Work(tested, run_steps, render_report)
