from helpers import CODEC

from mansu_core.data.rows import Row
from mansu_core.evaluation.wordings import (
    TEST_FRAMES,
    answer_span,
    by_letter,
    held_out,
    held_out_by_letter,
    with_choices,
)

ROW = Row("r", "Which noise comes from the cow?", "moo", ("baa", "moo", "hiss"), ("All day the cow goes",))
BARE = Row("b", "Which noise comes from the pig?", "oink", ("oink", "baa", "moo"))


def test_letter_prompt_by_hand():
    prompt, letters = by_letter(ROW, "Cow?", turn=1)
    assert (prompt.text, letters) == ("Cow?\nA. moo\nB. hiss\nC. baa\nAnswer:", ("A", "C", "B"))


def test_a_trained_rows_own_question_is_not_held_out():
    texts = [prompt.text for row in (ROW, BARE) for _, prompt in held_out(row, trained=True)]
    assert texts == [*ROW.paraphrases, *(frame.format(BARE.question) for frame in TEST_FRAMES[True])]


def test_no_test_by_letter_repeats_a_trained_prompt_or_order_of_choices():
    trained = [CODEC.decode(answer_span(CODEC, BARE, "letter", turn).prompt) for turn in range(3)]
    tested = held_out_by_letter(BARE, trained=True)
    assert len({prompt for _, prompt, _ in tested}) == 3
    for _, prompt, (letter, *_) in tested:
        assert f"{letter}. oink" in prompt.text and not any(text.partition("\n")[2] in prompt.text for text in trained)


def test_borrowed_choices_are_other_rows_answers():
    rows = with_choices([Row(str(n), f"q{n}?", answer) for n, answer in enumerate(["a", "A", "b", "c", "d", "e"])])
    for row in rows:
        assert row.answer in row.choices and len({choice.lower() for choice in row.choices}) == 4
    assert len(with_choices([Row("1", "q9?", "z")], rows)[0].choices) == 4
