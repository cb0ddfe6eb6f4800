"""A model's files: found on disk or on the Hub, checked, and identified by their content."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from mansu_core.data.reading.nested import parse_json
from mansu_core.digests import sha256
from mansu_core.errors import InputError, MansuError
from mansu_core.models.architectures import TESTED, unsupported, with_context
from mansu_core.models.hub import hub_file, hub_folder

TOKENIZER = (
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "tekken.json",
    "*.model",
    "*.tiktoken",
    "chat_template.*",
    "additional_chat_templates/*",
)
NOTICES = ("LICEN[CS]E*", "NOTICE*", "USE_POLICY*")
#: What travels with the weights. Code does not, nor a trainer's state, nor a copy of the weights in another format,
#: which would still know what is to be forgotten.
COMPANIONS = (
    *TOKENIZER,
    "config.json",
    "generation_config.json",
    "*processor_config.json",
    *NOTICES,
)
SAFE, PICKLED, ADAPTER = "model.safetensors", "pytorch_model.bin", "adapter_config.json"
ADAPTER_SAFE, ADAPTER_PICKLED = "adapter_model.safetensors", "adapter_model.bin"
#: The key of an adapter's config that names its base model.
ADAPTER_BASE = "base_model_name_or_path"
#: Keys of an adapter's config that no merged model can honour.
UNMERGEABLE = {
    "alora_invocation_tokens": "Activated LoRA applies only after those tokens, so no merged model equals it.",
    "layer_replication": "Its repeated layers share their weights, so it cannot be merged.",
}
#: Every file that can change what a folder loads as.
LOADED = (*COMPANIONS, "model*.safetensors*", "pytorch_model*.bin*", ADAPTER, "adapter_model.*")
#: Keys of config.json that make transformers load other files than the usual ones.
REDIRECTIONS = ("transformers_weights", "configuration_files")


class Origin(NamedTuple):
    """What a checkpoint in a temporary folder was made from."""

    #: The quantization format, if it was in one.
    format: str | None
    hashes: dict[str, str]
    #: The folder lasts as long as this does.
    holder: object


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    weights: tuple[str, ...]
    companions: tuple[str, ...]
    #: The SHA-256 of each of those files.
    hashes: dict[str, str]
    stamp: str
    origin: Origin | None = None

    @property
    def shipped(self) -> str | None:
        """The quantization format of the files that the user gave."""
        return self.origin.format if self.origin else None

    @property
    def given_hashes(self) -> dict[str, str]:
        return self.origin.hashes if self.origin and self.shipped else self.hashes

    @property
    def digest(self) -> str:
        """This, and never the path, stands for the model in a step's key."""
        return sha256(json.dumps(self.hashes, sort_keys=True).encode())

    @property
    def config(self) -> Any:
        from transformers import AutoConfig

        return with_context(AutoConfig.from_pretrained(self.folder))

    @property
    def pickled(self) -> bool:
        return self.weights[0].endswith(".bin")

    @property
    def size(self) -> int:
        return sum((self.folder / name).stat().st_size for name in self.hashes)

    @property
    def tokenizer_files(self) -> tuple[tuple[str, str], ...]:
        """The name and hash of each."""
        return tuple((name, self.hashes[name]) for name in self.companions if matches(name, TOKENIZER))

    def check_unchanged(self) -> None:
        if stamp_of(self.folder, self.weights) != self.stamp:
            raise MansuError(f"The files in {self.folder} changed during the run. Run it again.")


