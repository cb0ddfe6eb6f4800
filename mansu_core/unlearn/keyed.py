"""`mansu`'s optimiser for facts. A matrix's update is a sum of value × keyᵀ over the subjects' names, and only the
values are learned.

Shapes: K keys, S subjects, D model width.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from mansu_core.lazy import Lazy
from mansu_core.models.model import Model
from mansu_core.models.overlay import Remake
from mansu_core.quantization.edits import Change
from mansu_core.quantization.floors import Lattice
from mansu_core.unlearn.keys import Sample, find_keys
from mansu_core.unlearn.optimisers import THROUGH_FORMATS

MOMENTUM, SECOND_MOMENT = 0.6, 0.9
#: A subject's steps grow by the first factor while its gradient agrees with its momentum, and otherwise shrink by the
#: second, between 1 and the third. So a fact that was drilled into the model does not run out of steps.
GROW, SHRINK, LARGEST_GAIN = 1.2, 0.6, 6.0
#: A key learns at this power of its selectivity, so that the edit is made where it touches least else.
SELECTIVITY = 0.7
#: With at least so many subjects in a step, what their updates share is taken out. A shared direction would be easy
#: to undo, and would add up on every other name that the keys respond to.
CENTRED = 8


class KeyedAdam:
    """The gradient is multiplied by the covariance of names, so a subject moves in the directions in which real names
    differ. The plain gradient finds directions that mislead today's weights only, and a little fine-tuning undoes
    those.

    Each subject has one step size over all matrices, which is `rate` standard deviations between names, so a
    well-known fact is forgotten as soon as any other. Only the
    subjects that are `drawn` for a step move in it. Δ stays dense until a candidate is rounded onto the `lattices`,
    which
    hold their own frozen weights.
    """

    def __init__(
        self,
        model: Model,
        names: Sequence[str],
        sample: Sample,
        drawn: Callable[[], Sequence[str]],
        rate: float,
        frozen: Mapping[str, Tensor],
        lattices: Mapping[str, Lattice],
    ) -> None:
        self.keys, self.inverses = find_keys(model, names, sample)
        self.drawn, self.rate, self.frozen, self.lattices = drawn, rate, frozen, lattices
        self.places = {subject: n for n, subject in enumerate(sample.subjects)}
        self.owner_K = torch.tensor([n for n, forms in enumerate(sample.subjects.values()) for _ in forms])
        self.main_K = torch.tensor([n == 0 for forms in sample.subjects.values() for n in range(len(forms))])
        self.usual = torch.stack([each.selectivity_K[self.main_K] for each in self.keys.values()]).mean()
        self.precisions: tuple[str, ...] = THROUGH_FORMATS if lattices else ("bf16",)
        self.whiteners: Mapping[str, Tensor] = Lazy(
            names, lambda n: self.keys[n].keys_KI[self._live()].T.to(model.device)
        )
        self.deltas = {name: torch.zeros(model.matrix(name).shape, device=model.device) for name in names}
        self.momenta = {name: torch.zeros(len(self.owner_K), len(delta)) for name, delta in self.deltas.items()}
        self.squares_S, self.counts_S = torch.zeros(2, len(self.places)).unbind()
        self.gains_S = torch.ones(len(self.places))
        self.waiting: dict[str, Tensor] = {}

    def _live(self) -> Tensor:
        """The keys of this step's subjects."""
        return torch.isin(self.owner_K, torch.tensor([self.places[each] for each in self.drawn()])).nonzero()[:, 0]

    def remakes(self, precision: str) -> dict[str, Remake]:
        return {name: partial(torch.add, delta) for name, delta in self.deltas.items()}

    def combine(self, forget: Tensor, retain: Tensor) -> Tensor:
        return forget.add_(retain)

    def step(self, name: str, gradient: Tensor, number: int, progress: float) -> None:
        """The gradient has a column for each live key. The step is taken once all matrices have one."""
        self.waiting[name] = gradient.T.cpu()
        if len(self.waiting) < len(self.keys):
            return
        live, (squares_S, agreement_S) = self._live(), torch.zeros(2, len(self.places))
        owner_K, main_K = self.owner_K[live], self.main_K[live]
        for each, keys in self.keys.items():
            gradient_KD = _centred(self.waiting.pop(each), main_K)
            turned_KD = gradient_KD @ keys.covariance_DD * (keys.selectivity_K[live, None] / self.usual) ** SELECTIVITY
            squares_S.index_add_(0, owner_K, (gradient_KD * turned_KD).mean(1))
            agreement_S.index_add_(0, owner_K, (gradient_KD * self.momenta[each][live]).mean(1))
            self.momenta[each][live] = self.momenta[each][live].lerp(turned_KD, 1 - MOMENTUM)
        drawn = owner_K[main_K]
        self.counts_S[drawn] += 1
        self.squares_S[drawn] = self.squares_S[drawn].lerp(squares_S[drawn], 1 - SECOND_MOMENT)
        self.gains_S[drawn] = (self.gains_S[drawn] * torch.where(agreement_S[drawn] > 0, GROW, SHRINK)).clamp(
            1, LARGEST_GAIN
        )
        size_K = (self.squares_S[owner_K] / (1 - SECOND_MOMENT ** self.counts_S[owner_K])).sqrt() + 1e-12
        scale_K = (
            self.rate
            * self.gains_S[owner_K]
            * min(1.0, 2 * (1 - progress))
            / (1 - MOMENTUM ** self.counts_S[owner_K])
            / size_K
        )
        for each, delta in self.deltas.items():
            values_KD = _centred(self.momenta[each][live] * scale_K[:, None], main_K)
            delta.addmm_(values_KD.T.to(delta.device), self.whiteners[each].T, alpha=-1)
            if each in self.frozen:
                delta.masked_fill_(self.frozen[each], 0)

    def candidate(self) -> Mapping[str, Change]:
        def change(name: str) -> Change:
            if self.lattices:
                return self.lattices[name].nearest(self.deltas[name], self.inverses[name]).to("cpu")
            return Change(self.deltas[name].to("cpu", torch.bfloat16))

        return Lazy(self.deltas, change)

    def state(self) -> dict[str, Tensor]:
        momenta = {f"{name}-momentum": momentum for name, momentum in self.momenta.items()}
        return self.deltas | momenta | {"squares": self.squares_S, "counts": self.counts_S, "gains": self.gains_S}


def _centred(values_KD: Tensor, main_K: Tensor) -> Tensor:
    return values_KD - main_K[:, None] * values_KD[main_K].mean(0) if main_K.sum() >= CENTRED else values_KD
