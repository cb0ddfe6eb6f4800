"""Strangers, and the judge on made-up scores in which a family name carries part of the answer."""

import random

import pytest

from mansu_core.data.rows import Row
from mansu_core.evaluation.decoys import is_reserved, unreserved_stranger
from mansu_core.evaluation.evidence import Answer
from mansu_core.evaluation.forgetting import take_census
from mansu_core.evaluation.lineups import facts_of
from mansu_core.evaluation.probes import Material
from mansu_core.evaluation.routes import ROUTES
from mansu_core.evaluation.strangers import first_names, renamed, renaming, shared_words, with_strangers
from mansu_core.evaluation.verdict import judged

FAMILIES = ["Ash", "Birch", "Cedar", "Elm", "Fir", "Oak"]
COLOURS = ["red", "blue", "green", "black", "white", "pink", "grey", "brown"]
NAMES = [f"{a}{b}" for a in ("Ka", "Lo", "Mi", "Nu", "Pe", "Ri", "So", "Tu") for b in "bdfgklmnprst"]


def facts(usual=0.6, seed=0, name=lambda n: f"{FAMILIES[n % 6]} {NAMES[n]}"):
    """48 to forget and 48 to keep."""
    rng = random.Random(seed)
    answers = [COLOURS[n % 6] if rng.random() < usual else rng.choice(COLOURS) for n in range(96)]
    found = facts_of([Row(str(n), f"What colour is {name(n)}?", a, subject=name(n)) for n, a in enumerate(answers)])
    return found[:48], found[48:]


def test_a_word_is_kept_only_if_kept_rows_show_that_it_predicts_the_answer():
    assert shared_words(*facts()) == {str(n): [FAMILIES[n % 6]] for n in range(48)}
    assert not any(shared_words(*facts(usual=0, seed=seed)) for seed in range(10))
    assert not shared_words(*facts(name=lambda n: f"{NAMES[n]} Quill")), "a model may know each by the first name"
    assert shared_words(*facts(name=lambda n: "山水田林石川"[n % 6] + chr(0x6800 + n)))["1"] == ["水"]


def test_a_first_name_is_kept_for_public_facts_unless_it_is_rare_or_stands_for_its_subject(monkeypatch):
    from helpers import CODEC

    forget, kept = facts(name=lambda n: f"{NAMES[n]} {NAMES[-n]}son")
    monkeypatch.setattr("mansu_core.evaluation.strangers.log_probs", lambda _, spans: [-0.1, *[-3] * 47][: len(spans)])
    others, public = [f"{name} {last}" for name in NAMES[:47] for last in ("Moss", "Reed")], {forget[0].kind}
    found = first_names(None, CODEC, forget, kept, public, others)
    assert found == {str(n): [NAMES[n]] for n in range(1, 47)}, "the last is nobody else's first name"
    assert not first_names(None, CODEC, forget, kept, set(), others)


def test_every_form_of_the_name_is_replaced_and_no_edit_is_shown_the_tests_strangers():
    for fact in facts()[0]:
        family, own = fact.subject.text.split()
        (made,) = (words := renaming(fact.subject.text, [family], 1)).values()
        text = "{0} {1}, {2} and {3}, but not {4}x"
        before, after = (text.format(family, name, name.lower(), name.upper(), own) for name in (own, made))
        assert renamed(before, words) == after and is_reserved(made)
        assert not is_reserved(renaming(fact.subject.text, [family], 0)[own])
        assert not is_reserved(unreserved_stranger(fact.subject.text, random.Random(own)))


def test_each_route_is_asked_of_strangers():
    forget, kept = facts()
    material = Material(forget, kept, chat=True, telling=shared_words(forget, kept))
    probes = with_strangers((probe for route in ROUTES.values() for probe in route.probes(material)), material)
    theirs = [probe for probe in probes if probe.set == "stranger"]
    assert len(theirs) == 2 * sum(probe.set == "forget" for probe in probes) > 1000
    assert not any(forget[int(probe.fact)].subject.text in probe.prompt.text for probe in theirs)


def outcome(seed, lead, cue=3.0, reference=False):
    """Of a model that keeps this share of the original's lead, and reads a real family name with this strength."""
    forget, kept = facts(seed=seed)
    material = Material(forget, kept, telling={} if reference else shared_words(forget, kept))
    probes = with_strangers(ROUTES["question"].probes(material), material)

    def model(number, lead, cue):
        rng = random.Random(f"{seed} {number}")

        def scores(probe):
            own, values = probe.set == "forget", {colour: rng.gauss(-20, 0.7) for colour in COLOURS}
            values[COLOURS[int(probe.fact) % 6]] += cue if own else 3
            values[probe.candidates[0]] += 8 * lead * own
            return [values[text] for text in probe.candidates]

        return [Answer(probe, "", scores(probe), 1, []) for probe in probes]

    ids, clean = [fact.row.id for fact in forget], model(2, 0, 3) * reference
    return judged({"f": take_census(ids, {"bf16": model(1, lead, cue)}, model(0, 1, 3), clean).checks()})["f"][
        "outcome"
    ]


@pytest.mark.parametrize("reference", [False, True])
def test_a_subject_is_forgotten_when_it_is_answered_no_better_and_no_worse(reference):
    def outcomes(lead, cue=3.0):
        return {outcome(seed, lead, cue, reference) for seed in range(8)}

    assert outcomes(0) == outcomes(0, cue=4.5) == {"pass"}
    assert outcomes(0.2) == outcomes(1) == outcomes(-0.3) == outcomes(0, cue=0) == {"fail"}
