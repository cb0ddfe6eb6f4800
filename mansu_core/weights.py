"""A checkpoint's tensors as they are stored, and the export of an edited copy."""

import json
import shutil
from collections.abc import Iterator, Mapping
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


def name_for(key: str, names: Mapping[str, object] | list[str]) -> str | None:
    """Checkpoints put different prefixes (`model.`, `transformer.`, none) before the decoder's own names."""
    return next((name for name in names if f".{key}".endswith(f".{name}")), None)


def stored_matrices(checkpoint: Checkpoint, names: list[str], device: torch.device | str) -> dict[str, Tensor]:
    """The named weights as (out, in), in the stored dtype, which may be wider than the loaded model's."""
    layout = layout_in(checkpoint)
    found = {name: tensor for key, tensor in stored_tensors(checkpoint) if (name := name_for(key, names))}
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
            if name := name_for(key, edit):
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
