"""The exact way to answer a request: whether it is open, and its steps from the redacted text to a model."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.forget.inputs import Request
from mansu_core.data.prompts import Codec, Prompt, Span
from mansu_core.data.reading.content import Content
from mansu_core.data.reading.layout import Columns
from mansu_core.deletion.history import History
from mansu_core.deletion.mentions import Document, Index, attribute
from mansu_core.deletion.occurrences import find_occurrences
from mansu_core.deletion.rebuilding import examples_of, records_of
from mansu_core.deletion.recipes import adapter_like, recipe_like
from mansu_core.deletion.redaction import Redactor
from mansu_core.deletion.text_files import TextFile
from mansu_core.deletion.training_text import documents_by_style
from mansu_core.digests import sha256
from mansu_core.errors import InputError
from mansu_core.finetune.settings import Recipe
from mansu_core.models.checkpoint import Checkpoint
from mansu_core.models.opening import adapter_folder, base_of, open_model
from mansu_tasks.context import Context
from mansu_tasks.forget.rebuild import (
    SUMMARY,
    Training,
    load_texts,
    measure_goal,
    run_trainer,
    stage_texts,
    train_private,
    train_public,
)
from mansu_tasks.judge.tables import File
from mansu_tasks.store.artifacts import Artifact

SHAPE = ("model_type", "num_hidden_layers", "hidden_size")
#: With a smaller share of the text, the records that name nobody get no stage of their own.
PUBLIC_SHARE = 0.2


@dataclass(frozen=True)
class Rebuild:
    config: ForgetConfig
    base: Checkpoint
    #: What the ledger keeps for the next request: the base, the adapter, the recipe and the columns.
    about: dict[str, Any]
    #: Without everyone who has asked so far.
    texts: list[TextFile]
    contents: list[Content]
    index: Index
    #: How many places were removed, and how many near matches are left in.
    places: int
    near: int

    def documents(self, codec: Codec, style: str) -> list[Document]:
        return documents_by_style(self.contents, Columns(**self.about["columns"]), codec)[style]

    def with_kept_contexts(self, history: History, documents: Sequence[Document]) -> History:
        """A kept value is asked for as the new model has seen it, and so never after a deleted person's name."""
        deleted, found = history.case.deleted, find_occurrences(self.index, documents)
        gone = [each for each in history.occurrences if each.field in deleted.get(each.person, ())]
        return replace(history, occurrences=gone + [e for e in found if e.field not in deleted.get(e.person, ())])

    def run(self, first: Context, documents: Sequence[Document], kept: File) -> Artifact:
        store, codec, base = first.store, first.codec(), first.of(self.base)
        if command := self.config.train:
            scripts = [sha256(Path(word)) for word in shlex.split(command) if Path(word).is_file()]
            given = (command, scripts, stage_texts(store, self.texts), self.about["base"], first.checkpoint)
            return run_trainer.run("rebuild", base, *given)
        shape = first.checkpoint.config.get_text_config()
        spans = _by_stage(self.index, documents, codec, shape.max_position_embeddings)
        examples = {name: File.staged(store, "spans", own) for name, own in spans.items()}
        values = [codec.spans(Prompt(probe.prompt.text), probe.candidates[:1])[0] for probe in kept.probes(store)]
        goal = measure_goal.run("goal", first.for_tests(), examples, File.staged(store, "spans", values))
        losses = store.read_json(goal, "losses.json")
        half = first.for_tests().compute_dtype == "bfloat16"
        training = Training(
            self.about["adapter"], Recipe(**self.about["recipe"]), shape.vocab_size, self.config.seed, half
        )
        # BF16 weights would swallow the steps. An adapter is float32 whatever the model computes in.
        base, start = base if training.adapter else replace(base, compute_dtype="float32"), None
        if spans["public"]:
            start = train_public.run("rebuild-public", base, training, examples["public"], losses["public"])
        aim = losses.get("private", 0.0), File(goal, "values.json")
        return train_private.run("rebuild", base, training, start, examples, *aim, first.checkpoint)

    def described(self, first: Context, rebuilt: Artifact) -> dict[str, Any]:
        """For the record."""
        trained = "your own command" if self.config.train else "LoRA" if self.about["adapter"] else "full weights"
        summary = first.store.read_json(rebuilt, SUMMARY)
        return {"trained": trained, **summary, "places_removed": self.places, "near_matches": self.near}


