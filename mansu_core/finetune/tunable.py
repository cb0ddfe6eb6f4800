"""A model's trainable vector θ, which is a PEFT adapter's tensors or all of its weights, and arithmetic on it."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mansu_core.errors import InputError
from mansu_core.finetune.settings import LoraSettings
from mansu_core.models.architectures import is_dense, layout_of
from mansu_core.models.model import Model
from mansu_core.models.tracing import skeleton

Theta = dict[str, Tensor]
#: The content of adapter_config.json, or None for full weights.
Adapter = dict[str, Any] | None


@dataclass(frozen=True)
class Tunable:
    model: Model
    #: Named as in adapter_model.safetensors, or as in the model.
    parameters: dict[str, nn.Parameter]
    peft: Any = None

    def theta(self) -> Theta:
        return {name: p.detach().to("cpu", torch.float32, copy=True) for name, p in self.parameters.items()}

    def assign(self, theta: Theta) -> Model:
        for name in sorted(theta.keys() | self.parameters.keys()):
            if name not in theta or name not in self.parameters or theta[name].shape != self.parameters[name].shape:
                raise InputError(f"The checkpoints do not fit the base model, for example at {name}.")
            self.parameters[name].data.copy_(theta[name])
        return self.model

    def without_copies(self, theta: Theta) -> Theta:
        """PEFT saves the base's own embeddings beside an adapter that touches them, or whose vocabulary has grown."""
        base = self.peft.state_dict()
        copies = (theta.keys() - self.parameters.keys()) & base.keys()
        for name in sorted(copies):
            # The user's script may have rounded the base to BF16.
            ours = base[name].to("cpu", torch.float32)
            if theta[name].shape != ours.shape or not torch.allclose(theta[name], ours, rtol=2**-7, atol=1e-6):
                raise InputError(
                    f"The adapters hold a {name} that is not the base model's. If your script resized or changed "
                    "the embeddings, save that base model and give it as `model`."
                )
        return {name: tensor for name, tensor in theta.items() if name not in copies}

    def merged(self) -> Any:
        """The plain transformers model. This object cannot be used afterwards."""
        if any(".lora_embedding_" in name for name in self.parameters):
            # The adapter leaves the head alone, but merging it would change a head that shares the embeddings.
            hf, head = self.model.hf, self.model.head
            if head is hf.get_input_embeddings().weight:
                hf.get_output_embeddings().weight = nn.Parameter(head.detach().clone())
            hf.config.tie_word_embeddings = self.model.config.tie_word_embeddings = False
        return self.peft.merge_and_unload() if self.peft else self.model.hf


def new_adapter(settings: LoraSettings, config: Any) -> Adapter:
    """LoRA on every attention and MLP matrix."""
    if settings.rank is None:
        return None
    model = Model(skeleton(deepcopy(config)))
    names = layout_of(config).linear_weights([0]) if is_dense(config) else model.quantizable()
    # Mamba reads these weights without calling their modules, so PEFT refuses them.
    unusable = {"out_proj", "dt_proj"} if any(".mixer." in name or ".mamba." in name for name in names) else set()
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": settings.rank,
        "lora_alpha": settings.alpha,
        "lora_dropout": settings.dropout,
        "target_modules": sorted({name.split(".")[-2] for name in names} - unusable),
        "exclude_modules": ".*vision_tower.*" if config.model_type == "gemma3" else None,
        "fan_in_fan_out": model.trunk.transposed,
    }


def make_tunable(model: Model, adapter: Mapping[str, Any] | None, seed: int = 0) -> Tunable:
    """`seed` draws a new adapter's starting values."""
    if adapter is None:
        return Tunable(model, dict(model.hf.requires_grad_(True).named_parameters()))
    from peft import LoraConfig, get_peft_model, get_peft_model_state_dict

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        try:
            peft = get_peft_model(model.hf, LoraConfig.from_peft_type(**adapter, inference_mode=False)).eval()
        except ValueError as error:
            raise InputError(f"The adapters do not fit the base model: {str(error).splitlines()[0]}") from None
    trainable = {p.data_ptr(): p for p in peft.parameters() if p.requires_grad}
    if any("lm_head" in name and p is not model.head for name, p in peft.named_parameters() if p.requires_grad):
        raise InputError(
            "Adapters with LoRA on `lm_head`, or tied to it by `ensure_weight_tying`, are not supported. "
            "Give the merged checkpoints instead."
        )
    for name, module in peft.named_modules():
        if any(getattr(module, "lora_bias", {}).values()) and getattr(module.base_layer, "bias", None) is None:
            raise InputError(
                f"The adapters set `lora_bias`, but the base model's {name.rpartition('.')[2]} has no bias "
                "to merge it into, so no plain model can equal them."
            )
    saved = get_peft_model_state_dict(peft, save_embedding_layers=False)
    return Tunable(model, {name: trainable[tensor.data_ptr()] for name, tensor in saved.items()}, peft)


def combine(*terms: tuple[float, Theta]) -> Theta:
    return {
        name: sum(weight * theta[name] for weight, theta in terms[1:]) + terms[0][0] * first
        for name, first in terms[0][1].items()
    }


def norm(theta: Theta) -> float:
    """An exact sum, since safetensors loads the tensors in another order in each process."""
    return math.sqrt(math.fsum(tensor.double().square().sum().item() for tensor in theta.values()))


def share_of_start(earlier: Theta, later: Theta) -> float | None:
    """How much of `earlier`'s randomly drawn LoRA factors is in `later`'s. Training adds to them, which leaves this
    near 1 however far it goes, and another draw gives about 0. None if there are no such factors."""
    drawn = [name for name in earlier if ".lora_A." in name or name.endswith(".lora_embedding_B")]
    size = norm({name: earlier[name] for name in drawn}) ** 2
    return math.fsum((earlier[name] * later[name]).sum().item() for name in drawn) / size if size else None


def distance(a: Theta, b: Theta) -> float:
    return norm(combine((1, a), (-1, b)))
