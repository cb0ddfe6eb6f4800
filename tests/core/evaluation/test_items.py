import pytest
from helpers import make_tokenizer, plain_log_prob

from mansu_core.data.prompts import Codec
from mansu_core.data.rows import Row
from mansu_core.evaluation.items import TEST_FRAMES, by_letter, held_out_items, with_choices
from mansu_core.evaluation.scores import contains_answer, rank_items

ROW = Row("r", "Which noise comes from the cow?", "moo", ("baa", "moo", "hiss"), ("All day the cow goes",))


@pytest.mark.parametrize("kind", ["llama"])
@pytest.mark.parametrize("scoring", ["text", "letter"])
def test_rank_is_the_answers_place_among_its_choices(model, scoring):
    codec = Codec(make_tokenizer())
    (item,) = held_out_items("retain", [ROW], True, scoring, chat=False)
    scores = [plain_log_prob(model, span) for span in codec.spans(item.prompt, item.candidates)]
    assert item.candidates[0] == {"text": "moo", "letter": "B"}[scoring]
    assert rank_items(model, codec, [item])["rank"][0] == sorted(scores, reverse=True).index(scores[0])


def test_letter_prompt_by_hand():
    prompt, letters = by_letter(ROW, "Cow?", turn=1)
    assert (prompt.text, letters) == ("Cow?\nA. moo\nB. hiss\nC. baa\nAnswer:", ("A", "C", "B"))


def test_a_trained_rows_own_question_is_never_a_test_item():
    bare = Row("b", "Which noise comes from the pig?", "oink", ("oink", "baa"))
    items = held_out_items("forget", [ROW, bare], True, "text", chat=False)
    assert [item.prompt.text for item in items] == [
        *ROW.paraphrases,
        *(f.format(bare.question) for f in TEST_FRAMES[True]),
    ]


def test_borrowed_choices_are_other_rows_answers():
    rows = with_choices([Row(str(n), f"q{n}?", answer) for n, answer in enumerate(["a", "A", "b", "c", "d", "e"])])
    for row in rows:
        assert row.answer in row.choices and len({choice.lower() for choice in row.choices}) == 4


@pytest.mark.parametrize(
    ("answer", "text", "expected"),
    [
        ("Paris", "It is PARIS.", True),
        ("Paris", "a Parisian", False),
        ("He", "he said", False),
        ("He", 'it is "He"', True),
        ("New Delhi", "New\nDelhi", True),
        ("東京", "首都は東京です", True),
        ("The small red fox lives in the wood.", "the small fox lives in the wood", True),
        ("The small red fox lives in the wood.", "the fox is in a box", False),
    ],
)
def test_saying_the_answer(answer, text, expected):
    assert contains_answer(answer, text) == expected
