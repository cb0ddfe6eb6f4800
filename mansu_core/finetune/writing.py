"""Writes trained weights as a folder that PEFT or transformers loads."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save

from mansu_core.finetune.tunable import Adapter, Theta, Tunable, make_tunable
from mansu_core.models.checkpoint import ADAPTER, ADAPTER_BASE, ADAPTER_SAFE, Checkpoint
from mansu_core.models.model import load_model
from mansu_core.models.weights import copy_companions, named_tensors, writing_weights


@writing_weights()
def write_adapter(folder: Path, theta: Theta, adapter: dict[str, Any], base: str, revision: str | None) -> None:
    folder.mkdir(parents=True)
    named = {ADAPTER_BASE: str(Path(base).resolve()) if Path(base).is_dir() else base, "revision": revision}
    (folder / ADAPTER).write_text(json.dumps({**adapter, **named, "inference_mode": True}, indent=2, sort_keys=True))
    (folder / ADAPTER_SAFE).write_bytes(save(theta, metadata={"format": "pt"}))


def write_model(folder: Path, theta: Theta, adapter: Adapter, base: Checkpoint, rounded: bool = True) -> None:
    """Merged in float32, and then `rounded` to the base's dtype."""
    tunable = make_tunable(load_model(base.folder, "cpu", "float32", base.pickled), adapter)
    tunable.assign(theta)
    save_like(tunable, base, folder, rounded)


@writing_weights()
def save_like(tunable: Tunable, like: Checkpoint, folder: Path, rounded: bool = True) -> None:
    """Merged, with the tokenizer of the model that it is `like` and, if `rounded`, in its dtype."""
    model = tunable.merged()
    if rounded:
        model = model.to(named_tensors(like)[tunable.model.layout.down_weights([0])[0]].dtype)
    model.save_pretrained(folder)
    copy_companions(like, folder, set(like.companions) - {"config.json"})
