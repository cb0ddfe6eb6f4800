"""A model as users keep it, opened as a plain checkpoint: an adapter is merged, a quantized model is dequantized, and a
tokenizer from elsewhere is put beside the weights. What has to be written goes into a private temporary folder."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from shutil import copyfile

from mansu_core.digests import sha256
from mansu_core.errors import InputError, MansuError
from mansu_core.lazy import deferred
from mansu_core.models.checkpoint import (
    ADAPTER,
    ADAPTER_BASE,
    ADAPTER_PICKLED,
    ADAPTER_SAFE,
    TOKENIZER,
    Checkpoint,
    Origin,
    already_quantized,
    config_folder,
    files_matching,
    matches,
    open_checkpoint,
    quantization_of,
    read_json,
)
from mansu_core.models.hub import hub_adapter, hub_folder
from mansu_core.scratch import scratch_folder_of


class _Holder:
    def __init__(self) -> None:
        self.folder = scratch_folder_of(self)


def open_model(
    model: str,
    revision: str | None = None,
    allow_pickle: bool = False,
    tokenizer: str | None = None,
    quantized: bool = False,
    like: Checkpoint | None = None,
) -> Checkpoint:
    """A model that is only to be tested may be `quantized`. `like` is the one that it is a version of."""
    path = Path(model).expanduser()
    if path.is_file() or (path.suffix.lower() == ".gguf" and not path.is_dir()):
        found = _from_gguf(path, quantized, like)
    elif adapter := adapter_folder(model, revision, allow_pickle):
        base, pinned = base_of(adapter, model)
        merge = deferred("mansu_core.models.adapters:write_merged")
        opened = open_model(base, pinned, allow_pickle, quantized=True)
        found = _written(partial(merge, adapter, opened, allow_pickle), None, {})
    else:
        found = open_checkpoint(model, revision, allow_pickle, quantized)
        if method := quantization_of(read_json(found.folder / "config.json")):
            dequantize = deferred("mansu_core.models.shipped:write_dequantized")
            found = _written(partial(dequantize, found, method), method, found.hashes)
    return with_tokenizer(found, tokenizer, allow_pickle) if tokenizer else found


def config_of(model: str, revision: str | None) -> Path:
    """The folder of the config of a model, or of an adapter's base. No weights are fetched for a model."""
    adapter = adapter_folder(model, revision, allow_pickle=False)
    return config_folder(*base_of(adapter, model), quantized=True) if adapter else config_folder(model, revision)


def _written(
    write: Callable[[Path], None], form: str | None, hashes: dict[str, str], pickled: bool = False
) -> Checkpoint:
    write((holder := _Holder()).folder)
    return replace(open_checkpoint(str(holder.folder), None, pickled), origin=Origin(form, hashes, (holder, write)))


def check_gguf(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Download a GGUF file from the Hub before you give it.")
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise InputError(f"{path} is a file, and not a GGUF one. Give the model's folder.")


def _from_gguf(path: Path, allowed: bool, like: Checkpoint | None) -> Checkpoint:
    check_gguf(path)
    if not allowed:
        raise already_quantized(str(path))
    digest = sha256(path)
    found = _written(
        partial(deferred("mansu_core.models.shipped:write_from_gguf"), path, like), "gguf", {"model.gguf": digest}
    )
    if sha256(path) != digest:
        raise MansuError(f"{path} changed during the run. Run it again.")
    return found


def adapter_folder(model: str, revision: str | None, allow_pickle: bool) -> Path | None:
    """None for a full model, and for one that has an adapter beside its weights."""
    if not (folder := Path(model).expanduser()).is_dir():
        try:
            config_folder(model, revision, quantized=True)
            return None
        except InputError:
            if not hub_adapter(model, revision, ADAPTER):
                raise
        folder = hub_folder(model, revision, [ADAPTER, ADAPTER_SAFE, *TOKENIZER, *[ADAPTER_PICKLED] * allow_pickle])
    weights = files_matching(folder, ("model*.safetensors", "pytorch_model*.bin"))
    return folder if (folder / ADAPTER).is_file() and not weights else None


def base_of(adapter: Path, name: str) -> tuple[str, str | None]:
    config = read_json(adapter / ADAPTER)
    if not (base := config.get(ADAPTER_BASE)) or (Path(base) / ADAPTER).exists():
        raise InputError(f"Set `{ADAPTER_BASE}` in the {ADAPTER} of {name} to the full model that it was trained on.")
    if not Path(base).is_dir() and (base.startswith(("/", ".")) or base.count("/") > 1):
        raise InputError(
            f"{name} is an adapter of {base}, which is not there. Correct `{ADAPTER_BASE}` in its {ADAPTER}."
        )
    return base, config.get("revision")


def with_tokenizer(model: Checkpoint, tokenizer: str, pickled: bool) -> Checkpoint:
    source = Path(tokenizer) if Path(tokenizer).is_dir() else hub_folder(tokenizer, None, TOKENIZER)
    if not (names := files_matching(source, TOKENIZER)):
        raise InputError(f"`tokenizer` is {tokenizer}, which has no tokenizer files.")

    def write(folder: Path) -> None:
        for name in (*model.hashes, *files_matching(model.folder, ["*.index.json"])):
            if not matches(name, TOKENIZER):
                (folder / name).symlink_to(model.folder / name)
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            copyfile(source / name, folder / name)

    return _written(write, model.shipped, model.given_hashes, pickled)
