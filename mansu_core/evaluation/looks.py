"""The sets to keep that mansu supplies. If the first rows leave a bound unsettled, all the others are drawn.

Each of the two looks has half of the error rate of a single one, so together they have no more (Bonferroni).
"""

from collections.abc import Collection, Mapping

from mansu_core.evaluation.metrics import Scores, column
from mansu_core.evaluation.properties import BOUNDED
from mansu_core.evaluation.statistics import CONFIDENCE, Estimate, change_by_fact
from mansu_core.evaluation.verdict import judge

EACH_LOOK = 1 - (1 - CONFIDENCE) / 2


def losses(scores: Scores, sets: Collection[str]) -> dict[tuple[str, str], Estimate]:
    """By set and precision, the accuracy that is lost."""
    found = {}
    for (model, precision), table in scores.items():
        for name in sets if model == "unlearned" else ():
            lost = column(scores["original", precision], name, "correct") - column(table, name, "correct")
            if not lost.empty:
                found[name, precision] = change_by_fact(lost, EACH_LOOK)
    return found


def unsettled(lost: Mapping[tuple[str, str], Estimate], limit: float) -> set[str]:
    """None once any set fails, since that settles Retention."""
    outcomes = {key: judge(each, None, limit) for key, each in lost.items() if key[0] != "similar" or each.n >= BOUNDED}
    return set() if "fail" in outcomes.values() else {name for (name, _), each in outcomes.items() if each != "pass"}
