"""The steps that train a model again from its base. Each that ends in a model stores that model's files."""

import random
import shlex
import subprocess
import sys
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean

import torch
from safetensors.torch import load_file, save_file

from mansu_core.data.prompts import Span
from mansu_core.deletion.rebuilding import Goal, loss_on, train_to
from mansu_core.deletion.text_files import TextFile
from mansu_core.digests import to_json
from mansu_core.errors import MansuError
from mansu_core.finetune.settings import Recipe
from mansu_core.finetune.tunable import Adapter, Tunable, make_tunable
from mansu_core.finetune.writing import save_like
from mansu_core.models.checkpoint import Checkpoint, open_checkpoint
from mansu_core.models.opening import open_model
from mansu_core.models.scoring import log_probs
from mansu_core.models.weights import writing_weights
from mansu_core.revoke.answers import scores_and_greedy
from mansu_core.scratch import Spool, scratch_folder
from mansu_core.unlearn.general_text import prose
from mansu_tasks.context import Context
from mansu_tasks.finetune import WEIGHTS
from mansu_tasks.forget.stored_models import model_pieces, pieces, write_pieces
from mansu_tasks.judge.steps import load_in
from mansu_tasks.judge.tables import File
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store

SUMMARY = "summary.json"
#: The samples of the base's own prose that are rehearsed.
PROSE = 128


def stage_texts(store: Store, files: Sequence[TextFile]) -> File:
    return File.staged(store, "redacted", [[file.suffix, b64encode(file.data).decode()] for file in files])


def load_texts(store: Store, staged: File) -> list[TextFile]:
    return [TextFile(suffix, b64decode(data)) for suffix, data in staged.read(store)]


def _spans(store: Store, staged: File) -> list[Span]:
    return [Span(tuple(prompt), tuple(target)) for prompt, target in staged.read(store)]


@step("style")
def score_styles(ctx: Context, values: Mapping[str, File]) -> Files:
    """By style, the mean log-probability of some values after their prefixes."""
    model, _ = load_in(ctx, "bf16")
    scores = {style: fmean(log_probs(model, _spans(ctx.store, own))) for style, own in values.items()}
    return {SUMMARY: to_json(scores)}


@step("goal", sensitive=True)
def measure_goal(ctx: Context, examples: Mapping[str, File], values: File) -> Files:
    model, _ = load_in(ctx, "bf16")
    losses = {name: loss_on(model, spans) for name, own in examples.items() if (spans := _spans(ctx.store, own))}
    completed = [
        [span, s] for span, (s, greedy) in scores_and_greedy(model, _spans(ctx.store, values)).items() if greedy
    ]
    return {"losses.json": to_json(losses), "values.json": to_json(completed)}


@dataclass(frozen=True)
class Training:
    adapter: Adapter
    recipe: Recipe
    #: The rows of the first model's embedding, which may have had tokens added.
    vocabulary: int
    seed: int
    #: Whether products are computed in BF16.
    half: bool

    def start(self, ctx: Context) -> tuple[Tunable, list[Span]]:
        """The base, and prose that it has written."""
        model, codec = ctx.load()
        ctx.keep_freed(2**30, 2**31 - 1)
        with torch.autocast(model.device.type, torch.bfloat16, self.half):
            texts = prose(model, codec, PROSE, random.Random(self.seed))
        if len(model.head) != self.vocabulary:
            with torch.random.fork_rng():
                torch.manual_seed(self.seed)
                model.hf.resize_token_embeddings(self.vocabulary)
        return make_tunable(model, self.adapter, self.seed), [Span(text[:1], text[1:]) for text in texts]


@step("rebuild-public", sensitive=True)
def train_public(ctx: Context, training: Training, examples: File, loss: float) -> Files:
    """On the records that name nobody in the table. No request changes those, so a chain does this once."""
    (tunable, rehearsed), own = training.start(ctx), _spans(ctx.store, examples)
    summary = train_to(Goal(loss), tunable, own, rehearsed, training.recipe, training.seed, training.half)
    with scratch_folder() as folder, writing_weights():
        save_file(tunable.theta(), folder / WEIGHTS)
        return Spool(chain([(SUMMARY, to_json(summary))], pieces(folder, [WEIGHTS])))


@step("rebuild", sensitive=True)
def train_private(
    ctx: Context,
    training: Training,
    start: Artifact | None,
    examples: Mapping[str, File],
    loss: float,
    values: File,
    like: Checkpoint,
) -> Files:
    """The model is written in the dtype, and with the tokenizer, of the one that it is `like`."""
    store, (tunable, rehearsed) = ctx.store, training.start(ctx)
    own, public = (_spans(store, examples[name]) for name in ("private", "public"))
    if start:
        with scratch_folder() as folder:
            tunable.assign(load_file(Path(write_pieces(store, start, folder), WEIGHTS)))
    goal = Goal(loss, [(Span(*map(tuple, span)), score) for span, score in values.read(store)])
    rehearsed += public * max(1, len(rehearsed) // max(1, len(public)))
    summary: dict[str, float] = {"epochs": 0, "matched": True}
    if own:
        summary = train_to(goal, tunable, own, rehearsed, training.recipe, training.seed, training.half)
    with scratch_folder() as folder, writing_weights():
        save_like(tunable, like, folder)
        return Spool(chain([(SUMMARY, to_json(summary))], model_pieces(open_checkpoint(str(folder)))))


@step("rebuild-command", sensitive=True)
def run_trainer(ctx: Context, command: str, scripts: list[str], texts: File, base: str, like: Checkpoint) -> Files:
    """No shell reads the command. `scripts` are the hashes of the files that it names, which enter the key."""
    (text,) = load_texts(ctx.store, texts)
    with scratch_folder() as folder:
        (data := folder / f"train{text.suffix}").write_bytes(text.data)
        places = {"{data}": data, "{out}": folder / "out", "{base}": base}
        words = shlex.split(command)
        for slot, place in places.items():
            words = [word.replace(slot, str(place)) for word in words]
        if code := subprocess.run(words, stdin=subprocess.DEVNULL, stdout=sys.__stderr__).returncode:
            raise MansuError(f"The command of --train ended with the code {code}.")
        if not (folder / "out").is_dir():
            raise MansuError("The command of --train wrote no model or adapter to {out}.")
        made = open_model(str(folder / "out"))
        borrowed = pieces(like.folder, () if made.tokenizer_files else set(like.companions) - set(made.companions))
        return Spool(chain([(SUMMARY, to_json({"epochs": None, "matched": None}))], borrowed, model_pieces(made)))
