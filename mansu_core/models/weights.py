"""A checkpoint's tensors as they are stored, and the export of an edited copy."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from mansu_core.errors import MansuError
from mansu_core.lazy import Lazy
from mansu_core.models.architectures import Layout, layout_of
from mansu_core.models.checkpoint import SAFE, Checkpoint
from mansu_core.quantization.edits import Change

#: The matrices that have a row for each token.
EMBEDDINGS = ("embed_tokens.weight", "wte.weight", "embed_in.weight", "word_embeddings.weight")
TOKEN_MATRICES = (*EMBEDDINGS, "lm_head.weight")
BY_TOKEN = (*TOKEN_MATRICES, "lm_head.bias")


def layout_in(checkpoint: Checkpoint) -> Layout:
    return layout_of(checkpoint.config)


def read_shard(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".bin":
        # Tied weights share memory in a pickle, which safetensors refuses to write.
        state = torch.load(path, map_location="cpu", weights_only=True)
        return {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in state.items()}
    return load_file(path)


def stored_tensors(checkpoint: Checkpoint) -> Iterator[tuple[str, Tensor]]:
    for shard in checkpoint.weights:
        yield from read_shard(checkpoint.folder / shard).items()


def decoder_name(key: str) -> str:
    """Checkpoints put different prefixes (`model.`, `transformer.`, none) before the decoder's own names."""
    return re.sub(r"^((model|transformer|language_model|gpt_neox)\.)*", "", key).replace("embed_out.", "lm_head.")


def named_tensors(checkpoint: Checkpoint) -> Mapping[str, Tensor]:
    """Each is mapped from disk when it is read, and leaves memory when it is dropped. Pickles are read whole."""
    if checkpoint.pickled:
        return {decoder_name(key): tensor for key, tensor in stored_tensors(checkpoint)}
    paths = [checkpoint.folder / shard for shard in checkpoint.weights]
    places = {decoder_name(key): (path, key) for path in paths for key in safe_open(path, "pt").offset_keys()}

    def read(name: str) -> Tensor:
        with safe_open(places[name][0], "pt") as file:
            return file.get_tensor(places[name][1])

    return Lazy(places, read)


@dataclass(frozen=True)
class Comparison:
    before: Mapping[str, Tensor]
    after: Mapping[str, Tensor]
    changed: list[str]
    #: Those that only one side has, or that have another shape.
    unmatched: list[str]

    def pair(self, name: str) -> tuple[Tensor, Tensor]:
        """In the narrower dtype, so that saving a model in BF16 is not taken for an edit."""
        before, after = self.before[name], self.after[name]
        if before.dtype == after.dtype:
            return before, after
        dtype = min(before.dtype, after.dtype, key=lambda each: (each.itemsize, each != torch.bfloat16))
        return before.to(dtype), after.to(dtype)


def compare_files(original: Checkpoint, edited: Checkpoint, token_ids: Mapping[int, int] | None = None) -> Comparison:
    """With `token_ids`, from the original's to the edited model's, both vocabularies are in the original's order."""
    before, after = (_without_repeats(named_tensors(checkpoint)) for checkpoint in (original, edited))
    if token_ids is not None:
        after = _renumbered(after, before, token_ids)
    shared = [name for name in sorted(before) if name in after and before[name].shape == after[name].shape]
    files = Comparison(before, after, [], sorted({*before, *after} - set(shared)))
    files.changed.extend(name for name in shared if not _same_bits(*files.pair(name)))
    return files


def _renumbered(
    tensors: Mapping[str, Tensor], like: Mapping[str, Tensor], ids: Mapping[int, int]
) -> Mapping[str, Tensor]:
    def read(name: str) -> Tensor:
        if name not in BY_TOKEN or name not in like:
            return tensors[name]
        return tensors[name][[ids.get(token, token) for token in range(len(like[name]))]]

    return Lazy(tensors, read)


def _without_repeats(tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Tools differ in whether they save a tied head, or constant attention masks."""
    head, embedding = tensors.get("lm_head.weight"), next((tensors[n] for n in EMBEDDINGS if n in tensors), None)
    tied = head is not None and embedding is not None and torch.equal(head, embedding)
    repeats = (".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq", *["lm_head.weight"] * tied)
    return Lazy((name for name in tensors if not name.endswith(repeats)), tensors.__getitem__)


def _same_bits(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a.reshape(-1).view(torch.uint8), b.reshape(-1).view(torch.uint8))


def stored_matrices(checkpoint: Checkpoint, names: list[str], device: torch.device | str) -> Mapping[str, Tensor]:
    """The named weights as (out, in), in the stored dtype, which may be wider than the loaded model's."""
    layout = layout_in(checkpoint)
    found = named_tensors(checkpoint)
    return Lazy(
        names, lambda name: layout.oriented(found[name]).to(device, copy=True, memory_format=torch.contiguous_format)
    )


@contextmanager
def writing_weights() -> Iterator[None]:
    """safetensors has an error of its own for a full disk."""
    try:
        yield
    except (SafetensorError, OSError) as error:
        raise MansuError(f"Cannot write the model's files: {getattr(error, 'strerror', None) or error}.") from None


def copy_companions(checkpoint: Checkpoint, folder: Path, names: Iterable[str]) -> None:
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(checkpoint.folder / name, folder / name)


@writing_weights()
def export(checkpoint: Checkpoint, edit: Mapping[str, Change], folder: Path) -> None:
    """A shard at a time, in safetensors, with the companion files."""
    folder.mkdir(parents=True)
    layout, count, places, size = layout_in(checkpoint), len(checkpoint.weights), {}, 0
    for number, shard in enumerate(checkpoint.weights, start=1):
        target = SAFE if count == 1 else f"model-{number:05d}-of-{count:05d}.safetensors"
        tensors = read_shard(checkpoint.folder / shard)
        for key, tensor in tensors.items():
            places[key], size = target, size + tensor.nbytes
            if change := edit.get(name := decoder_name(key)):
                oriented = Tensor.contiguous if name in TOKEN_MATRICES else layout.oriented
                tensors[key] = oriented(change.applied_to(oriented(tensor))).contiguous()
        save_file(tensors, folder / target, metadata={"format": "pt"})
    if count > 1:
        index = {"metadata": {"total_size": size}, "weight_map": places}
        (folder / f"{SAFE}.index.json").write_text(json.dumps(index, indent=2, sort_keys=True))
    copy_companions(checkpoint, folder, checkpoint.companions)
