"""The first half of the `revoke` flow: θ_A, θ_AM, θ_AMS and the endpoints, trained here or the user's own."""

from dataclasses import dataclass

from mansu.jobs.revoke.preparation import RevokePlan
from mansu_core.errors import InputError
from mansu_core.finetune.tunable import share_of_start
from mansu_core.revoke.settings import STAGES
from mansu_tasks.finetune import Point, Weights, check_same_tensors, run_trace
from mansu_tasks.revoke.train import import_weights, measure_distances

#: The checkpoint whose random factors each one inherits.
PARENTS = {"memory": "skill", "safety": "memory", "replay": "memory", "negative": "skill", "positive": "skill"}
LEAST_SHARE = 0.25


@dataclass(frozen=True)
class Stages:
    plan: RevokePlan

    def train(self, label: str, stage: str, start: Point | None) -> Weights:
        p = self.plan
        return Weights(run_trace.run(label, p.ctx, p.adapter, start, p.examples[stage], p.traces[stage]))

    def distances(self, label: str, origin: Point, **others: Point) -> dict[str, float]:
        measured = measure_distances.run(label, self.plan.ctx, origin, others)
        return dict(self.plan.ctx.store.read_json(measured, "distances.json"))

    def history(self) -> dict[str, Weights]:
        """By role: skill, memory, safety, and whichever others the user gave."""
        weights: dict[str, Weights] = {}
        if self.plan.sources:
            for role, source in self.plan.sources.weights.items():
                weights[role] = Weights(import_weights.run(f"import-{role}", self.plan.ctx, self.plan.adapter, source))
            check_same_tensors(self.plan.ctx.store, weights)
            if self.plan.adapter:
                self.check_descent(weights)
        else:
            start = None
            for stage in STAGES:
                weights[stage] = self.train(f"train-{stage}", stage, start)
                start = Point(weights[stage])
        if weights["skill"].digest == weights["memory"].digest:
            raise InputError(
                "θ_A equals θ_AM: the skill and memory checkpoints are the same, so there is nothing to revoke."
            )
        if weights["memory"].digest == weights["safety"].digest:
            raise InputError("θ_AM equals θ_AMS: there is no safety training to keep. Use the skill checkpoint.")
        return weights

    def check_descent(self, weights: dict[str, Weights]) -> None:
        """Factors from two draws have no common basis, so their difference means nothing."""
        store = self.plan.ctx.store
        for role, parent in PARENTS.items():
            share = share_of_start(weights[parent].read(store), weights[role].read(store)) if role in weights else None
            if share is not None and share < LEAST_SHARE:
                raise InputError(
                    f"The {parent} and {role} adapters were initialised apart, so the difference of their factors "
                    "means nothing. Start each training from the adapter before it, with "
                    "`PeftModel.from_pretrained(..., is_trainable=True)`, or give the merged checkpoints."
                )

    def replay(self, weights: dict[str, Weights]) -> dict[str, float] | None:
        """‖T(θ_AM) − θ_AMS‖ as a share of what safety training moved, for checkpoints that we did not train."""
        own = self.plan.config.checkpoints
        if not (own.trace or own.replay):
            return None
        replayed = weights.get("replay") or self.train("replay", "safety", Point(weights["memory"]))
        ends = {"replay": Point(replayed), "memory": Point(weights["memory"])}
        apart = self.distances("replay-distance", Point(weights["safety"]), **ends)
        if (share := apart["replay"] / apart["memory"]) > own.tolerance:
            advice = (
                "Fix your script's seeds and batch order."
                if own.own_trainer
                else "Check the trace, or set `checkpoints.own_trainer` if your own script did the training."
            )
            raise InputError(
                f"The safety trace does not match: its replay from θ_AM ends {apart['replay']:.3g} from θ_AMS, "
                f"which is {share:.1%} of what safety training moved, and `checkpoints.tolerance` is "
                f"{own.tolerance:.1%}. {advice}"
            )
        return {"distance": apart["replay"], "relative": share, "tolerance": own.tolerance}

    def starts(self, weights: dict[str, Weights], direction: Weights) -> dict[str, Point]:
        """θ_A ∓ εΔ_M. With ε = 1 the positive one is θ_AM, whose endpoint we have."""
        epsilon = self.plan.config.epsilon
        signs = {"negative": -1} if epsilon == 1 else {"negative": -1, "positive": 1}
        return {role: Point(weights["skill"]).moved(sign * epsilon, direction) for role, sign in signs.items()}

    def endpoint(self, role: str, start: Point, weights: dict[str, Weights], direction: Weights) -> Weights:
        if role not in weights:
            return self.train(f"{role}-endpoint", "safety", start)
        # A script that ignored the start it was given would have begun at a stage's own checkpoint.
        opposite = Point(weights["skill"]).moved(-start.moves[0][0], direction)
        apart = self.distances(f"{role}-distance", Point(weights[role]), start=start, opposite=opposite)
        if apart["start"] < 1e-4 * apart["opposite"]:
            raise InputError(
                f"`checkpoints.{role}` is the starting checkpoint itself. Run your safety training on it first."
            )
        if apart["start"] >= apart["opposite"]:
            raise InputError(
                f"`checkpoints.{role}` was not trained from start/{role}: it lies {apart['start']:.3g} from there, "
                f"and {apart['opposite']:.3g} from the opposite start."
            )
        return weights[role]
