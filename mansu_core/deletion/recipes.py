"""How the first model was trained, from those of a Trainer's and PEFT's files that are JSON. A pickle is never read."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from mansu_core.deletion.settings import RebuildSettings
from mansu_core.errors import InputError
from mansu_core.finetune.settings import Recipe
from mansu_core.models.checkpoint import read_json
from mansu_core.revoke.sources import INCIDENTAL, read_adapter_config

STATE = "trainer_state.json"
#: Without a saved recipe: the most epochs, the batch, LoRA's rate, and the most for full weights, which suits a model
#: of this width and falls with its square.
EPOCHS, BATCH, LORA_RATE, FULL_RATE, WIDTH = 60, 16, 1e-3, 4e-4, 768
#: Training may take so many times the first model's epochs, and rehearses this share of each batch.
PATIENCE, REHEARSED = 3, 1 / 8
BY_TOKEN = ("lm_head", "embed", "wte")


def adapter_like(folder: Path | None) -> dict[str, Any] | None:
    """None stands for full weights, which are trained too in place of an adapter that changes more than its LoRA
    factors, or is of a kind that is only merged here."""
    with suppress(InputError):
        config = read_adapter_config(folder) if folder else {}
        more = config.get("modules_to_save") or config.get("trainable_token_indices")
        if config and not (more or any(name in str(config.get("target_modules")) for name in BY_TOKEN)):
            return {key: value for key, value in config.items() if key not in INCIDENTAL}
    return None


def recipe_like(folder: Path, lora: bool, width: int, settings: RebuildSettings) -> Recipe:
    """From the folder's Trainer state or its last checkpoint's. What the user has set comes first."""
    states = [*sorted(folder.glob(f"checkpoint-*/{STATE}"), key=lambda path: (len(str(path)), path)), folder / STATE]
    saved: dict[str, Any] = {}
    with suppress(InputError, LookupError, TypeError, ValueError, OverflowError):
        state = read_json([path for path in states if path.is_file()][-1])
        saved = {"epochs": PATIENCE * math.ceil(state["epoch"]), "batch_size": int(state["train_batch_size"] or 0)}
        saved["learning_rate"] = max(float(line.get("learning_rate", 0)) for line in state["log_history"])
    usual = LORA_RATE if lora else FULL_RATE * min(1.0, WIDTH / width) ** 2
    chosen = {"epochs": EPOCHS, "batch_size": BATCH, "learning_rate": usual}
    chosen |= {key: value for key, value in saved.items() if value > 0} | settings.model_dump(exclude_none=True)
    return Recipe.model_validate(chosen | {"rehearse": math.ceil(REHEARSED * chosen["batch_size"])})
