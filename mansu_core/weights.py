"""A checkpoint's tensors as they are stored, and the export of an edited copy."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from mansu_core.architectures import Layout, layout_of
from mansu_core.checkpoint import SAFE, Checkpoint
from mansu_core.edits import Change


def layout_in(checkpoint: Checkpoint) -> Layout:
    return layout_of(json.loads((checkpoint.folder / "config.json").read_bytes())["model_type"])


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
    return re.sub(r"^((model|transformer|language_model)\.)*", "", key)


def named_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """They are mapped from disk, so holding all of their handles takes no memory."""
    return {decoder_name(key): tensor for key, tensor in stored_tensors(checkpoint)}


@dataclass(frozen=True)
class Comparison:
    before: dict[str, Tensor]
    after: dict[str, Tensor]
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


def compare_files(original: Checkpoint, edited: Checkpoint) -> Comparison:
    before, after = (_without_repeats(named_tensors(checkpoint)) for checkpoint in (original, edited))
    shared = [name for name in sorted(before) if name in after and before[name].shape == after[name].shape]
    files = Comparison(before, after, [], sorted({*before, *after} - set(shared)))
    files.changed.extend(name for name in shared if not _same_bits(*files.pair(name)))
    return files


def _without_repeats(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Tools differ in whether they save a tied head, or GPT-2's constant attention masks."""
    head, embedding = tensors.get("lm_head.weight"), tensors.get("embed_tokens.weight", tensors.get("wte.weight"))
    if head is not None and embedding is not None and torch.equal(head, embedding):
        del tensors["lm_head.weight"]
    return {name: t for name, t in tensors.items() if not name.endswith((".attn.bias", ".masked_bias", ".inv_freq"))}


def _same_bits(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a.reshape(-1).view(torch.uint8), b.reshape(-1).view(torch.uint8))


def stored_matrices(checkpoint: Checkpoint, names: list[str], device: torch.device | str) -> dict[str, Tensor]:
    """The named weights as (out, in), in the stored dtype, which may be wider than the loaded model's."""
    layout = layout_in(checkpoint)
    found = named_tensors(checkpoint)
    return {name: layout.oriented(found[name]).contiguous().to(device) for name in names}


def export(checkpoint: Checkpoint, edit: Mapping[str, Change], folder: Path) -> None:
    """Write the checkpoint with `edit` applied, shard by shard."""
    folder.mkdir(parents=True)
    layout, count = layout_in(checkpoint), len(checkpoint.weights)
    places, size = {}, 0
    for number, shard in enumerate(checkpoint.weights, start=1):
        target = SAFE if count == 1 else f"model-{number:05d}-of-{count:05d}.safetensors"
        tensors = read_shard(checkpoint.folder / shard)
        for key, tensor in tensors.items():
            if (name := decoder_name(key)) in edit:
                tensors[key] = layout.oriented(edit[name].applied_to(layout.oriented(tensor))).contiguous()
            places[key], size = target, size + tensor.nbytes
        save_file(tensors, folder / target, metadata={"format": "pt"})
    if count > 1:
        index = {"metadata": {"total_size": size}, "weight_map": places}
        (folder / f"{SAFE}.index.json").write_text(json.dumps(index, indent=2, sort_keys=True))
    for name in checkpoint.companions:
        shutil.copyfile(checkpoint.folder / name, folder / name)
    for shard in set(places.values()):
        # safetensors creates its files private, and a server running as another user could not load them.
        shutil.copymode(folder / "config.json", folder / shard)