def _by_stage(index: Index, documents: Sequence[Document], codec: Codec, context: int) -> dict[str, list[Span]]:
    """A record is `public` if it has nothing of anyone's, so that no later request can change it. Masking the values in
    the others would not do, since the rest of such a record is about its person too."""
    spans = dict[str, list[Span]](public=[], private=[])
    for record in records_of(documents):
        private = any(each.people for each in attribute(record, index.mentions(record.text)))
        spans["private" if private else "public"] += examples_of(codec, record, context)
    if len(spans["public"]) < PUBLIC_SHARE * len(spans["private"]):
        return {"public": [], "private": spans["private"] + spans["public"]}
    return spans


def plan_rebuild(config: ForgetConfig, ctx: Context, request: Request, history: History) -> Rebuild | None:
    """None if there is no base or no text, or the user wants an edit."""
    ledger = request.chain.ledger if request.chain and request.continues else None
    earlier = ledger and ledger.about.get("rebuild")
    adapter = None if ledger else adapter_folder(str(config.model), config.revision, config.allow_pickle)
    if config.base:
        named = config.base, config.base_revision
    elif earlier:
        named = earlier["base"], earlier["revision"]
    elif adapter and request.files:
        named = base_of(adapter, str(config.model))
    elif config.train:
        raise InputError("--train needs the model that the first was fine-tuned from. Give it with --base.")
    else:
        return None
    if not config.exact:
        if earlier:
            raise InputError(
                "The last model was rebuilt. An edit would start from the first again, which knew everyone."
            )
        return None
    stored = load_texts(ledger.store, File(ledger.artifact, "redacted.json")) if ledger and earlier else []
    if not (files := request.files or stored):
        raise InputError("A rebuild needs the text that the model was fine-tuned on. Give it with --text.")
    _check_command(config.train, files, bool(earlier and earlier["own_trainer"]))
    base, shape = _open_base(config, ctx, *named), ctx.checkpoint.config.get_text_config()
    if earlier and not config.base and base.hashes != earlier["files"]:
        raise InputError(f"{named[0]} is no longer the base of the last request. Give the one to use with --base.")
    if earlier:
        lora, recipe = earlier["adapter"], earlier["recipe"] | config.rebuild.model_dump(exclude_none=True)
    else:
        lora = adapter_like(adapter) if base.config.get_text_config().vocab_size == shape.vocab_size else None
        recipe = recipe_like(
            adapter or ctx.checkpoint.folder, bool(lora), shape.hidden_size, config.rebuild
        ).model_dump()
    about = {
        "base": str(Path(named[0]).resolve()) if Path(named[0]).exists() else named[0],
        "revision": named[1],
        "files": base.hashes,
        "adapter": lora,
        "recipe": recipe,
        "own_trainer": bool(config.train),
        "columns": config.columns.model_dump() if request.files or not earlier else earlier["columns"],
    }
    redactor = Redactor(history.people, history.case.deleted, history.whole)
    texts = list(map(redactor.redacted, files))
    if not (contents := [content for text in texts if (content := text.content(Columns(**about["columns"])))]):
        raise InputError("Without these people nothing is left of the training text, so use the base model itself.")
    near = sum(place.action == "near" for place in redactor.places)
    return Rebuild(config, base, about, texts, contents, Index(history.people), len(redactor.places) - near, near)


def _open_base(config: ForgetConfig, ctx: Context, name: str, revision: str | None) -> Checkpoint:
    base = open_model(name, revision, config.allow_pickle, quantized=True)
    ours, theirs = (each.config.get_text_config() for each in (ctx.checkpoint, base))
    for key in (key for key in SHAPE if getattr(ours, key) != getattr(theirs, key, None)):
        raise InputError(f"{name} cannot be this model's base, since its {key} differs.")
    if all(base.hashes.get(file) == ctx.checkpoint.hashes[file] for file in ctx.checkpoint.weights):
        raise InputError("--base is the model itself. Give the one that it was fine-tuned from.")
    return base


def _check_command(command: str | None, files: Sequence[TextFile], used_before: bool) -> None:
    """A command is never taken from the store."""
    if used_before and not command:
        raise InputError("The last request used your own trainer. Give --train again.")
    if command and len(files) > 1:
        raise InputError("--train is given one file as {data}, so join the files of --text into one.")
    if command and not shutil.which(program := shlex.split(command)[0]):
        raise InputError(f"--train names the program `{program}`, which was not found.")
