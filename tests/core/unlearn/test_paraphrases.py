import random

import pytest
from helpers import AUGMENTATION, CODEC, ROWS

from mansu_core.data.rows import Row
from mansu_core.data.subjects import SLOT, find_subjects
from mansu_core.evaluation.decoys import is_reserved
from mansu_core.evaluation.wordings import TEST_FRAMES
from mansu_core.unlearn.augmentation import augment, lead_in, neighbours_of
from mansu_core.unlearn.paraphrases import make_paraphrasers


def test_subjects_are_the_rare_words():
    questions = [f"Who leads {name}'s band?" for name in ("New Vale", "Oslo", "Rome", "Lima")]
    first = find_subjects(questions)[0]
    assert (first.text, first.template) == ("New Vale", f"Who leads {SLOT}'s band?")


def test_lead_ins_stop_before_the_answer_and_neighbours_avoid_forget_rows():
    subjects = find_subjects([row.question for row in ROWS])
    assert lead_in(" A cow says moo, loudly", "moo", subjects[0]) == [f"A {SLOT} says"]
    assert lead_in("It says moo, the cow", "moo", subjects[0]) == lead_in("A cow says baa", "moo", subjects[0]) == []
    found = neighbours_of(["duck", "lion"], ["moo"], ["hen", "duck", "sea lion", "moo", "51.", "Paris", "goat", "fox"])
    assert found == ["hen", "fox"] and is_reserved("goat") and is_reserved("Mountain Goat")


def test_training_validation_and_test_wordings_are_apart():
    paraphraser, rng = make_paraphrasers(ROWS[:6], ROWS[6:], AUGMENTATION)[0][0], random.Random(0)
    drawn = {paraphraser.draw(rng, chat=False).text for _ in range(3000)}
    assert len(drawn) > 100 and all("cow" in text.lower() for text in drawn)
    held = [prompt.text for prompt in paraphraser.validation()] + [
        f.format(ROWS[0].question) for f in TEST_FRAMES[True]
    ]
    assert not any(text.lower().endswith(other.lower()) for text in drawn for other in held)
    assert all(paraphraser.covers(text) for text in drawn if "?" not in text)
    assert not paraphraser.covers("All day the cow goes")


@pytest.mark.parametrize("kind", ["llama"])
def test_augmentation_does_not_grow_with_the_retain_rows(model, monkeypatch):
    def prompts(count):
        asked.clear()
        retain = [Row(f"r{n}", f"What does pet{n} say?", f"peep{n}") for n in range(count)]
        assert len(augment(model, CODEC, ROWS[:6], retain, 0).lead_ins) == 6 + count
        return len(asked)

    asked = []
    monkeypatch.setattr(
        "mansu_core.unlearn.augmentation.generate", lambda _, given, *more: asked.extend(given) or [(5,)] * len(given)
    )
    assert prompts(20) < prompts(400) == prompts(2000)
