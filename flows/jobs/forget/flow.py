"""The `forget` flow: what runs, in what order, and the record that it ends with."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from mansu.config import store_url
from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.forget.heads import first_link, newest_link
from mansu.jobs.forget.inputs import Request, another_record
from mansu.jobs.forget.preparation import check_formats, first_model, read_texts, stage_tables, with_recital
from mansu.jobs.forget.record import Record, described, make_record, says_the_same, write_record
from mansu.jobs.forget.testing import ask_edited, ask_original, conclude
from mansu.jobs.spec import Report, Work
from mansu_core.data.general import general_rows
from mansu_core.deletion.case import Case
from mansu_core.deletion.history import History
from mansu_core.deletion.people import normalised
from mansu_core.digests import sha256, to_json
from mansu_core.errors import MansuError
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.weights import export
from mansu_tasks.audit.circuit import certify_files
from mansu_tasks.context import Context
from mansu_tasks.forget.edit import erase, recite_training_text
from mansu_tasks.forget.ledger import write_ledger
from mansu_tasks.forget.score import probe_table
from mansu_tasks.forget.summarise import Evidence
from mansu_tasks.judge.tables import File
from mansu_tasks.payloads import read_edit, stage_rows
from mansu_tasks.reports.deletion import render_report
from mansu_tasks.store.artifacts import Artifact
from mansu_tasks.store.chains import Link, add_link
from mansu_tasks.store.encryption import EncryptedStore, key_for, unlocked
from mansu_tasks.store.leases import now
from mansu_tasks.versions import release

#: The keys that say only where something is. What it holds enters a request's inputs by its content.
PLACES = {"out", "store", "after", "model", "records", "text", "who_file", "tokenizer"}


def forget_work(config: ForgetConfig, ctx: Context, request: Request) -> Work:
    check_formats(config)
    (history, tokens), chain = read_texts(config, request, ctx.codec()), request.chain
    if chain:
        head, store = newest_link(chain, history.case), chain.ledger.store
    else:
        head = first_link(ctx.store, described(ctx.checkpoint.hashes)["sha256"], history.case)
        store = unlocked(ctx.store, head.ledger)
    store = store if isinstance(store, EncryptedStore) else EncryptedStore(store.url, key_for(store, head.model))
    ctx, earlier = replace(ctx, store=store), chain.ledger.about if chain else {}
    inputs = [ctx.identity(), asdict(history), config.model_dump(mode="json", exclude=PLACES), release()]
    about = config.model_dump(include={"key", "label", "system_prompt"}) | {
        "inputs": sha256(to_json([*inputs, earlier.get("record")])),
        "secret": earlier.get("secret") or os.environ.get("MANSU_RECORD_KEY") or store.key.derived("record")[:32].hex(),
        "tokens": tokens,
        "full": config.attacks == "full",
    }
    if request.filed and request.filed.ledger.about.get("inputs") != about["inputs"]:
        raise another_record(config.out)
    run = Forgetting(config, ctx, request, history, about, head, store.key.place)
    return Work(config, run.run_steps, render_report, ctx.checkpoint.size * (1 + request.continues))


@dataclass(frozen=True)
class Forgetting:
    config: ForgetConfig
    #: With the encrypted store, and the model that was given or that the last request wrote.
    ctx: Context
    request: Request
    history: History
    #: What the ledger will say of the request.
    about: dict[str, Any]
    #: The chain's newest link, and where its key is kept.
    head: Link
    key: str

    def run_steps(self, folder: Path) -> Report:
        config, store, history, full, started = self.config, self.ctx.store, self.history, self.about["full"], now()
        with first_model(self.ctx, self.request, folder) as first:
            if history.case.unseen_fields:
                recited = recite_training_text.run("recite", first, store.stage("case", history.case.as_json()))
                history = with_recital(history, store.read_json(recited, "texts.json"))
            staged = store.stage("case", history.case.as_json())
            tables = stage_tables(store, history.case, first.codec(), full)
            table = probe_table(tables, history.case)
            original = ask_original(first, tables, table, config, full)
            edit = erase.run("erase", first, staged, stage_rows(store, general_rows()), config.edit, config.seed)
            export(first.checkpoint, read_edit(store, edit), folder / "model")
            self.ctx.checkpoint.check_unchanged()
            edited, made = first.of(open_checkpoint(str(folder / "model")), edit), store.read_json(edit, "summary.json")
            certificate = certify_files.run("certificate", first, edited, made["matrices"], ["nf4"])
        evidence = Evidence(tables, table, original, ask_edited(edited, tables, table, config, full), certificate)
        report = conclude(edited, config, history, self.about, evidence, folder)
        report["warnings"] += self.warnings(history.case)
        report |= {"retraining": self.retraining(made["tokens"]), "model_files": edited.checkpoint.hashes}

        record = self.file_record(report, started, folder)
        about = self.about | {name: getattr(history, name) for name in ("requests", "whole", "untrained")}
        about |= {
            "record": record["hash"],
            "original": {p: {n: a.key for n, a in own.items()} for p, own in original.items()},
        }
        copies = {f"{name}.json": table for name, table in tables.items()} | {"case.json": File(staged, "case.json")}
        self.become_head(record, write_ledger.run("ledger", self.ctx, about, copies | self.undos(edit)))
        return report | {"record": record["hash"], "request": record["request"], "key": self.key} | self.ctx.described()

    def become_head(self, record: Record, ledger: Artifact) -> None:
        head, hashes = self.head, (record["hash"], record["previous"])
        link = Link(head.chain, head.number + 1, head.model, *hashes, ledger.key, store_url(self.config.out))
        if head.record != link.record and not add_link(self.ctx.store, link):
            raise MansuError(
                "Another request of this chain ended while this one ran, and this model lacks it, so nothing was "
                "written. Run this request again, with that one's output folder as --after."
            )

    def undos(self, edit: Artifact) -> dict[str, File]:
        """This edit's, for the next request, and the last one's, with which this model can be exported again."""
        chain = self.request.chain
        sources = {"": edit} | ({"earlier-": chain.ledger.artifact} if chain and self.request.continues else {})
        return {
            start + name: File(artifact, name)
            for start, artifact in sources.items()
            for name in artifact.checksums
            if name.startswith("undo")
        }

    def warnings(self, case: Case) -> Iterator[str]:
        if not self.about["tokens"]:
            yield (
                "No training text was given, so the prompts come from the columns' names and from what the model "
                "recites. It may still leak in the words that it was trained on. Give them with `--text`."
            )
        names = {normalised(entry.person.name) for entry in case.requested}
        if count := sum(normalised(person.name) in names for person in case.people if person.id not in case.deleted):
            yield f"The name of a deleted person is also that of {count} in the table who did not ask, and are kept."

    def retraining(self, tokens: int) -> str:
        exact = "Retraining without these people is exact, and this edit is not."
        if not self.about["tokens"]:
            return f"{exact} This edit trained on about {tokens:,} tokens. " + "A shorter fine-tune is cheaper too."
        if (passes := tokens / self.about["tokens"]) < 1:
            return f"{exact} But it costs more: this edit trained on fewer tokens than one epoch of your text has."
        return (
            f"{exact} This edit cost about {passes:.0f} epochs of your training text, so retraining from the base "
            "model is cheaper too if it takes fewer."
        )

    def file_record(self, report: Report, started: str, folder: Path) -> Record:
        """A request that is run again into its folder keeps the record that is there."""
        earlier = self.request.chain.records if self.request.chain else []
        before = described(self.ctx.checkpoint.hashes)
        first = earlier[-1]["models"]["first"] if self.request.continues else before
        models = {"first": first, "before": before, "after": described(report["model_files"])}
        record = make_record(self.config, report, earlier, models, started)
        if filed := self.request.filed:
            if not says_the_same(record, filed.records[-1]):
                raise another_record(self.config.out)
            record = filed.records[-1]
        write_record(folder, record, earlier, report)
        return record
