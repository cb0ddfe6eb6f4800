"""From a request to its case and the tables of its test."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mansu.jobs.forget.config import DeletionConfig, ForgetConfig
from mansu.jobs.forget.inputs import Request
from mansu_core.data.general import general_prose, general_rows
from mansu_core.data.prompts import Codec
from mansu_core.deletion.case import Case
from mansu_core.deletion.history import History
from mansu_core.deletion.occurrences import Document, find_occurrences
from mansu_core.deletion.probes import DeletionTest
from mansu_core.deletion.training_text import documents_in
from mansu_core.errors import InputError
from mansu_core.models.checkpoint import Checkpoint, open_checkpoint
from mansu_core.models.weights import export
from mansu_core.quantization.k_quants import quantizer
from mansu_core.quantization.settings import K_QUANTS
from mansu_tasks.context import Context
from mansu_tasks.forget.score import Tables
from mansu_tasks.judge.tables import File, as_json
from mansu_tasks.payloads import read_edit
from mansu_tasks.store.artifacts import Artifact, Store


def check_formats(config: DeletionConfig) -> None:
    if set(config.precisions) & set(K_QUANTS):
        quantizer()


def read_texts(config: ForgetConfig, request: Request, codec: Codec) -> tuple[History, int]:
    """Also about how many tokens the training text has, or 0 if it was never given."""
    documents = [each for content in request.texts for each in documents_in(content, config.columns, codec)]
    found = find_occurrences(request.history.people, documents) if documents else []
    if documents and not found:
        raise InputError("None of the table's values stands in --text beside its owner's name. Check both files.")
    history = request.history.with_occurrences(found).with_untrained(config.untrained)
    if not history.case.forget:
        raise InputError("Every value to forget is part of its owner's name, so there is nothing to ask the model for.")
    return history, _tokens_in(documents, codec) or (request.chain.ledger.about["tokens"] if request.chain else 0)


def _tokens_in(documents: list[Document], codec: Codec) -> int:
    sample = "\n".join(each.text[:20_000] for each in documents[:200])[:20_000]
    size = sum(len(each.text) + 1 for each in documents)
    return size * len(codec.tokenizer(sample, verbose=False).input_ids) // len(sample) if sample else 0


def with_recital(history: History, texts: list[str]) -> History:
    found = find_occurrences(history.people, (Document(text, lines="\n" not in text) for text in texts))
    return history.with_occurrences([o._replace(recited=True) for o in found if o.field in history.case.unseen_fields])


def stage_tables(store: Store, case: Case, codec: Codec, full: bool) -> Tables:
    test = DeletionTest(case, codec, full)
    probes = {"probes": test.probes(), "attacks": test.attacks(), "kept": test.kept()}
    values = {name: as_json(own) for name, own in probes.items()} | {
        "relearning": as_json(test.relearning(general_rows()))
    }
    return {name: File.staged(store, name, value) for name, value in (*values.items(), ("text", general_prose()))}


def undone(store: Store, model: Checkpoint, ledger: Artifact, stem: str, folder: Path) -> Checkpoint:
    export(model, read_edit(store, ledger, stem), folder)
    return open_checkpoint(str(folder))


@contextmanager
def first_model(ctx: Context, request: Request, folder: Path) -> Iterator[Context]:
    """Each request is answered afresh from the model that the first was, so that no edit can undo another."""
    if not (request.chain and request.continues):
        yield ctx
        return
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        yield ctx.of(undone(ctx.store, ctx.checkpoint, request.chain.ledger.artifact, "undo", Path(scratch, "first")))
