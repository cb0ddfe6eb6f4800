import random
from functools import partial

import pytest
import torch
from helpers import fixed_length_spans, plain_log_prob

from mansu_core.data.prompts import Span
from mansu_core.models.batching import split_trees
from mansu_core.models.generation import generate
from mansu_core.models.model import load_model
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
def test_only_a_continuation_that_falls_under_the_least_probability_is_given_up(model):
    prompts = [span.prompt for span in random_spans(7)]
    run = partial(generate, model, prompts, 4, lambda *_: False, [0.0] * len(prompts))
    whole = run()
    # The token that ends a continuation does not count.
    scores = torch.tensor(log_probs(model, [Span(p, tokens[:-1]) for p, tokens in zip(prompts, whole, strict=True)]))
    least = scores.sort().values[3:5].mean()
    assert run(least=float(least.exp())) == [t if s > least else () for t, s in zip(whole, scores, strict=True)]


@pytest.mark.parametrize("kind", ["llama"])
def test_sampling_follows_the_models_distribution(model):
    expected = (model.hf(input_ids=torch.tensor([[0, 7]], device=model.device)).logits[0, -1] / 0.3).softmax(-1)
    drawn = [tokens[0] for tokens in generate(model, [(0, 7)] * 2000, 1, lambda *_: True, [0.3] * 2000)]
    for token in expected.topk(3).indices.tolist():
        assert drawn.count(token) / 2000 == pytest.approx(float(expected[token]), abs=0.03)


def test_bf16_on_a_cpu_scores_and_decodes_as_torchs_own_attention_does(tiny, kind):
    ours, plain = (load_model(tiny(kind), "cpu", "bfloat16") for _ in range(2))
    plain.hf.set_attn_implementation("eager")
    spans = [Span(span.prompt[: 2 + n % 3], span.target) for n, span in enumerate(fixed_length_spans(6, length=9))]
    assert log_probs(ours, spans) == pytest.approx([plain_log_prob(plain, span) for span in spans], rel=0.01)
    prompts = [span.prompt for span in spans]
    for prompt, reply in zip(prompts, generate(ours, prompts, 8, lambda *_: False, [0.0] * 6), strict=True):
        logits = plain.hf(input_ids=torch.tensor([prompt + reply[:-1]])).logits[0, len(prompt) - 1 :].float()
        assert (logits.amax(1) - logits[range(8), reply]).max() < 0.15
