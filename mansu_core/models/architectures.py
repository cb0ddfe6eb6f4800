"""Where an architecture keeps the modules that attribution hooks and training edits."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mansu_core.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


#: Any other is checked against transformers' own forward pass each time that it is loaded.
TESTED = (
    *("llama", "qwen2", "qwen3", "mistral", "gemma2", "gemma3", "gemma3_text", "gpt2"),
    *("phi", "phi3", "olmo", "olmo2", "gpt_neox", "smollm3", "granite"),
)


#: The context of a model whose config states none, as a recurrent one's does not.
CONTEXT = 2048


class UnsupportedError(InputError):
    """The model is not a dense transformer that computes as mansu assumes."""


@dataclass(frozen=True)
class Trunk:
    """What any causal model has."""

    blocks: str
    #: GPT-2's Conv1D stores (in, out); bitsandbytes is given the transpose.
    transposed: bool
    embedding: str
    #: Empty if the model has no single one.
    last_norm: str

    def oriented(self, matrix: "Tensor") -> "Tensor":
        """From the stored order to (out, in), or back. A view."""
        return matrix.T if self.transposed else matrix


@dataclass(frozen=True)
class Layout(Trunk):
    """A dense transformer's."""

    attention_in: tuple[str, ...]
    attention_out: str
    mlp: str
    #: The one that writes to the residual stream comes last.
    mlp_matrices: tuple[str, ...]
    #: The norm whose input is the residual stream as the MLP reads it, and whether attention reads its output too.
    mlp_norm: str | None
    shared_norm: bool
    #: Whether the MLP reads the block's input, and so does not see its own layer's attention.
    parallel: bool
    #: Gemma and OLMo 2 normalise each branch's output before adding it to the residual stream.
    attention_post_norm: str | None
    mlp_post_norm: str | None

    def circuit_weights(self, layers: Iterable[int]) -> list[str]:
        return self._weights(layers, [f"{self.mlp}.{matrix}" for matrix in self.mlp_matrices])

    def down_weights(self, layers: Iterable[int]) -> list[str]:
        return self._weights(layers, [f"{self.mlp}.{self.mlp_matrices[-1]}"])

    def linear_weights(self, layers: Iterable[int]) -> list[str]:
        mlp = (f"{self.mlp}.{matrix}" for matrix in self.mlp_matrices)
        return self._weights(layers, [*self.attention_in, self.attention_out, *mlp])

    def _weights(self, layers: Iterable[int], modules: list[str]) -> list[str]:
        return [f"{self.blocks}.{layer}.{module}.weight" for layer in layers for module in modules]


_found: dict[str, Layout] = {}


def layout_of(config: Any) -> Layout:
    from mansu_core.models.tracing import trace_layout

    if (key := config.to_json_string()) not in _found:
        try:
            _found[key] = trace_layout(deepcopy(config))
        except (ValueError, TypeError, RuntimeError, AttributeError, LookupError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise unsupported(config.model_type, f"it cannot be run as a dense transformer ({cause})") from None
    return _found[key]


def is_dense(config: Any) -> bool:
    try:
        return bool(layout_of(config))
    except UnsupportedError:
        return False


def trunk_of(config: Any) -> Trunk:
    from mansu_core.models.tracing import trace_trunk

    return layout_of(config) if is_dense(config) else trace_trunk(deepcopy(config))


def with_context(config: Any) -> Any:
    if not getattr(text := config.get_text_config(), "max_position_embeddings", None):
        text.max_position_embeddings = getattr(text, "max_seq_len", CONTEXT)
    return config


def unsupported(model_type: str, cause: str) -> UnsupportedError:
    return UnsupportedError(f"The architecture `{model_type}` is not supported: {cause}.")


def layer_of(weight: str) -> int:
    """For a name from one of a `Layout`'s lists."""
    return int(weight.split(".")[1])
