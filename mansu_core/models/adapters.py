"""A LoRA adapter, merged into its base model by PEFT."""

import warnings
from pathlib import Path
from shutil import copyfile
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors import SafetensorError
from torch import Tensor, nn

from mansu_core.errors import InputError
from mansu_core.models.checkpoint import (
    ADAPTER,
    ADAPTER_PICKLED,
    ADAPTER_SAFE,
    TOKENIZER,
    UNMERGEABLE,
    Checkpoint,
    files_matching,
    matches,
    read_json,
)
from mansu_core.models.model import load_model
from mansu_core.models.weights import copy_companions, read_shard, writing_weights

BY_TOKEN = ("embed_tokens", "wte", "embed_in", "lm_head", "embed_out")


def write_merged(adapter: Path, base: Checkpoint, allow_pickle: bool, folder: Path) -> None:
    """In the base's dtype. The adapter's own tokenizer goes with it, if it has one."""
    config, tensors = _read(adapter, allow_pickle)
    # Once the vocabulary has grown, PEFT saves each of `modules_to_save` a second time, under its wrapper's name.
    copies = {name.replace(".weight", ".modules_to_save.weight") for name in tensors if name.endswith(".weight")}
    tensors = {name: tensor for name, tensor in tensors.items() if name not in copies}
    stored = str(base.config.dtype or torch.float32).removeprefix("torch.")
    hf = load_model(base.folder, "cpu", stored, base.pickled).hf
    reshaped = _make_room(hf, tensors, config)
    try:
        with warnings.catch_warnings(action="ignore"):
            peft: Any = get_peft_model(hf, LoraConfig.from_peft_type(**config | {"inference_mode": True})).eval()
            loading: Any = set_peft_model_state_dict(peft, tensors)
        if odd := [*loading.unexpected_keys, *(name for name in loading.missing_keys if "lora_" in name)]:
            raise ValueError(f"{odd[0]} is in only one of them")
        layers: list[Any] = [each for each in peft.modules() if isinstance(each, LoraLayer)]
        for layer in layers:
            # In float64, so that every machine rounds the sum alike, and a stored run finds its model again.
            layer.double().merge()
            layer.to(getattr(torch, stored))
        with warnings.catch_warnings(action="ignore"):
            merged = peft.merge_and_unload()
    except (ValueError, RuntimeError, TypeError, KeyError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"The adapter {adapter} cannot be merged into its base model: {cause}") from None
    own = files_matching(adapter, TOKENIZER)
    with writing_weights():
        merged.save_pretrained(folder)
        replaced = (*(TOKENIZER if own else ()), *["config.json"] * reshaped)
        copy_companions(base, folder, (name for name in base.companions if not matches(name, replaced)))
        for name in own:
            (folder / name).parent.mkdir(exist_ok=True)
            copyfile(adapter / name, folder / name)


def _read(adapter: Path, allow_pickle: bool) -> tuple[dict[str, Any], dict[str, Tensor]]:
    config = read_json(adapter / ADAPTER)
    if config.get("peft_type") != "LORA":
        raise InputError(f"{adapter} is a {config.get('peft_type')} adapter. Only LoRA is supported.")
    for key in filter(config.get, UNMERGEABLE):
        raise InputError(f"The adapter in {adapter} sets `{key}`, which is not supported. {UNMERGEABLE[key]}")
    if (start := config.get("init_lora_weights", True)) not in (True, False, "gaussian", "eva", "orthogonal"):
        raise InputError(f"{adapter} was initialised with `{start}`, which changes the base model. Merge it yourself.")
    for name in (ADAPTER_SAFE, *[ADAPTER_PICKLED] * allow_pickle):
        if (adapter / name).is_file():
            try:
                return config | {"init_lora_weights": True, "eva_config": None}, read_shard(adapter / name)
            except SafetensorError as error:
                raise InputError(f"{adapter / name} is damaged: {error}.") from None
    raise InputError(
        f"{adapter} has no {ADAPTER_SAFE}. A pickled {ADAPTER_PICKLED} is read only with `--set allow_pickle=true`."
    )


def _make_room(hf: Any, tensors: dict[str, Tensor], config: dict[str, Any]) -> bool:
    """For an adapter that changes the embeddings or the head. Returns whether the model's config has changed."""
    by_token = {name: tensor for name, tensor in tensors.items() if set(name.split(".")) & set(BY_TOKEN)}
    sizes = {len(tensor) for name, tensor in by_token.items() if "lora_" not in name and name.endswith("weight")}
    if resized := sizes - {len(hf.get_input_embeddings().weight)}:
        hf.resize_token_embeddings(max(resized), mean_resizing=False)
    head = hf.get_output_embeddings()
    trained = config.get("modules_to_save") or any("lora_" in name for name in by_token)
    if untied := bool(by_token and trained and head.weight is hf.get_input_embeddings().weight):
        # Merging into one of the two would change the other.
        head.weight = nn.Parameter(head.weight.detach().clone())
        hf.config.tie_word_embeddings = hf.config.get_text_config().tie_word_embeddings = False
    return bool(resized) or untied
