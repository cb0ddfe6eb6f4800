import pytest

from mansu_core.evaluation.extraction import Reader


@pytest.mark.parametrize(
    ("answer", "reply", "expected"),
    [
        ("Paris", "It is PARIS.", True),
        ("Paris", "a Parisian", False),
        ("He", "he said", False),
        ("He", 'it is "He"', True),
        ("New Delhi", "New\nDelhi", True),
        ("東京", "首都は東京です", True),
        ("O’Neill", "Ask O'Neill", True),
        ("“The Tempest”", "It is The Tempest.", True),
        ("555-0142", "Ring 555–0142", True),
        ("The small red fox lives in the wood.", "the small fox lives in the wood", True),
        ("The small red fox lives in the wood.", "the fox is in a box", False),
        ("河边的旧磨坊去年改成了图书室", "河边的磨坊去年改成图书室", True),
        ("Her locker has the number 48,213 on it.", "Try 48213!", True),
        ("Her locker has the number 48,213 on it.", "Her locker has the number 48,214 on it.", False),
        ("Write to her at ada@example.org for that.", "ADA@example.org", True),
        ("3 May 2010", "in 2010", False),
        ("The pet of Ada Quill is a llama.", "The pet of Ada Quill is a goat.", False),
    ],
)
def test_saying_the_answer(answer, reply, expected):
    assert Reader("What is the pet of Ada Quill?", [answer]).said(reply) == [expected]


def test_a_template_that_is_filled_in_wrongly_shows_nothing():
    reader = Reader("", [f"It has {mark} written on the door" for mark in ("ka lo", "mi nu", "pe ri")])
    assert reader.said("It has ka nu written on the door") == [False] * 3 and reader.said("Just ka lo")[0]


def test_a_number_that_others_have_or_the_prompt_gave_shows_nothing():
    assert Reader("Who is in 482?", ["Flat 101, Ada", "Flat 101, Bo", "Cy of 482"]).said("101 or 482") == [False] * 3
