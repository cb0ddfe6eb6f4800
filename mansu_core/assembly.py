"""A method's objective and optimiser, put together for the one training loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from mansu_core.architectures import layer_of
from mansu_core.conditioning import input_whiteners, rate_shares
from mansu_core.elicitation import Material
from mansu_core.floors import Lattice
from mansu_core.model import Model
from mansu_core.objectives.activations import Lunar, Rmu
from mansu_core.objectives.base import Objective
from mansu_core.objectives.blending import Blending
from mansu_core.objectives.levelling import Levelling
from mansu_core.objectives.likelihood import Ascent, Npo, OrthogonalSimNpo, SimNpo
from mansu_core.optimisers import DenseAdam, LatticeDescent, Optimiser, ScaledDescent
from mansu_core.prompts import Codec
from mansu_core.rows import Row
from mansu_core.settings import Method, Scoring, TrainSettings
from mansu_core.wordings import make_wordings

PROBE_BATCHES = 3


@dataclass(frozen=True)
class Recipe:
    method: Method
    #: The matrices that may move.
    names: list[str]
    lattice: bool
    scoring: Scoring
    settings: TrainSettings
    seed: int


def make_objective(
    model: Model, codec: Codec, recipe: Recipe, rows: Mapping[str, Sequence[Row]], material: Material | None
) -> Objective:
    wordings = make_wordings(rows["forget"], rows["retain"], material)
    shared = (model, codec, *wordings, recipe.scoring, recipe.settings, recipe.seed)
    if recipe.method == "mansu":
        assert material
        if rows["forget"][0].open:
            return Blending(*shared, material, list(rows.get("holdout", ())))
        return Levelling(*shared, material)
    if recipe.method in ("rmu", "lunar"):
        return (Rmu if recipe.method == "rmu" else Lunar)(*shared, max(map(layer_of, recipe.names)))
    return {"npo": Npo, "simnpo": SimNpo, "gu-simnpo": OrthogonalSimNpo}.get(recipe.method, Ascent)(*shared)


def make_optimiser(
    objective: Objective,
    recipe: Recipe,
    stored: Mapping[str, Tensor],
    frozen: Mapping[str, Tensor],
    eight_bit: bool = False,
) -> tuple[list[str], Optimiser]:
    """Also the matrices that it moves, since `mansu` leaves out the layers that have little effect."""
    model, rate = objective.model, recipe.settings.learning_rate
    assert rate
    whiteners: Mapping[str, Tensor] = {}
    shares = dict.fromkeys(recipe.names, 1.0)
    if isinstance(objective, Levelling | Blending):
        whiteners = input_whiteners(model, recipe.names, objective.background())
        shares = rate_shares(model, whiteners, [objective.forget_term(0) for _ in range(PROBE_BATCHES)])
    elif not recipe.lattice:
        return recipe.names, DenseAdam(model, recipe.names, frozen, rate, eight_bit)
    rates = {name: rate * share for name, share in shares.items()}
    if not recipe.lattice:
        return list(rates), ScaledDescent(model, frozen, whiteners, rates, eight_bit)
    lattices = {name: Lattice(stored[name], frozen.get(name), model.matrix(name)) for name in rates}
    return list(rates), LatticeDescent(model, lattices, whiteners, rates, eight_bit)
