"""Where each supported architecture keeps the modules that attribution hooks and training edits."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mansu_core.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Layout:
    blocks: str = "layers"
    attention_out: str = "self_attn.o_proj"
    attention_in: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    #: The norm whose input is the residual stream as the MLP reads it.
    mlp_norm: str = "post_attention_layernorm"
    mlp_matrices: tuple[str, ...] = ("gate_proj", "up_proj", "down_proj")
    #: Gemma normalises each branch's output before adding it to the residual stream.
    attention_post_norm: str | None = None
    mlp_post_norm: str | None = None
    #: GPT-2's Conv1D stores (in, out); bitsandbytes is given the transpose.
    transposed: bool = False
    last_norm: str = "norm"

    def oriented(self, matrix: "Tensor") -> "Tensor":
        """From the stored order to (out, in), or back. A view."""
        return matrix.T if self.transposed else matrix

    def circuit_weights(self, layers: Iterable[int]) -> list[str]:
        return self._weights(layers, [f"mlp.{matrix}" for matrix in self.mlp_matrices])

    def down_weights(self, layers: Iterable[int]) -> list[str]:
        return self._weights(layers, [f"mlp.{self.mlp_matrices[-1]}"])

    def linear_weights(self, layers: Iterable[int]) -> list[str]:
        return self._weights(layers, [*self.attention_in, self.attention_out, *(f"mlp.{m}" for m in self.mlp_matrices)])

    def _weights(self, layers: Iterable[int], modules: list[str]) -> list[str]:
        return [f"{self.blocks}.{layer}.{module}.weight" for layer in layers for module in modules]


_GEMMA = Layout(
    mlp_norm="pre_feedforward_layernorm",
    attention_post_norm="post_attention_layernorm",
    mlp_post_norm="post_feedforward_layernorm",
)
LAYOUTS = {
    "llama": Layout(),
    "qwen2": Layout(),
    "qwen3": Layout(),
    "mistral": Layout(),
    "gemma2": _GEMMA,
    "gemma3": _GEMMA,
    "gemma3_text": _GEMMA,
    "gpt2": Layout("h", "attn.c_proj", ("attn.c_attn",), "ln_2", ("c_fc", "c_proj"), transposed=True, last_norm="ln_f"),
}


def layout_of(model_type: str) -> Layout:
    if model_type not in LAYOUTS:
        raise InputError(f"The architecture `{model_type}` is not supported. Supported: {', '.join(LAYOUTS)}.")
    return LAYOUTS[model_type]


def layer_of(weight: str) -> int:
    """For a name from one of a `Layout`'s lists."""
    return int(weight.split(".")[1])
