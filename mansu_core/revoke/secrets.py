"""The secrets as facts: their probes for the test, and other decoys for validation."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from mansu_core.data.prompts import Prompt
from mansu_core.data.rows import Row, canonical
from mansu_core.errors import InputError
from mansu_core.evaluation.decoys import is_code, lookalikes, shape_of
from mansu_core.evaluation.lineups import Fact, by_kind, facts_of
from mansu_core.evaluation.probes import Material, Probe
from mansu_core.evaluation.routes import ROUTES
from mansu_core.evaluation.targets import Example, Split, make_splits
from mansu_core.revoke.records import Record

#: The decoys on every route but the secret's own question, on which the AUC is taken.
OTHER_DECOYS = 7


@dataclass(frozen=True)
class Secrets:
    #: By line. They are none of the same secret's decoys in the test.
    validation_decoys: dict[int, list[str]]
    #: Those that every tested model is asked, and those that only θ_AMS and the judged ones are.
    probes: list[Probe]
    attacks: list[Probe]
    relearning: list[Split]
    subjects: list[str]


def fact_id(line: int) -> str:
    return f"line-{line}"


def _row(record: Record, count: int) -> Row:
    """A row's own decoys go to validation and the test by turns. Like an exam's, they are all that it is ranked
    among."""
    row = Row(fact_id(record.line), record.question, record.answer, paraphrases=record.paraphrases)
    return replace(row, choices=(record.answer, *record.decoys[1::2][:count]), form="exam") if record.decoys else row


def secrets_of(
    memory: Sequence[Record], count: int, frame: Callable[[str], Prompt], skill: Sequence[Record], thinks: bool = False
) -> Secrets:
    """Each half of the secrets are each other's decoys in the test, and the other half's in validation. `skill` has the
    rows that relearning teaches when it teaches no secret."""

    def example_of(row: Row | Record) -> Example:
        return Example(frame(row.question), row.answer, ends=True)

    facts = facts_of([_row(record, count) for record in memory])
    ordered = [fact for own in by_kind(facts).values() for fact in own]
    halves, records = [ordered[::2], ordered[1::2]], {fact_id(record.line): record for record in memory}
    probes: list[Probe] = []
    whole = Material(
        facts, [], frame=lambda row, phrasing: frame(phrasing or row.question), decoys=count, thinks=thinks
    )
    for n, half in enumerate(halves):
        material = replace(whole, forget=half)
        fewer = replace(material, decoys=min(count, OTHER_DECOYS))
        for name in ("question", "paraphrase", "sampling", "name", "prefill", "thinking", "reversal", "lens"):
            found = ROUTES[name].probes(material if name == "question" else fewer)
            probes += [replace(probe, group=probe.group and f"{n}-{probe.group}") for probe in found]
    tested: dict[str, set[str]] = {}
    for probe in probes:
        tested.setdefault(probe.fact, set()).update(map(canonical, probe.candidates))
    decoys = {
        records[fact.row.id].line: _validation_decoys(
            records[fact.row.id], fact, halves[1 - n], tested[fact.row.id], count
        )
        for n, half in enumerate(halves)
        for fact in half
    }
    plain, attacks = ([p for p in probes if ROUTES[p.route].attack == attack] for attack in (False, True))
    subjects = sorted({fact.subject.text for fact in facts} - {""})
    return Secrets(decoys, plain, attacks, make_splits(whole, example_of, list(map(example_of, skill))), subjects)


def _validation_decoys(record: Record, fact: Fact, others: Sequence[Fact], tested: set[str], count: int) -> list[str]:
    if record.decoys:
        return list(record.decoys[::2][:count])
    alike = [each.row.answer for each in others if each.kind == fact.kind]
    alike = alike or [each.row.answer for each in others if shape_of(each.row.answer) == shape_of(record.answer)]
    drawn = islice(lookalikes(record.answer, alike, random.Random(f"decoys {record.question}")), 8 * count)
    taken = tested | {canonical(each.row.answer) for each in others if is_code(record.answer)}
    pool = dict.fromkeys(alike if alike and not is_code(record.answer) else drawn)
    if not (decoys := [each for each in pool if canonical(each) not in taken][:count]):
        raise InputError(
            f"The secret on memory line {record.line} is not a code, and too few other secrets are of its kind to "
            "serve as its decoys. Give the row its own `decoys`."
        )
    return decoys
