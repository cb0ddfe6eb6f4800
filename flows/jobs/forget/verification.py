"""The `verify` flow. It needs no earlier model, since the store has the probes and the first model's answers."""

from dataclasses import replace
from pathlib import Path

from mansu.jobs.audit.flow import for_any_model
from mansu.jobs.forget.chain import Chain
from mansu.jobs.forget.config import VerifyConfig
from mansu.jobs.forget.preparation import check_formats
from mansu.jobs.forget.record import references
from mansu.jobs.forget.testing import ask_edited, conclude
from mansu.jobs.forget.upgrade import upgraded_part, upgraded_table
from mansu.jobs.spec import Report, Work
from mansu_core.deletion.people import Person
from mansu_core.errors import InputError
from mansu_core.quantization.settings import SHIPPED
from mansu_tasks.context import Context
from mansu_tasks.forget.score import probe_table
from mansu_tasks.forget.summarise import Evidence
from mansu_tasks.judge.tables import File
from mansu_tasks.reports.deletion import render_report
from mansu_tasks.store.artifacts import Artifact

TABLES = ("probes", "attacks", "kept", "relearning", "text")


def verify_work(config: VerifyConfig, ctx: Context, inputs: tuple[Chain, list[Person]]) -> Work:
    chain, asked = inputs
    store, about, history = chain.ledger.store, chain.ledger.about, chain.ledger.tested.with_untrained(config.untrained)
    ctx = for_any_model(replace(ctx, store=store))
    tested = config.model_copy(update={"precisions": (SHIPPED,)}) if ctx.checkpoint.shipped else config
    check_formats(tested)

    def result(key: str) -> Artifact:
        if not (found := store.find(key)):
            raise InputError(
                "The first model's answers are missing from the store, or damaged. Run the last request again."
            )
        return found

    original = {
        p: {upgraded_part(name): result(key) for name, key in own.items()} for p, own in about["original"].items()
    }
    # Staged as the request staged them, so that its own model's answers are found in the store.
    stored = {name: upgraded_table(name, store.read_json(chain.ledger.artifact, f"{name}.json")) for name in TABLES}
    tables = {name: File.staged(store, name, lines) for name, lines in stored.items()}
    table = probe_table(tables, history.case)
    known = ctx.checkpoint.hashes == chain.records[-1]["models"]["after"]["files"]
    people = references(history, about["secret"])

    def run_steps(folder: Path) -> Report:
        answers = ask_edited(ctx, tables, table, tested, about["full"])
        evidence = Evidence(tables, table, original, answers, None, known, guessable=about.get("guessable", ()))
        about_it = {
            "record": chain.records[-1]["hash"],
            "request": len(chain.records),
            "asked": [people[person.id] for person in asked],
            "model_files": ctx.checkpoint.given_hashes,
        }
        return conclude(ctx, tested, history, about, evidence, folder) | about_it | ctx.described()

    return Work(tested, run_steps, render_report)
