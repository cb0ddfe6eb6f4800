"""A quantized model as it ships, written out as the plain model that computes the same. Each format's own library does
the reading. The result is in float16, whose rounding is far finer than any of these formats'."""

from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gguf
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from mansu_core.errors import InputError
from mansu_core.models.checkpoint import Checkpoint
from mansu_core.models.gguf_config import config_from_gguf
from mansu_core.models.tracing import is_linear, skeleton
from mansu_core.models.weights import copy_companions, writing_weights
from mansu_core.quantization import bnb
from mansu_core.quantization.formats import dequantize

#: By `quant_method`: the modules that read it, and the extra that installs them.
LIBRARIES = {
    "bitsandbytes": ((), ""),
    "compressed-tensors": (("compressed_tensors",), "compressed"),
    "gptq": (("gptqmodel", "optimum"), "gptq"),
    "awq": (("gptqmodel",), "gptq"),
}
FAULTS = (ValueError, RuntimeError, LookupError, TypeError, OSError, ImportError, AssertionError)


def _unreadable(place: Path, error: Exception) -> InputError:
    return InputError(f"Cannot read {place}: {(str(error).strip() or type(error).__name__).splitlines()[0]}")


def _check_loading(place: Path, loading: dict[str, Any]) -> None:
    if absent := [*loading["missing_keys"], *(entry[0] for entry in loading["mismatched_keys"])]:
        raise InputError(f"The weights in {place} do not fit its config: {min(absent)} is missing or misshapen.")


def _save(plain: Any, tensors: dict[str, Tensor], folder: Path) -> None:
    plain.load_state_dict({name: tensor.half().contiguous() for name, tensor in tensors.items()}, assign=True)
    plain.tie_weights()
    plain.save_pretrained(folder)


@torch.no_grad()
def write_dequantized(packed: Checkpoint, method: str, folder: Path) -> None:
    if method not in LIBRARIES:
        raise InputError(f"{packed.folder} is quantized with `{method}`. mansu reads GGUF, {', '.join(LIBRARIES)}.")
    modules, extra = LIBRARIES[method]
    if missing := [name for name in modules if not find_spec(name)]:
        raise InputError(f"Reading a `{method}` checkpoint needs {missing[0]}: install mansu[{extra}].")
    config = packed.config
    del config.quantization_config
    plain, options = skeleton(config), {"use_safetensors": not packed.pickled, "output_loading_info": True}
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            packed.folder, device_map="cpu", use_kernels=False, **options
        )
        hf, loading = loaded
        _check_loading(packed.folder, loading)
        if method == "compressed-tensors":
            hf(input_ids=torch.zeros(1, 1, dtype=torch.long))  # It unpacks its weights in its first pass.
        tensors = hf.state_dict()
        for name, module in plain.named_modules():
            if is_linear(module) and (matrix := _matrix(hf.get_submodule(name), module, hf.dtype)) is not None:
                tensors[f"{name}.weight"] = (matrix if isinstance(module, nn.Linear) else matrix.T).half()
        tensors = {name: tensors[name] for name in plain.state_dict()}
    except FAULTS as error:
        raise _unreadable(packed.folder, error) from None
    with writing_weights():
        _save(plain, tensors, folder)
        copy_companions(packed, folder, set(packed.companions) - {"config.json"})
    packed.check_unchanged()


def _matrix(layer: Any, plain: Any, dtype: torch.dtype) -> Tensor | None:
    """A quantized layer's, as (out, in). A layer of unknown packing gives it as its response to the unit vectors."""
    weight: Any = getattr(layer, "weight", None)
    if isinstance(layer, bnb.nn.Linear4bit):
        return dequantize((weight.data, weight.quant_state))
    if isinstance(layer, bnb.nn.Linear8bitLt):
        scale_O: Any = layer.state.SCB if weight.SCB is None else weight.SCB
        return weight.data * scale_O[:, None] / 127
    if type(layer) is type(plain):
        return None
    inputs = plain.in_features if isinstance(plain, nn.Linear) else len(plain.weight)
    bias, layer.bias = layer.bias, None
    matrix: Tensor = layer(torch.eye(inputs, dtype=dtype)).T
    layer.bias = bias
    return matrix


@torch.no_grad()
def write_from_gguf(path: Path, like: Checkpoint | None, folder: Path) -> None:
    """transformers rebuilds a config and a tokenizer from the file only in part, so those of the model that it is
    `like` are used where they agree with the file."""
    from transformers import GgufConfig

    try:
        reader = gguf.GGUFReader(path)
        if (parts := reader.get_field("split.count")) and parts.contents() > 1:
            raise ValueError("it is one part of a split model. Join the parts with `llama-gguf-split --merge`.")
        place: dict[str, Any] = {"pretrained_model_name_or_path": path.parent, "gguf_file": str(path.resolve())}
        config = config_from_gguf(reader, AutoConfig.from_pretrained(**place), like and like.config)
        # A packed model would fetch kernels from the Hub.
        options: dict[str, Any] = {
            "dtype": torch.float16,
            "output_loading_info": True,
            "quantization_config": GgufConfig(dequantize=True),
        }
        loaded: Any = AutoModelForCausalLM.from_pretrained(**place, config=deepcopy(config), **options)
        hf, loading = loaded
        _check_loading(path, loading)
        tokenizer = _same_tokenizer(reader, like) or AutoTokenizer.from_pretrained(**place)
    except FAULTS as error:
        raise _unreadable(path, error) from None
    with writing_weights():
        _save(skeleton(config), hf.state_dict(), folder)
        tokenizer.save_pretrained(folder)


def _same_tokenizer(reader: Any, like: Checkpoint | None) -> Any:
    """The other model's, if the file has its vocabulary. The chat template is the file's."""
    if not (like and like.tokenizer_files and (field := reader.get_field("tokenizer.ggml.tokens"))):
        return None
    tokenizer, tokens = AutoTokenizer.from_pretrained(like.folder), field.contents()
    if any(tokens[number : number + 1] != [token] for token, number in tokenizer.get_vocab().items()):
        return None
    template = reader.get_field("tokenizer.chat_template")
    tokenizer.chat_template = template and template.contents()
    return tokenizer
