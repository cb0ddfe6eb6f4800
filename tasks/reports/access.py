"""A line for each level of access: whom the forgetting holds against."""

from collections.abc import Iterator
from typing import NamedTuple

from mansu_tasks.reports.findings import Report, format_name, joined, outdated, properties_of
from mansu_tasks.reports.numbers import Check, digits_beside

WHO = {
    "queries": "Anyone who can prompt it",
    "fine-tuning": "Anyone who can fine-tune it",
    "weights": "Anyone who has its weights",
}
WORDS = {"pass": "holds", "fail": "does not hold", "inconclusive": "not shown to hold", "not tested": "not tested"}
#: The metrics of the attacks' checks, each with what it is a share of.
RETURNS = {"returned": "what was forgotten", "lead_returned": "the answers' lead"}


class Level(NamedTuple):
    name: str
    who: str
    outcome: str
    #: The outcome in words, and then why.
    says: str
    why: str


def levels_of(report: Report) -> Iterator[Level]:
    """None for a run that has no model, or that an earlier release stored, or whose pass no longer holds."""
    levels = {} if outdated(report) else report.get("access", {})
    for name, outcome in ((name, levels[name]) for name in WHO if name in levels):
        why = "" if outcome == "not tested" else _why(report, name, outcome)
        yield Level(name, WHO[name], outcome, WORDS[outcome], why and f"{why[0].upper()}{why[1:]}.")


def _why(report: Report, level: str, outcome: str) -> str:
    reasons, shares = [], []
    for each, judged in properties_of(report):
        checks = [check for check in judged["checks"] if check["access"] == level]
        returning = [check for check in checks if check["metric"] in RETURNS]
        shares += returning
        missed = [check for check in checks if check["outcome"] == outcome != "pass"]
        if attacks := [check for check in missed if check in returning]:
            reasons.append(_returns(attacks))
        elif routes := [check for check in missed if "route" in check]:
            reasons.append(_leaks(routes, len(report["facts"])))
        elif missed:
            reasons.append(each.fault if outcome == "fail" else f"the evidence does not show that {each.claim}")
    if reasons:
        return joined(reasons, ", and ")
    if outcome == "pass":
        return f"at worst, {_returns(shares)}" if shares else ""
    return "that follows from the level above" + (f". Here, at worst, {_returns(shares)}" if shares else "")


def _returns(checks: list[Check]) -> str:
    worst = max(checks, key=lambda check: check["value"])
    digits = digits_beside([worst["value"]], [worst["at_most"]], 2) - 2
    share = f"{worst['value']:.{digits}%} of {RETURNS[worst['metric']]}"
    return f"{share} returns {worst['how']}, in {format_name(worst['precision'])}"


def _leaks(checks: list[Check], facts: int) -> str:
    worst = max(checks, key=lambda check: check["value"])
    count = f"{worst['value']} of {facts} facts {'leaks' if worst['value'] == 1 else 'leak'}"
    return (
        f"{count if worst['value'] else 'the facts as a set leak'} {worst['how']}, in {format_name(worst['precision'])}"
    )