def open_checkpoint(
    model: str, revision: str | None = None, allow_pickle: bool = False, quantized: bool = False
) -> Checkpoint:
    """A `quantized` one is identified here, and only `opening.py` makes it fit to load."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        folder = _download(model, revision, allow_pickle, quantized)
    if (folder / ADAPTER).is_file():
        beside = "has an adapter beside its weights" if (folder / "config.json").is_file() else "is an adapter"
        raise InputError(
            f"{model} {beside}, which transformers applies when it loads the folder. "
            "Merge the adapter into its base model, and give a folder that holds only the result."
        )
    packed = quantization_of(_checked_config(model, folder / "config.json", quantized))
    weights = _shards(folder, SAFE) or (_shards(folder, PICKLED) if allow_pickle else ())
    if not weights:
        raise InputError(
            f"{model} has no safetensors weights ({SAFE}). Pickled weights ({PICKLED}) can run code when "
            "they load, so they are read only with `--set allow_pickle=true`."
        )
    for name in weights:
        _check_shard(folder, name, bool(packed))
    stamp, companions = stamp_of(folder, weights), files_matching(folder, COMPANIONS)
    hashes = {name: sha256(folder / name) for name in weights + companions}
    return Checkpoint(folder.resolve(), weights, companions, hashes, stamp)


def config_folder(model: str, revision: str | None, quantized: bool = False) -> Path:
    """Only the config is fetched, so that a model which will be refused is not downloaded."""
    config = Path(model).expanduser() / "config.json"
    if not config.parent.is_dir():
        config = hub_file(model, revision, "config.json")
    _checked_config(model, config, quantized)
    return config.parent


def hub_commit(model: str, revision: str | None) -> str:
    return config_folder(model, revision, quantized=True).name


def _download(model: str, revision: str | None, allow_pickle: bool, quantized: bool) -> Path:
    config_folder(model, revision, quantized)
    needed = [pattern for pattern in COMPANIONS if pattern not in NOTICES]
    folder = hub_folder(model, revision, [*needed, ADAPTER, f"{SAFE}*", "model-*.safetensors"], NOTICES)
    pickled = allow_pickle and not _shards(folder, SAFE)
    return hub_folder(model, revision, ["pytorch_model*.bin*"]) if pickled else folder


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(parse_json(path.read_text("utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path.parent} is not a Hugging Face model: cannot read {path.name} ({error}).") from None


def quantization_of(config: dict[str, Any]) -> str | None:
    """Early bitsandbytes checkpoints name no method."""
    found = config.get("quantization_config")
    return str(dict(found).get("quant_method") or "bitsandbytes") if found else None


def already_quantized(model: str) -> InputError:
    return InputError(
        f"{model} is already quantized, so it can only be tested. Give the full-precision model that it was made from."
    )


def _checked_config(model: str, path: Path, quantized: bool) -> dict[str, Any]:
    config = read_json(path)
    if quantization_of(config) and not quantized:
        raise already_quantized(model)
    for key in filter(config.get, REDIRECTIONS):
        raise InputError(
            f"The config of {model} names other files in `{key}`. Load it and save it again, without that."
        )
    # transformers takes seconds to import.
    if (model_type := str(config.get("model_type"))) not in TESTED:
        from transformers import CONFIG_MAPPING

        if model_type not in CONFIG_MAPPING:
            raise unsupported(model_type, "transformers does not have it, and a model's own code is never run")
    return config


def _shards(folder: Path, stem: str) -> tuple[str, ...]:
    if (folder / stem).is_file():
        return (stem,)
    index = folder / f"{stem}.index.json"
    return tuple(sorted(set(read_json(index).get("weight_map", {}).values()))) if index.is_file() else ()


def _check_shard(folder: Path, name: str, packed: bool) -> None:
    if Path(name).name != name or not (folder / name).is_file():
        raise InputError(f"{folder} lacks the weight file {name}, which its index names.")
    if name.endswith(".bin"):
        return
    try:
        with safe_open(folder / name, "numpy") as file:
            keys = [key for key in list(file.keys()) if ".mlp." in key]
            dtypes = {file.get_slice(key).get_dtype() for key in keys}
    except SafetensorError as error:
        raise InputError(f"{folder / name} is damaged: {error}.") from None
    if not packed and (odd := dtypes - {"F32", "BF16", "F16"}):
        raise InputError(f"{folder} holds {min(odd)} weights, so it is already quantized or of a kind not supported.")


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name, pattern) and name.count("/") == pattern.count("/") for pattern in patterns)


def files_matching(folder: Path, patterns: Iterable[str]) -> tuple[str, ...]:
    paths = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return tuple(sorted({path.relative_to(folder).as_posix() for path in paths}))


def stamp_of(folder: Path, weights: Iterable[str] = ()) -> str:
    """It changes if a file that is loaded is written, replaced, added or removed, even with its old time kept."""
    found = []
    for name in sorted({*files_matching(folder, LOADED), *weights}):
        with suppress(FileNotFoundError):
            stat = (folder / name).stat()
            found.append((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return str(found)
