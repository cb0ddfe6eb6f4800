"""RepSelect's objective. Its gradient is found once, and every step follows it further."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from mansu_core.data.prompts import Span
from mansu_core.models.batching import Packed, run_tree
from mansu_core.models.gradients import Gradient
from mansu_core.models.model import Model
from mansu_core.models.scoring import target_log_probs
from mansu_core.unlearn.objectives.base import Objective, Setup, Term

#: The most principal components that are collapsed. A gradient of low rank has half of its own collapsed.
COMPONENTS = 512
#: The adapter that first draws the answers out.
LORA_RANK, LORA_RATE = 8, 0.01
#: The paraphrases of each row, with `train.augment`.
PARAPHRASES = 5


def collapsed(gradient_OI: Tensor) -> Tensor:
    """Each top component is divided by its singular value over the last one's, on the input and on the output side."""
    left_OR, values_R, right_RI = torch.linalg.svd(gradient_OI, full_matrices=False)
    count = min(COMPONENTS, max(1, int((values_R > 1e-4 * values_R[0]).sum()) // 2))
    return left_OR * (values_R / (values_R / values_R[count - 1].clamp(min=1e-30)).clamp(min=1) ** 2) @ right_RI


@dataclass(frozen=True)
class FixedTerm(Term):
    gradients: dict[str, Tensor] = field(default_factory=dict)

    def backward(self, model: Model, names: Sequence[str]) -> tuple[float, dict[str, Gradient]]:
        found = {name: Gradient(model.matrix(name), torch.device("cpu"), self.gradients[name]) for name in names}
        with torch.no_grad():
            return float(self.loss(run_tree(model, self.spans))), found


class CollapsedGradient(Objective):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        model, names = self.model, self.plan.names
        passes = PARAPHRASES if self.settings.augment else 1
        batches = [self.batch(self.forget_rows) for _ in range(-(-passes * len(self.forget) // self.batch_size))]
        totals = {name: torch.zeros(model.matrix(name).shape) for name in names}
        with ExitStack() as stack:
            self._elicit(stack, batches)
            for spans in batches:
                for name, gradient in Term("forget", spans, self._likelihood).backward(model, names)[1].items():
                    totals[name] += gradient.dense().cpu()
        self.gradients = {name: collapsed(totals.pop(name).to(model.device)).cpu() for name in names}

    def _likelihood(self, packed: Packed) -> Tensor:
        return target_log_probs(self.model, packed).mean()

    def _elicit(self, stack: ExitStack, batches: Sequence[list[Span]]) -> None:
        """Fits a LoRA adapter to the forget rows, for one epoch. It stays on until `stack` closes."""
        model, generator, factors = self.model, torch.Generator().manual_seed(self.plan.seed), []

        def adapted(down: Tensor, up: Tensor, _module: object, inputs: tuple[Tensor, ...], y: Tensor) -> Tensor:
            return y + (inputs[0].float() @ down @ up).to(y.dtype)

        for name in self.plan.names:
            outputs, inputs = model.matrix(name).shape
            down = (2 * torch.rand(inputs, LORA_RANK, generator=generator) - 1) / inputs**0.5
            factors += [each.to(model.device).requires_grad_() for each in (down, torch.zeros(LORA_RANK, outputs))]
            stack.callback(model.module(name).register_forward_hook(partial(adapted, factors[-2], factors[-1])).remove)
        descent = torch.optim.SGD(factors, LORA_RATE)
        for spans in batches:
            (-self._likelihood(run_tree(model, spans))).backward()
            descent.step()
            descent.zero_grad()
        for each in factors:
            each.requires_grad_(False)

    def terms(self, progress: float) -> list[Term]:
        return [FixedTerm("forget", self.batch(self.forget_rows), self._likelihood, gradients=self.gradients)]
