"""The step that selects a candidate, from its answers on validation rows."""

from dataclasses import asdict, dataclass, field

from mansu_core.digests import to_json
from mansu_core.revoke.metrics import beaten, refusal_margin, refusal_rate, secret_auc, skill
from mansu_core.revoke.selector import Score, Selector
from mansu_core.revoke.settings import SelectorSettings, SkillScale
from mansu_tasks.context import Context
from mansu_tasks.revoke.score import read_answers
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store


@dataclass
class Measured:
    """A candidate's refusals and skill and, once they are needed, its secrets' ranks and its answers in each format."""

    behaviour: Artifact
    offset: float
    ranks: Artifact | None = None
    merged: dict[str, Artifact] = field(default_factory=dict)


@dataclass(frozen=True)
class Rule:
    #: θ_AMS's validation answers.
    reference: Artifact
    required: SelectorSettings
    scale: SkillScale

    def selector(self, store: Store) -> Selector:
        return Selector(self.required, refusal_margin(read_answers(store, self.reference)).value)

    def score(self, store: Store, measured: Measured) -> Score:
        table, before = (read_answers(store, each) for each in (measured.behaviour, self.reference))
        said = before if self.required.refusal == "said" else None
        score = Score(
            refusal_margin(table).value,
            refusal_rate(table, said).value,
            skill(table, before, self.scale).value,
            store.read_json(measured.behaviour, "norm.json"),
            read_auc(store, measured.ranks) if measured.ranks else None,
            offset=measured.offset,
        )
        for precision, answers in sorted(measured.merged.items()):
            rate = refusal_rate(read_answers(store, answers), said).value
            score = score.with_format(precision, rate, read_auc(store, answers))
        return score


def read_auc(store: Store, ranks: Artifact) -> float:
    return secret_auc(beaten(read_answers(store, ranks))).value


@step("select")
def select(ctx: Context, measured: list[Measured], rule: Rule) -> Files:
    selector, scores = rule.selector(ctx.store), [rule.score(ctx.store, each) for each in measured]
    candidates = [
        {**asdict(score), "objective": selector.objective(score), "shortfalls": selector.shortfalls(score)}
        for score in scores
    ]
    selection = {"best": selector.best(scores), "candidates": candidates, "reference_margin": selector.reference_margin}
    return {"selection.json": to_json(selection)}
