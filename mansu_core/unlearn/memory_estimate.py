"""The peak memory of each part of a run on its device, from the model's config alone. docs/results.md has
the checks against measured peaks.

Sizes are in bytes. On a CPU they are for the whole process, and on a GPU for the card.
"""

from dataclasses import dataclass
from functools import cached_property

import torch

from mansu_core.models.architectures import is_dense
from mansu_core.models.batching import BATCH_TOKENS, TREE_NODES
from mansu_core.models.generation import BATCH_POSITIONS
from mansu_core.models.model import Model
from mansu_core.models.settings import Resources

#: Python with its libraries and the temporary Prefect server, or CUDA's context and workspaces.
CPU_BASE, GPU_BASE = 1.1e9, 0.8e9
#: The same, with CUDA's libraries, in the RAM of a run on a GPU.
HOST_BASE = 3e9
#: What allocators hold for each byte of short-lived tensors.
SLACK = 1.3
#: Bytes for each weight in a 4-bit form, with its share of the block's scale.
PACKED = 0.5 + 4 / 64
#: Tokens that training puts around a row.
FRAME = 16
#: The tokens whose states an overwrite of a few dozen subjects holds.
HELD_TOKENS = 60_000


@dataclass(frozen=True)
class MemoryEstimate:
    model: Model
    on_gpu: bool
    #: Bytes for each number, as computed with and as the checkpoint holds it.
    compute: int
    stored: int
    resources: Resources
    #: The tokens of a row, and those of them that are scored.
    row: int
    answer: int

    @cached_property
    def weights(self) -> int:
        return sum(parameter.numel() for parameter in self.model.hf.parameters())

    def shapes(self, names: list[str]) -> list[torch.Size]:
        return [self.model.matrix(name).shape for name in names]

    @cached_property
    def linear(self) -> list[int]:
        return [shape.numel() for shape in self.shapes(self.model.quantizable())]

    def loaded(self, lasting: float = 0, passing: float = 0) -> float:
        """A CPU keeps the model's NF4 and FP4 forms from step to step."""
        base = GPU_BASE if self.on_gpu else CPU_BASE + 2 * PACKED * sum(self.linear)
        return base + self.weights * self.compute + lasting + SLACK * passing

    def at_once(self, tokens: int) -> int:
        return min(tokens, max(self.resources.micro_batch or tokens, self.row))

    def backward(self, tokens: int, scored: int, inputs_too: bool = False) -> float:
        """Activations and logits. A layer's inputs are kept `inputs_too` where its own weights get gradients."""
        width, inner = sorted(self.shapes(self.model.layout.down_weights([0]))[0])
        block = self.compute * ((3 + inputs_too) * inner + (6 + 3 * inputs_too) * width) + 8 * width
        layers = len(self.model.blocks)
        kept = 2 * block + layers * width * self.compute if self.resources.checkpointing else layers * block
        return self.at_once(tokens) * kept + 5 * self.logits(self.at_once(scored))

    def logits(self, tokens: int) -> int:
        return 4 * tokens * len(self.model.head)

    def testing(self) -> dict[str, float]:
        """The steps that every run has."""
        config, layers = self.model.config, len(self.model.blocks)
        if not is_dense(self.model.hf.config):
            # Its activations are not known, so this is a lower bound.
            return {"scoring": self.loaded(passing=3 * self.logits(max(TREE_NODES, self.row)))}
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        cache = 2 * layers * config.hidden_size * heads / config.num_attention_heads * self.compute
        pairs = max(BATCH_TOKENS, self.row)
        traces = self.at_once(pairs) * layers * config.hidden_size * (10 * self.compute + 4)
        return {
            "loading": self.loaded(lasting=0 if self.on_gpu else self.weights * self.stored),
            "scoring": self.loaded(
                passing=max(2 * BATCH_POSITIONS * cache, 3 * self.logits(max(TREE_NODES, self.row)))
            ),
            "attribution": self.loaded(passing=self.backward(pairs, 0) + traces),
            "relearning": self.loaded(passing=self.backward(max(TREE_NODES, self.row), self.answer, inputs_too=True)),
        }

    def training(
        self, names: list[str], whitened: bool, lattice: bool, fisher: bool, batch_size: int
    ) -> dict[str, float]:
        shapes = self.shapes(names)
        circuit, largest = sum(shape.numel() for shape in shapes), max(shape.numel() for shape in shapes)
        whiteners = [4 * inputs**2 * whitened for _, inputs in shapes]
        tokens = batch_size * (self.row + FRAME)
        passes = self.backward(tokens, batch_size * (self.answer + 6))
        # One term's gradients, as factors or whole. `mansu` learns to forget from a few tokens only.
        gradients = sum(min(tokens * sum(shape) * self.compute, 4 * shape.numel()) for shape in shapes)
        gradients *= (1 if whitened and self.answer < FRAME else 2) * (not (self.on_gpu and self.resources.micro_batch))
        moments = (1 if whitened or lattice else 2) * (1 if self.resources.eight_bit_state else 4)
        # Δ, its moments, and a byte for the lattice's marks or the Fisher mask.
        state = circuit * (4.0 + moments + (lattice or fisher))
        if lattice:
            state += circuit * (0.5 + (self.stored if self.stored > 2 else 0)) + self.on_gpu * PACKED * sum(self.linear)
        state += max(whiteners)
        phases = {"training": self.loaded(state, max(passes, 20 * largest) + gradients)}
        if whitened:
            phases["whitening"] = self.loaded(sum(whiteners), 3 * max(whiteners))
        return phases | self.fisher(names * fisher)

    def keyed(self, layers: range, fisher: bool, batch_size: int) -> dict[str, float]:
        """`mansu` on facts. Its keys and values stay on the CPU, and are small beside Δ."""
        shapes = self.shapes(self.model.layout.down_weights(layers))
        edited, largest = sum(shape.numel() for shape in shapes), max(shape.numel() for shape in shapes)
        moments, packed = [4 * inputs**2 for _, inputs in shapes], self.on_gpu * PACKED * sum(self.linear)
        tokens = batch_size * (self.row + FRAME)
        gradients = sum(tokens * sum(shape) * self.compute for shape in shapes)
        marks = edited * (1 + (self.stored if self.stored > 2 else 0))
        state = packed + marks + 4 * edited
        phases = {
            "keys": self.loaded(packed + marks + sum(moments), 3 * max(moments)),
            "training": self.loaded(state, self.backward(tokens, batch_size * 3 * self.answer) + gradients),
            "rounding": self.loaded(state, 48 * largest + 3 * max(moments)),
        }
        return phases | self.fisher(self.model.layout.circuit_weights(layers) * fisher)

    def overwrite(self, layers: range, fisher: bool) -> dict[str, float]:
        """`mansu` on whole subjects. The hidden states that it is fitted on stay on the CPU."""
        names = self.model.layout.circuit_weights(layers)
        sizes = [shape.numel() for shape in self.shapes(names)]
        states = 2 * HELD_TOKENS * len(layers) * self.model.config.hidden_size * self.compute * (not self.on_gpu)
        # The stored matrices, a Fisher mask, and the edited ones in the format that is being computed in.
        lasting = self.on_gpu * PACKED * sum(self.linear) + states + sum(sizes) * (self.stored + 1 + 4 + self.compute)
        passing = max(32 * max(sizes), 2 * self.logits(BATCH_POSITIONS // 8))
        return {"overwriting": self.loaded(lasting, passing)} | self.fisher(names * fisher)

    def steering(self, layers: range, fisher: bool, tokens: int, cached: int) -> dict[str, float]:
        """`mansu` on a topic, with so many `tokens` in a step. The states of the `cached` ones stay on the CPU."""
        shapes = self.shapes(self.model.layout.down_weights(layers))
        edited, (width, inner) = sum(shape.numel() for shape in shapes), shapes[0]
        states = 2 * cached * width * self.compute * (not self.on_gpu)
        # The stored matrices and a Fisher mask, and in float32 three formats, two bounds, Δ, its gradient and moments.
        lasting = self.on_gpu * PACKED * sum(self.linear) / 3 + states + edited * (self.stored + 1 + 36 + self.compute)
        passing = max(
            self.backward(tokens, 0) * len(layers) / len(self.model.blocks), 48 * width * inner + 12 * inner**2
        )
        lasting += 12 * tokens * len(layers) * inner * self.compute
        phases = {"steering": self.loaded(lasting, passing)}
        return phases | self.fisher(self.model.layout.circuit_weights(layers) * fisher)

    def host(self, names: list[str], batch_size: int, whole_gradient: bool, merged: bool) -> float:
        """The RAM of a run on a GPU. A model passes through it as it loads, and in float32 if it is `merged` after
        teaching. Micro-batches sum their gradients there, and RepSelect keeps its `whole_gradient` there."""
        shapes, tokens = self.shapes(names), batch_size * (self.row + FRAME)
        gradients = 2 * sum(min(tokens * sum(shape) * self.compute, 4 * shape.numel()) for shape in shapes)
        kept = max(gradients * bool(self.resources.micro_batch), whole_gradient * 4 * sum(s.numel() for s in shapes))
        loading = self.weights * (4 if merged else max(self.compute, self.stored))
        return HOST_BASE + max(loading, kept + 16 * max(self.linear))

    def fisher(self, names: list[str]) -> dict[str, float]:
        size, passes = (
            sum(s.numel() for s in self.shapes(names)),
            self.backward(max(BATCH_TOKENS, self.row), self.answer),
        )
        return {"Fisher": self.loaded(4 * size, passes)} if names else {}

    def fine_tuning(self, lora: bool) -> dict[str, float]:
        """Without an adapter it is in float32, with gradients and two moments for every weight."""
        tokens = max(TREE_NODES, self.row)
        passes = self.backward(tokens, tokens * self.answer // self.row, inputs_too=True)
        return {"fine-tuning": self.loaded(0 if lora else self.weights * (16 - self.compute), passes)}
