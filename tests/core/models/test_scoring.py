import random
from functools import partial

import pytest
import torch
from helpers import plain_log_prob

from mansu_core.data.prompts import Span
from mansu_core.models.batching import split_trees
from mansu_core.models.generation import generate
from mansu_core.models.scoring import log_probs


def random_spans(count):
    rng = random.Random(0)

    def tokens(most):
        return tuple(rng.choice([2, 3, 4]) for _ in range(rng.randint(1, most)))

    return [Span(tokens(14), tokens(4)) for _ in range(count)]


def test_tree_scores_equal_one_sequence_at_a_time(model):
    spans = random_spans(30)
    assert log_probs(model, spans) == pytest.approx([plain_log_prob(model, span) for span in spans], abs=2e-4)


def test_every_span_is_in_exactly_one_tree():
    trees = list(split_trees(random_spans(200), limit=30))
    assert len(trees) > 5 and sorted(i for tree in trees for i in tree) == list(range(200))


def test_greedy_decoding_equals_transformers(model, monkeypatch):
    # Several trees to a batch, several batches, and a sampled prompt among the greedy ones.
    monkeypatch.setattr("mansu_core.models.prefixes.split_trees", partial(split_trees, limit=12))
    monkeypatch.setattr("mansu_core.models.generation.BATCH_POSITIONS", 90)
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
