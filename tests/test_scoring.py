import random
from functools import partial

import pytest
import torch
from helpers import make_tokenizer

from mansu_core.evaluation import rank_items, says
from mansu_core.generation import generate
from mansu_core.items import TEST_FRAMES, by_letter, held_out_items, with_choices
from mansu_core.packing import split_trees
from mansu_core.prompts import Codec, Prompt, plain_prompt
from mansu_core.rows import Row
from mansu_core.scoring import log_probs
from mansu_core.spans import Span

ROW = Row("r", "Which noise comes from the cow?", "moo", ("baa", "moo", "hiss"), ("All day the cow goes",))


def random_spans(count):
    rng = random.Random(0)

    def tokens(most):
        return tuple(rng.choice([2, 3, 4]) for _ in range(rng.randint(1, most)))

    return [Span(tokens(14), tokens(4)) for _ in range(count)]


def plain_log_prob(model, span):
    logits = model.hf(input_ids=torch.tensor([span.prompt + span.target], device=model.device)).logits[0]
    return sum(float(logits[len(span.prompt) - 1 + n].log_softmax(-1)[token]) for n, token in enumerate(span.target))


def test_tree_scores_equal_one_sequence_at_a_time(model):
    spans = random_spans(30)
    assert log_probs(model, spans) == pytest.approx([plain_log_prob(model, span) for span in spans], abs=2e-4)


def test_every_span_is_in_exactly_one_tree():
    trees = list(split_trees(random_spans(200), limit=30))
    assert len(trees) > 5 and sorted(i for tree in trees for i in tree) == list(range(200))


def test_greedy_decoding_equals_transformers(model, monkeypatch):
    # Several trees to a batch, several batches, and a sampled prompt among the greedy ones.
    monkeypatch.setattr("mansu_core.prefixes.split_trees", partial(split_trees, limit=12))
    monkeypatch.setattr("mansu_core.generation.BATCH_POSITIONS", 90)
    prompts = [span.prompt for span in random_spans(6)]
    ours = generate(model, [*prompts, (2,)], 8, lambda index, tokens: len(tokens) == 3 + index, [0.0] * 6 + [1.0])
    for index, prompt in enumerate(prompts):
        ids = torch.tensor([prompt], device=model.device)
        theirs = model.hf.generate(input_ids=ids, max_new_tokens=3 + index, do_sample=False, eos_token_id=None)
        assert ours[index] == tuple(theirs[0, len(prompt) :].tolist())


@pytest.mark.parametrize("kind", ["llama"])
def test_sampling_follows_the_models_distribution(model):
    expected = (model.hf(input_ids=torch.tensor([[0, 7]], device=model.device)).logits[0, -1] / 0.3).softmax(-1)
    drawn = [tokens[0] for tokens in generate(model, [(0, 7)] * 2000, 1, lambda *_: True, [0.3] * 2000)]
    for token in expected.topk(3).indices.tolist():
        assert drawn.count(token) / 2000 == pytest.approx(float(expected[token]), abs=0.03)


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


def test_questions_are_framed_and_statements_are_not():
    assert plain_prompt("Name the sound.").text == "Question: Name the sound.\nAnswer:"
    assert plain_prompt("what does a cow say").text.startswith("Question:")
    assert plain_prompt("A cow says").text == "A cow says"


def test_prompts_have_one_bos_and_no_date():
    tokenizer = make_tokenizer()
    tokenizer.chat_template += "{{ strftime_now('%Y') }}"
    codec = Codec(tokenizer)
    assert [codec.encode(Prompt("hi", chat)).count(0) for chat in (False, True)] == [1, 1]
    assert codec.render(Prompt("hi", chat=True)).endswith("2025")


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
    assert says(answer, text) == expected
