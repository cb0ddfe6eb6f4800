"""The `forget` flow: what runs, in what order, and the record that it ends with."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mansu.config import store_url
from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.forget.heads import first_link, newest_link
from mansu.jobs.forget.holders import still_held
from mansu.jobs.forget.inputs import Request, another_record
from mansu.jobs.forget.memory import DeletionMemoryCheck, record_length, way_of
from mansu.jobs.forget.preparation import Reading, check_formats, first_model, read_texts, stage_tables, with_recital
from mansu.jobs.forget.rebuilding import Rebuild, plan_rebuild
from mansu.jobs.forget.record import Record, described, make_record, says_the_same, write_record
from mansu.jobs.forget.testing import ask_edited, ask_original, conclude, guessable, known_to_base
from mansu.jobs.spec import Report, Work
from mansu_core.data.general import general_rows
from mansu_core.deletion.case import Case
from mansu_core.deletion.people import normalised
from mansu_core.digests import sha256, to_json
from mansu_core.errors import MansuError
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.weights import export
from mansu_tasks.audit.circuit import certify_files
from mansu_tasks.context import Context
from mansu_tasks.forget.edit import erase, recite_training_text
from mansu_tasks.forget.ledger import write_ledger
from mansu_tasks.forget.rebuild import SUMMARY, stage_texts
from mansu_tasks.forget.score import probe_table
from mansu_tasks.forget.stored_models import keep_model, write_pieces
from mansu_tasks.forget.summarise import Evidence
from mansu_tasks.judge.tables import File
from mansu_tasks.payloads import read_edit, stage_rows
from mansu_tasks.reports.deletion import how_it_was_deleted, render_report
from mansu_tasks.store.artifacts import Artifact
from mansu_tasks.store.chains import Link, add_link
from mansu_tasks.store.encryption import EncryptedStore, key_for, unlocked
from mansu_tasks.store.leases import now
from mansu_tasks.versions import release

#: The keys that say only where something is. What it holds enters a request's inputs by its content.
PLACES = {"out", "store", "after", "model", "records", "text", "who_file", "tokenizer", "base"}


def forget_work(config: ForgetConfig, ctx: Context, request: Request) -> Work:
    check_formats(config)
    reading, chain = read_texts(config, request, ctx.codec()), request.chain
    history, rebuild = reading.history, plan_rebuild(config, ctx, request, reading.history)
    if available := ctx.resources.memory_gb:
        way = way_of(config, bool(rebuild), bool(rebuild and rebuild.about["adapter"]))
        length = record_length(ctx.codec(), history.case)
        DeletionMemoryCheck(ctx.checkpoint.folder, ctx.device != "cpu", (length, length), way=way).check(
            config, available
        )
    if chain:
        head, store = newest_link(chain, history.case), chain.ledger.store
    else:
        head = first_link(ctx.store, described(ctx.checkpoint.hashes)["sha256"], history.case)
        store = unlocked(ctx.store, head.ledger)
    store = store if isinstance(store, EncryptedStore) else EncryptedStore(store.url, key_for(store, head.model))
    ctx, earlier = replace(ctx, store=store), chain.ledger.about if chain else {}
    inputs: list[Any] = [ctx.identity(), asdict(history), config.model_dump(mode="json", exclude=PLACES), release()]
    inputs += [rebuild.base.hashes, [sha256(text.data) for text in rebuild.texts]] if rebuild else []
    about = config.model_dump(include={"key", "label", "system_prompt"}) | {
        "inputs": sha256(to_json([*inputs, earlier.get("record")])),
        "secret": earlier.get("secret") or os.environ.get("MANSU_RECORD_KEY") or store.key.derived("record")[:32].hex(),
        "tokens": reading.tokens,
        "style": earlier.get("style"),
        "full": config.attacks == "full",
    }
    if request.filed and request.filed.ledger.about.get("inputs") != about["inputs"]:
        raise another_record(config.out)
    run = Forgetting(config, ctx, request, reading, rebuild, about, head, store.key.place)
    return Work(config, run.run_steps, render_report, ctx.checkpoint.size * (1 + request.continues))


@dataclass(frozen=True)
class Forgetting:
    config: ForgetConfig
    #: With the encrypted store, and the model that was given or that the last request wrote.
    ctx: Context
    request: Request
    reading: Reading
    rebuild: Rebuild | None
    #: What the ledger will say of the request.
    about: dict[str, Any]
    #: The chain's newest link, and where its key is kept.
    head: Link
    key: str

    def run_steps(self, folder: Path) -> Report:
        config, store, rebuild, full, started = self.config, self.ctx.store, self.rebuild, self.about["full"], now()
        about, copies, deletion = dict(self.about), dict[str, File](), dict[str, Any](exact=False, rebuild=None)
        with first_model(self.ctx, self.request, folder) as first, TemporaryDirectory(dir=folder) as scratch:
            history, about["style"] = self.reading.in_style(first, about["style"])
            if rebuild:
                documents = rebuild.documents(first.codec(), about["style"])
                history = rebuild.with_kept_contexts(history, documents)
            if history.case.unseen_fields:
                recited = recite_training_text.run("recite", first, store.stage("case", history.case.as_json()))
                history = with_recital(history, store.read_json(recited, "texts.json"))
            staged = store.stage("case", history.case.as_json())
            tables = stage_tables(store, history.case, first.codec(), full)
            table = probe_table(tables, history.case)
            original, made, certificate, cost = ask_original(first, tables, table, config, full), first, None, 0
            if rebuild:
                exact = not known_to_base(first.of(rebuild.base), table, original, history.case, full)
                rebuilt = rebuild.run(first, documents, tables["kept"])
                written = write_pieces(store, rebuilt, Path(folder if exact else scratch, "model"))
                made, kept = (
                    first.of(open_checkpoint(written), rebuilt),
                    keep_model.run("first-model", first, first.checkpoint),
                )
                about |= {"rebuild": rebuild.about, "first": [kept.key, first.checkpoint.pickled]}
                deletion = {"exact": exact, "rebuild": rebuild.described(first, rebuilt)}
                about["guessable"], copies["redacted.json"] = guessable(history.case), stage_texts(store, rebuild.texts)
            if not deletion["exact"]:
                edit = erase.run("erase", made, staged, stage_rows(store, general_rows()), config.edit, config.seed)
                export(made.checkpoint, read_edit(store, edit), folder / "model")
                edited, summary = first.of(open_checkpoint(str(folder / "model")), edit), store.read_json(edit, SUMMARY)
                certificate = certify_files.run("certificate", made, edited, summary["matrices"], ["nf4"])
                made, cost, copies = edited, summary["tokens"], copies | ({} if rebuild else self.undos(edit))
            self.ctx.checkpoint.check_unchanged()
        answers, guessed = ask_edited(made, tables, table, config, full), about.get("guessable", ())
        evidence = Evidence(tables, table, original, answers, certificate, True, bool(rebuild), guessed)
        report = conclude(made, config, history, about, evidence, folder)
        report["warnings"] += self.warnings(history.case, deletion)
        report |= {"deletion": deletion, "retraining": how_it_was_deleted(deletion, cost, about["tokens"])}
        report |= {"model_files": made.checkpoint.hashes, "still_held": still_held(config, self.request, history.case)}

        record = self.file_record(report, started, folder)
        about |= {name: getattr(history, name) for name in ("requests", "whole", "untrained")}
        about |= {
            "record": record["hash"],
            "original": {p: {n: a.key for n, a in own.items()} for p, own in original.items()},
        }
        copies |= {f"{name}.json": table for name, table in tables.items()} | {"case.json": File(staged, "case.json")}
        self.become_head(record, write_ledger.run("ledger", self.ctx, about, copies))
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

    def warnings(self, case: Case, deletion: dict[str, Any]) -> Iterator[str]:
        rebuilt = deletion["rebuild"] or {}
        if count := rebuilt.get("near_matches"):
            yield f"Near matches that were left in the text: {count}. `mansu redact --dry-run` shows them."
        if rebuilt.get("matched") is False:
            yield "The rebuild did not match the first model on the kept text. Raise `rebuild.epochs`."
        if not self.about["tokens"]:
            yield (
                "No training text was given, so the prompts come from the columns' names and from what the model "
                "recites. It may still leak in the words that it was trained on. Give them with `--text`."
            )
        names = {normalised(entry.person.name) for entry in case.requested}
        if count := sum(normalised(person.name) in names for person in case.people if person.id not in case.deleted):
            yield f"The name of a deleted person is also that of {count} in the table who did not ask, and are kept."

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
