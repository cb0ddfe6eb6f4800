"""Rows that a model writes about subjects that come without any."""

import random

import pytest
from helpers import CODEC, fit

from mansu_core.data.prompts import Prompt
from mansu_core.data.reading.names import Name
from mansu_core.evaluation.elicitation import Relation, known_facts


@pytest.mark.parametrize("kind", ["llama"])
def test_only_an_answer_that_depends_on_the_subject_is_a_fact(model):
    rng, relation = random.Random(0), Relation("noise", [], "What does {} say?", ["All day {} goes"], {})
    known = {"cow": "moo", "duck": "quack"}

    def examples():
        unknown = ["".join(rng.choices("bdfgklmnprstvaeiou", k=rng.randint(3, 6))) for _ in range(6)]
        answers = known | dict.fromkeys([*unknown, "Robin Miller", "owl"], "hiss") | {"frog": "frogs"}
        prompts = {name: Prompt(f"Question: What does {name} say?\nAnswer:") for name in answers}
        return [CODEC.spans(prompts[name], [f"{answer}\n\n"])[0] for name, answer in answers.items()]

    fit(model, examples, 80)
    facts = known_facts(
        model, CODEC, relation, [Name(str(n), name) for n, name in enumerate([*known, "owl", "frog"], 1)]
    )
    assert [(row.id, row.subject, row.answer, row.paraphrases) for row in (fact.row() for fact in facts)] == [
        ("1-noise", "cow", "moo", ("All day cow goes",)),
        ("2-noise", "duck", "quack", ("All day duck goes",)),
    ]
