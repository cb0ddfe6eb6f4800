"""A loaded language model, seen the same way whatever its architecture, and short-lived hooks on its modules."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mansu_core.errors import InputError
from mansu_core.models.architectures import TESTED, Layout, Trunk, layout_of, trunk_of, with_context
from mansu_core.models.tracing import decoder_of, is_linear

Tap = Callable[[Tensor], Tensor | None]


@dataclass
class Model:
    hf: Any
    #: The most tokens whose activations are held at once. A larger batch is run in parts, to the same result.
    micro_batch: int | None = None
    #: Whether it can be run on a tree of prompts and with a key-value cache, as a recurrent model cannot.
    packs: bool = True

    @cached_property
    def trunk(self) -> Trunk:
        return trunk_of(self.hf.config)

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.hf.config)

    @property
    def config(self) -> Any:
        return self.hf.config.get_text_config()

    @property
    def decoder(self) -> Any:
        return decoder_of(self.hf)

    @property
    def blocks(self) -> Any:
        return self.decoder.get_submodule(self.trunk.blocks)

    @property
    def head(self) -> Tensor:
        return self.hf.get_output_embeddings().weight

    @property
    def device(self) -> torch.device:
        return self.head.device

    def logits(self, hidden_ND: Tensor) -> Tensor:
        return self.as_logits((hidden_ND @ self.head.T).float())

    def as_logits(self, products: Tensor, tokens: Tensor | list[int] | slice = slice(None)) -> Tensor:
        """From hidden states times the head's rows for `tokens`. Phi adds a bias, Granite scales and Gemma caps."""
        bias = getattr(self.hf.get_output_embeddings(), "bias", None)
        logits = products if bias is None else products + bias[tokens].float()
        if (scale := (getattr(self.config, "logit_scale", None) or 1) / getattr(self.config, "logits_scaling", 1)) != 1:
            logits = logits * scale
        cap = getattr(self.config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits

    def matrix(self, name: str) -> Tensor:
        """A weight's data as (out, in), the order in which bitsandbytes cuts it into blocks. A view."""
        return self.trunk.oriented(self.decoder.get_parameter(name).data)

    def module(self, name: str) -> Any:
        """The layer that a weight belongs to."""
        return self.decoder.get_submodule(name.removesuffix(".weight"))

    def checkpoint_blocks(self) -> None:
        """From now on, a backward pass recomputes each block's activations. transformers does so in training mode
        only, which would turn dropout on."""
        for block in self.blocks:
            block.forward = partial(recomputed, block.forward)

    def quantizable(self) -> list[str]:
        """The weights that `load_in_4bit` replaces: every linear map in the blocks, and not the head."""
        modules = self.blocks.named_modules(prefix=self.trunk.blocks)
        return [f"{n}.weight" for n, m in modules if is_linear(m)]

    def experts(self) -> list[Tensor]:
        """The matrices that a mixture of experts keeps in stacks, and not as linear maps of their own. Views."""
        stacks = [p.data for name, p in self.blocks.named_parameters() if "expert" in name and p.ndim == 3]
        return [matrix for stack in stacks for matrix in stack]


def recomputed(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Keeps nothing for the backward pass, which calls `function` again."""
    if not torch.is_grad_enabled():
        return function(*args, **kwargs)
    return checkpoint(function, *args, use_reentrant=False, **kwargs)


def on_input(stack: ExitStack, module: nn.Module, tap: Tap) -> None:
    """Until `stack` closes, `tap` sees the module's first argument, and replaces it by returning a tensor."""

    def hook(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        replacement = tap(args[0])
        return None if replacement is None else (replacement, *args[1:])

    stack.callback(module.register_forward_pre_hook(hook).remove)


def on_output(stack: ExitStack, module: nn.Module, tap: Tap) -> None:
    stack.callback(module.register_forward_hook(lambda _module, _args, output: tap(output)).remove)


def load_model(folder: Path, device: str, compute: str, pickled: bool = False) -> Model:
    from transformers import AutoConfig, AutoModelForCausalLM

    from mansu_core.models.attention import use_products

    # Only eager attention applies Gemma 2's soft cap on attention scores.
    capped = getattr(AutoConfig.from_pretrained(folder).get_text_config(), "attn_logit_softcapping", None)
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=getattr(torch, compute),
        use_safetensors=not pickled,
        trust_remote_code=False,
        use_kernels=False,  # Or it would fetch code from the Hub.
        attn_implementation="eager" if capped else None,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    hf, loading = loaded
    # transformers fills such weights with random numbers and only warns.
    if absent := [*loading["missing_keys"], *(entry[0] for entry in loading["mismatched_keys"])]:
        raise InputError(f"The weights in {folder} do not fit its config: {min(absent)} is missing or misshapen.")
    with_context(hf.config)
    if (device, compute) == ("cpu", "bfloat16") and hf.config.model_type in TESTED and not capped:
        use_products(hf)
    return Model(hf.to(device).eval().requires_grad_(False))
