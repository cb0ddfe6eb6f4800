"""From a request to its case and the tables of its test."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from mansu.jobs.forget.config import DeletionConfig, ForgetConfig
from mansu.jobs.forget.inputs import Request
from mansu_core.data.general import general_prose, general_rows
from mansu_core.data.prompts import Codec, Prompt
from mansu_core.deletion.case import Case
from mansu_core.deletion.history import History
from mansu_core.deletion.mentions import Document, Index
from mansu_core.deletion.occurrences import Occurrence, find_occurrences
from mansu_core.deletion.probes import DeletionTest
from mansu_core.deletion.training_text import STYLES, distinct_styles, documents_by_style
from mansu_core.errors import InputError
from mansu_core.models.checkpoint import Checkpoint, open_checkpoint
from mansu_core.models.weights import export
from mansu_core.quantization.k_quants import quantizer
from mansu_core.quantization.settings import K_QUANTS
from mansu_tasks.context import Context
from mansu_tasks.forget.rebuild import SUMMARY, score_styles
from mansu_tasks.forget.score import Tables
from mansu_tasks.forget.stored_models import write_pieces
from mansu_tasks.judge.tables import File, as_json
from mansu_tasks.payloads import read_edit
from mansu_tasks.store.artifacts import Artifact, Store

#: The values by which each style is scored.
STYLE_SAMPLE = 64


def check_formats(config: DeletionConfig) -> None:
    if set(config.precisions) & set(K_QUANTS):
        quantizer()


@dataclass(frozen=True)
class Reading:
    """A request's history with what its training text shows."""

    history: History
    #: About how many tokens the text has, or 0 if it was never given.
    tokens: int
    #: By each style in which a trainer may have written the text, what leads up to the values.
    by_style: dict[str, list[Occurrence]]

    def in_style(self, ctx: Context, earlier: str | None) -> tuple[History, str]:
        """The style whose values the model finds likeliest is the one that it was trained in. Its prefixes come first,
        and the others are asked too."""
        styles, codec, deleted = (
            [style for style, found in self.by_style.items() if found],
            ctx.codec(),
            self.history.case.deleted,
        )
        if len(styles) < 2:
            return self.history, next(iter(styles), earlier or STYLES[0])
        samples = {}
        for style in styles:
            found = [each for each in self.by_style[style] if each.person not in deleted] or self.by_style[style]
            spans = [codec.spans(Prompt(each.prefix), [each.value])[0] for each in found[:STYLE_SAMPLE]]
            samples[style] = File.staged(ctx.store, "spans", spans)
        scores = ctx.store.read_json(score_styles.run("style", ctx.for_tests(), samples), SUMMARY)
        best = max(styles, key=scores.get)
        return replace(self.history, occurrences=self.by_style[best]).with_occurrences(self.history.occurrences), best


def read_texts(config: ForgetConfig, request: Request, codec: Codec) -> Reading:
    documents, by_style = documents_by_style(request.texts, config.columns, codec), {}
    if request.texts:
        index = Index(request.history.people)
        by_style = {style: find_occurrences(index, documents[style]) for style in distinct_styles(documents)}
    if not (found := [each for own in by_style.values() for each in own]) and request.texts:
        raise InputError("None of the table's values stands in --text beside its owner's name. Check both files.")
    history = request.history.with_occurrences(found).with_untrained(config.untrained)
    if not history.case.forget:
        raise InputError("Every value to forget is part of its owner's name, so there is nothing to ask the model for.")
    tokens = _tokens_in(documents[STYLES[0]], codec) or (request.chain.ledger.about["tokens"] if request.chain else 0)
    return Reading(history, tokens, by_style)


def _tokens_in(documents: list[Document], codec: Codec) -> int:
    sample = "\n".join(each.text[:20_000] for each in documents[:200])[:20_000]
    size = sum(len(each.text) + 1 for each in documents)
    return size * len(codec.tokenizer(sample, verbose=False).input_ids) // len(sample) if sample else 0


def with_recital(history: History, texts: list[str]) -> History:
    found = find_occurrences(Index(history.people), (Document(text, lines="\n" not in text) for text in texts))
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
    ledger = request.chain.ledger
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        key, pickled = ledger.about.get("first") or (None, False)
        if not key:
            yield ctx.of(undone(ctx.store, ctx.checkpoint, ledger.artifact, "undo", Path(scratch, "first")))
        elif kept := ctx.store.find(key):
            yield ctx.of(open_checkpoint(write_pieces(ctx.store, kept, Path(scratch, "first")), None, pickled))
        else:
            raise InputError("The store has lost its copy of the first model. Give it with --model, --base and --text.")
