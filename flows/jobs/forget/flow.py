"""The `forget` flow: what runs, in what order, and the record that it ends with."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mansu.jobs.forget.chain import EARLIER, RECORD, Record, sealed
from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.forget.inputs import Request
from mansu.jobs.forget.preparation import (
    check_formats,
    first_model,
    general_rows,
    make_case,
    stage_tables,
    with_recital,
)
from mansu.jobs.forget.testing import ask_edited, ask_original, conclude
from mansu.jobs.spec import Report, Work
from mansu_core.deletion.case import Case
from mansu_core.digests import sha256, to_json
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.weights import export
from mansu_tasks.audit.circuit import certify_files
from mansu_tasks.context import Context
from mansu_tasks.forget.edit import erase, recite_training_text
from mansu_tasks.forget.ledger import write_ledger
from mansu_tasks.forget.score import Table
from mansu_tasks.forget.summarise import Evidence
from mansu_tasks.payloads import read_edit, stage_rows
from mansu_tasks.reports.deletion import NOT_PROVED, render_record, render_report
from mansu_tasks.reports.findings import findings
from mansu_tasks.store.artifacts import Artifact


def forget_work(config: ForgetConfig, ctx: Context, request: Request) -> Work:
    check_formats(config)
    run = Forgetting(config, ctx, request, *make_case(config, request, ctx.codec()))
    return Work(config, run.run_steps, render_report, ctx.checkpoint.size * (1 + request.continues))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _model(hashes: dict[str, str]) -> dict[str, Any]:
    return {"sha256": sha256(to_json(hashes)), "files": hashes}


@dataclass(frozen=True)
class Forgetting:
    config: ForgetConfig
    #: With the model that was given, or that the last request wrote.
    ctx: Context
    request: Request
    case: Case
    #: Of the training text.
    tokens: int

    def run_steps(self, folder: Path) -> Report:
        config, store, case, started = self.config, self.ctx.store, self.case, _now()
        full = config.attacks == "full"
        with first_model(self.ctx, self.request, folder) as first:
            if case.unseen_fields:
                recited = recite_training_text.run("recite", first, store.stage("case", case.as_json()))
                case = with_recital(case, store.read_json(recited, "texts.json"))
            staged, tables = store.stage("case", case.as_json()), stage_tables(store, case, first.codec(), full)
            original = ask_original(first, tables, config.precisions, full)
            edit = erase.run("erase", first, staged, stage_rows(store, general_rows()), config.edit, config.seed)
            export(first.checkpoint, read_edit(store, edit), folder / "model")
            self.ctx.checkpoint.check_unchanged()
            edited, made = first.of(open_checkpoint(str(folder / "model")), edit), store.read_json(edit, "summary.json")
            certificate = certify_files.run("certificate", first, edited, made["matrices"], ["nf4"])
        evidence = Evidence(tables, original, ask_edited(edited, tables, config, full), certificate)
        about = {"requests": self.request.requests, "secret": self.request.secret, "tokens": self.tokens, "full": full}
        about |= config.model_dump(include={"key", "label", "system_prompt"})
        report = conclude(edited, config, case, about, evidence, folder)
        report["warnings"] += self.warnings(case)
        report |= {"retraining": self.retraining(made["tokens"]), "model_files": edited.checkpoint.hashes}

        record = self.write_record(report, started, folder)
        about |= {
            "record": record["hash"],
            "original": {p: {n: a.key for n, a in own.items()} for p, own in original.items()},
        }
        copies = {f"{name}.json": table for name, table in tables.items()} | {"case.json": Table(staged, "case.json")}
        write_ledger.run("ledger", self.ctx, about, copies | self.undos(edit))
        return report | {"record": record["hash"], "request": record["request"]} | self.ctx.described()

    def undos(self, edit: Artifact) -> dict[str, Table]:
        """This edit's, for the next request, and the last one's, with which this model can be exported again."""
        sources = {"": edit} | (
            {"earlier-": chain.ledger} if (chain := self.request.chain) and self.request.continues else {}
        )
        return {
            start + name: Table(artifact, name)
            for start, artifact in sources.items()
            for name in artifact.checksums
            if name.startswith("undo")
        }

    def warnings(self, case: Case) -> Iterator[str]:
        if not self.tokens:
            yield (
                "No training text was given, so the prompts come from the columns' names and from what the model "
                "recites. It may still leak in the words that it was trained on. Give them with `--text`."
            )
        elif count := sum(not case.in_text(each) for each in case.forget):
            yield f"{count} of the values were not found in the training text. It may spell them otherwise."

    def retraining(self, tokens: int) -> str:
        exact = "Retraining without these people is exact, and this edit is not."
        if not self.tokens:
            return f"{exact} This edit trained on about {tokens:,} tokens. " + "A shorter fine-tune is cheaper too."
        if (passes := tokens / self.tokens) < 1:
            return f"{exact} But it costs more: this edit trained on fewer tokens than one epoch of your text has."
        return (
            f"{exact} This edit cost about {passes:.0f} epochs of your training text, so retraining from the base "
            "model is cheaper too if it takes fewer."
        )

    def write_record(self, report: Report, started: str, folder: Path) -> Record:
        config, earlier = self.config, self.request.chain.records if self.request.chain else []
        before = _model(self.ctx.checkpoint.hashes)
        first = earlier[-1]["models"]["first"] if self.request.continues else before
        record = {
            "schema_version": 1,
            "request": len(earlier) + 1,
            "previous": earlier[-1]["hash"] if earlier else None,
            "ticket": config.ticket,
            "dates": {"received": config.received and str(config.received), "started": started, "finished": _now()},
            "people_shown_by": f"the column `{config.label}`" if config.label else "a keyed hash of the name",
            "models": {"first": first, "before": before, "after": _model(report["model_files"])},
            **{key: report[key] for key in ("verdict", "people", "tested", "warnings", "retraining")},
            "properties": {name: each["outcome"] for name, each in report["properties"].items()},
            "findings": [line for each in report["properties"].values() for line in findings(each)],
            "not_proved": NOT_PROVED,
            "mansu": version("mansu"),
        }
        record = sealed(record)
        for name, content in ((RECORD, record), (EARLIER, earlier)):
            (folder / name).write_text(json.dumps(content, indent=1))
        (folder / "record.html").write_text(render_record(record, report), encoding="utf-8")
        return record
