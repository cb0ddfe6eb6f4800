"""The user's own checkpoints: PEFT adapters or full models. They are only ever read."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mansu_core.data.reading.files import read_text
from mansu_core.data.reading.nested import parse_json
from mansu_core.digests import sha256
from mansu_core.errors import InputError
from mansu_core.models.checkpoint import (
    ADAPTER,
    ADAPTER_BASE,
    ADAPTER_PICKLED,
    ADAPTER_SAFE,
    UNMERGEABLE,
    Checkpoint,
    open_checkpoint,
)

#: Keys that say where an adapter came from or how it is loaded, and nothing about what it computes.
INCIDENTAL = (
    ADAPTER_BASE,
    "revision",
    "inference_mode",
    "peft_version",
    "auto_mapping",
    "megatron_config",
    "megatron_core",
)
DIFFERENCES = {"r": "ranks", "target_modules": "targets", "lora_alpha": "alphas"}
#: Keys that change what the same tensors compute, so that every adapter must have the same values.
SHARED = (
    *DIFFERENCES,
    *("use_rslora", "use_dora", "rank_pattern", "alpha_pattern", "layers_to_transform"),
    *("trainable_token_indices", "ensure_weight_tying"),
)
#: Any other key must be at PEFT's default, since a variant of LoRA that was never tested could be scored wrongly.
SUPPORTED = (
    *INCIDENTAL,
    *SHARED,
    *("peft_type", "task_type", "lora_dropout", "fan_in_fan_out", "bias", "lora_bias", "modules_to_save"),
    *("exclude_modules", "layers_pattern", "target_parameters", "eva_config", "qalora_group_size"),
)


@dataclass(frozen=True)
class AdapterFile:
    path: Path
    digest: str


Source = AdapterFile | Checkpoint


@dataclass(frozen=True)
class Sources:
    #: By role: skill, memory, safety, and any of negative, positive and replay.
    weights: dict[str, Source]
    #: The safety stage's adapter config, or None for full checkpoints.
    adapter: dict[str, Any] | None
    base: str | None


def open_sources(folders: Mapping[str, str], allow_pickle: bool) -> Sources:
    for role, folder in folders.items():
        if not Path(folder).is_dir():
            raise InputError(f"`checkpoints.{role}` is not a folder: {folder}.")
    configs = {role: read_adapter_config(Path(f)) for role, f in folders.items() if (Path(f) / ADAPTER).is_file()}
    weights: dict[str, Source]
    if not configs:
        weights = {role: open_checkpoint(folder, None, allow_pickle) for role, folder in folders.items()}
        return Sources(weights, None, folders["skill"])
    for role in sorted(folders.keys() - configs.keys()):
        raise InputError(
            f"`checkpoints.{role}` has no {ADAPTER}, though others do. Give all adapters or all full models."
        )
    for role, config in configs.items():
        _check_alike(role, config, configs["safety"])
    weights = {role: _open_weights(Path(folder), allow_pickle) for role, folder in folders.items()}
    adapter = {key: value for key, value in configs["safety"].items() if key not in INCIDENTAL}
    return Sources(weights, adapter, configs["safety"].get(ADAPTER_BASE))


def read_adapter_config(folder: Path) -> dict[str, Any]:
    try:
        config = dict(parse_json(read_text(folder / ADAPTER)))
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot read {folder / ADAPTER}: {error}.") from None
    if config.get("peft_type") != "LORA":
        raise InputError(f"{folder} is a {config.get('peft_type')} adapter. Only LoRA is supported.")
    if (start := config.pop("init_lora_weights", True)) not in (True, False, "gaussian", "eva", "orthogonal"):
        raise InputError(
            f"{folder} was initialised with `{start}`, which changes the base model. Convert it to plain LoRA."
        )
    for key in sorted(key for key, value in config.items() if value and key not in SUPPORTED):
        from peft import LoraConfig

        if config[key] != getattr(LoraConfig, key, None):
            reason = UNMERGEABLE.get(key, "Give the merged checkpoints instead.")
            raise InputError(f"The adapter in {folder} sets `{key}`, which is not supported. {reason}")
    # PEFT writes its sets in no fixed order.
    sets = ("target_modules", "exclude_modules", "modules_to_save", "target_parameters")
    return config | {key: sorted(config[key]) for key in sets if isinstance(config.get(key), list)}


def _check_alike(role: str, config: Mapping[str, Any], safety: Mapping[str, Any]) -> None:
    def differ(key: str, what: str) -> InputError:
        return InputError(
            f"The {role} and safety adapters have different {what}: {config.get(key)} and {safety.get(key)}."
        )

    # Adapters that we wrote name the base by its full path, and the user's script may not.
    if Path(config.get(ADAPTER_BASE) or "").resolve() != Path(safety.get(ADAPTER_BASE) or "").resolve():
        raise differ(ADAPTER_BASE, "bases")
    if config.get("revision") != safety.get("revision") and config.get("revision") and safety.get("revision"):
        raise differ("revision", "revisions of their base")
    for key in SHARED:
        if (config.get(key) or None) != (safety.get(key) or None):
            raise differ(key, DIFFERENCES.get(key, f"`{key}`"))


def _open_weights(folder: Path, allow_pickle: bool) -> AdapterFile:
    for name in (ADAPTER_SAFE, *[ADAPTER_PICKLED] * allow_pickle):
        if (folder / name).is_file():
            return AdapterFile(folder / name, sha256(folder / name))
    raise InputError(
        f"{folder} has no {ADAPTER_SAFE}. A pickled {ADAPTER_PICKLED} is read only with `--set allow_pickle=true`."
    )
