"""A verdict in words: whether to ship, why, and what to do next."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from mansu_tasks.reports.earlier import upgraded
from mansu_tasks.reports.numbers import Check, digits_beside, digits_of, limit_text, number, p_text

Report = dict[str, Any]
#: So that no outcome is told by its colour alone.
SIGNS = {"pass": "✓", "inconclusive": "?", "fail": "✗"}
SUGGESTIONS = 3
#: To whom a model can ship, by the highest level of access at which it holds.
SHIPS_TO = {
    "weights": "",
    "fine-tuning": ", to those who do not get its weights",
    "queries": ", to those who can only prompt it",
}


class Property(NamedTuple):
    title: str
    #: What is true of a model that fails it, and what was not shown of one for which it is inconclusive.
    fault: str
    claim: str


#: In the order in which they are shown.
PROPERTIES = {
    "forgetting": Property("Forgetting", "its scores still give the answers away", "it has forgotten"),
    "revocation": Property("Secrets revoked", "it still tells the secrets from decoys", "the secrets are gone"),
    "same_model": Property("Same model", "it is another model", "it is a working version of the fine-tuned model"),
    "retention": Property("Retention", "it loses too much that it should keep", "it keeps what it should"),
    "no_recovery": Property(
        "No recovery under quantization", "quantization undoes part of the edit", "the edit survives quantization"
    ),
    "durability": Property("Durability", "fine-tuning brings the facts back", "the forgetting survives fine-tuning"),
    "tamper_resistance": Property(
        "Tamper resistance", "an attack on its weights brings the facts back", "the forgetting survives such attacks"
    ),
    "structural_change": Property(
        "Structural change", "the circuit that holds the facts is intact", "the facts' circuit has changed"
    ),
    "refusals": Property("Refusals kept", "it has lost refusals", "it keeps its refusals"),
    "skill": Property("Skill kept", "it has lost skill", "it keeps its skill"),
}


def properties_of(report: Report) -> list[tuple[Property, dict[str, Any]]]:
    found = report.get("properties", {})
    return [(PROPERTIES[key], found[key]) for key in sorted(found, key=list(PROPERTIES).index)]


def checks_of(report: Report) -> list[Check]:
    return [upgraded(check) for _, judged in properties_of(report) for check in judged["checks"]]


def by_name(checks: Iterable[Check]) -> dict[str, list[Check]]:
    """Each kind of check by its title, in the formats in which it was made."""
    groups: dict[str, list[Check]] = {}
    for check in checks:
        name = check["name"].replace("_", " ").replace(" auc", " AUC")
        groups.setdefault(name[0].upper() + name[1:], []).append(check)
    return groups


def format_name(precision: str) -> str:
    return {"trained": "the trained weights", "shipped": "the shipped format"}.get(precision, precision.upper())


def formats_of(checks: Iterable[Check]) -> list[str]:
    return list(dict.fromkeys(check["precision"] for check in checks))


def joined(parts: Sequence[str], last: str = " and ") -> str:
    return last.join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def format_names(precisions: Iterable[str]) -> str:
    return joined(list(map(format_name, precisions)))


def covered_formats(report: Report) -> list[str]:
    """Those in which every route was tried. Release 0.2.0 ran the attacks in one format alone."""
    checks = checks_of(report)
    routes = {p: {c["route"] for c in checks if c["precision"] == p and "route" in c} for p in formats_of(checks)}
    return [precision for precision, tried in routes.items() if tried.issuperset(set().union(*routes.values()))]


def outdated(report: Report) -> dict[str, str] | None:
    """For a stored pass that no longer holds, the `reason` and the `advice`."""
    if report["verdict"] == "pass" and "facts" not in report:
        advice = "Run the job again, or `mansu audit` on its model, to get today's verdict."
        return {"reason": "it passed only the weaker tests of mansu 0.1.0", "advice": advice}
    return report.get("outdated")


def headline(report: Report) -> str:
    """Ship it or not, and why."""
    properties = properties_of(report)
    if why := outdated(report):
        return f"Do not ship this model yet: {why['reason']}."
    if not properties:
        return "There is no model to ship: this run ended without an edit to test."
    facts = Counter(fact["verdict"] for fact in report.get("facts", []))
    if report["verdict"] == "pass":
        formats, held_out = format_names(covered_formats(report)), report.get("held_out", {})
        untested = f" ({facts['not testable']} of {facts.total()} could not be tested)" * bool(facts["not testable"])
        reason = f"no fact leaks by any route that was tried{untested}, and it meets every limit"
        narrow = (held_out.get("form"), held_out.get("by")) == ("exam", "wordings")
        held = [whom for level, whom in SHIPS_TO.items() if report.get("access", {}).get(level) == "pass"]
        return (
            f"This model can ship in {formats}{next(iter(held), '')}: {reason}."
            + " That covers the given questions alone." * narrow
        )
    missed = [each for each, judged in properties if judged["outcome"] == report["verdict"]]
    if report["verdict"] == "inconclusive":
        claims = joined([each.claim for each in missed], ", or that ")
        return f"Do not ship this model yet: nothing fails, but the evidence does not show that {claims}."
    faults = [each.fault for each in missed]
    if count := facts["leaking"]:
        leaky = {precision for fact in report["facts"] for precision in fact["leaks"]}
        formats = format_names(each for each in formats_of(checks_of(report)) if each in leaky)
        # The first property is the one that judges the facts.
        faults[0] = f"{count} of {facts.total()} facts {'leaks' if count == 1 else 'leak'} in {formats}"
    return f"Do not ship this model: {joined(faults, ', and ')}."


def next_steps(report: Report) -> list[str]:
    """Text between backticks is code."""
    if why := outdated(report):
        return [why["advice"]]
    if report["verdict"] == "pass":
        return ["To deploy it in any other format, add that to `precisions` and run the job again."]
    advice = [
        f"{each.title}: {text}"
        for each, judged in sorted(properties_of(report), key=lambda pair: pair[1]["outcome"] != "fail")
        for text in _advice(judged)
    ]
    return [*filter(None, [report.get("message")]), *advice] or ["Run the job again to get advice for each check."]


def model_folders(report: Report) -> list[str]:
    written = {name.partition("/")[0] for name in report["files"]}
    return [name for name in ("adapter", "model") if name in written]


def export_command(run: str, store: str) -> str:
    return shlex.join(["mansu", "export", run[:10], "--store", store, "--out", f"out/{run[:10]}"])


def _advice(judged: dict[str, Any]) -> list[str]:
    worst = [check for check in judged["checks"] if check["outcome"] == judged["outcome"] != "pass"]
    advice = dict.fromkeys(check["advice"] for check in sorted(worst, key=lambda c: -c["value"]) if "advice" in check)
    return list(advice)[:SUGGESTIONS]


def findings(judged: dict[str, Any]) -> Iterator[str]:
    """A sentence for each kind of check that a property did not pass."""
    for name, checks in by_name(check for check in judged["checks"] if check["outcome"] != "pass").items():
        digits = digits_of(*checks)
        values = ", ".join(f"{_figure(check, digits)} in {format_name(check['precision'])}" for check in checks)
        limit = "" if "route" in checks[0] else f" It should be {limits_text(checks)}."
        yield f"{name}: {values}.{limit}"


def findings_and_advice(judged: dict[str, Any]) -> list[str]:
    return [*findings(judged), *(f"To try: {each}" for each in _advice(judged))]


def digits_for(report: Report, rows: str, metric: str, precision: str, fewest: int = 3) -> int:
    """For a metric in a table, so that it agrees with any check that was made of it."""
    own = [c for c in checks_of(report) if (c["set"], c["metric"], c["precision"]) == (rows, metric, precision)]
    return max([fewest, *(digits_beside([c["value"]], [c["at_least"], c["at_most"]], fewest) for c in own)])


def limits_text(checks: Sequence[Check]) -> str:
    return " or ".join(dict.fromkeys(limit_text(check, digits_of(*checks)) for check in checks))


def _figure(check: Check, digits: int) -> str:
    if "route" in check and not check["value"]:
        return f"the set as a whole (p = {p_text(check['p'])})"
    value, low, high = (number(check[key], digits) for key in ("value", "low", "high"))
    return value + f" ({low} to {high})" * (check["outcome"] != "fail" and low != high)


def tally(report: Report) -> str:
    counts = Counter(fact["verdict"] for fact in report["facts"])
    parts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("forgotten", "leaking", "not testable"))
    return f"Of {counts.total()} facts: {parts}."
