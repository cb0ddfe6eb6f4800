"""A model's files as a step's result. They are cut into pieces, since each is encrypted whole."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

from mansu_core.models.checkpoint import Checkpoint
from mansu_core.models.weights import writing_weights
from mansu_core.scratch import Spool
from mansu_tasks.context import Context
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store
from mansu_tasks.store.encryption import PIECE

SUFFIX = ".piece"


def pieces(folder: Path, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    for name in sorted(names):
        with (folder / name).open("rb") as file:
            yield f"{quote(name, safe='')}.00000{SUFFIX}", file.read(PIECE)
            for number, piece in enumerate(iter(partial(file.read, PIECE), b""), start=1):
                yield f"{quote(name, safe='')}.{number:05}{SUFFIX}", piece


def model_pieces(model: Checkpoint) -> Iterator[tuple[str, bytes]]:
    indexes = [path.name for path in model.folder.glob("*.index.json")]
    return pieces(model.folder, {*model.weights, *model.companions, *indexes})


@writing_weights()
def write_pieces(store: Store, artifact: Artifact, folder: Path) -> str:
    """Into a new folder, whose path it returns."""
    for name in sorted(name for name in artifact.checksums if name.endswith(SUFFIX)):
        (path := folder / unquote(name.rsplit(".", 2)[0])).parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(store.read(artifact, name))
    return str(folder)


@step("first-model", sensitive=True)
def keep_model(ctx: Context, model: Checkpoint) -> Files:
    """A rebuilt model cannot be turned back into the first, which every later test needs as its positive control."""
    return Spool(model_pieces(model))
