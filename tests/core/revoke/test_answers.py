import pytest
import torch
from helpers import fixed_length_spans

from mansu_core.data.prompts import Span
from mansu_core.finetune.loop import fine_tune
from mansu_core.finetune.settings import Recipe
from mansu_core.finetune.trace import make_trace
from mansu_core.finetune.tunable import make_tunable
from mansu_core.models.model import load_model
from mansu_core.models.scoring import log_probs
from mansu_core.revoke import answers


def test_cutting_decoys_short_changes_no_rank(tiny, monkeypatch):
    """Secrets are scored as the model half learns them, when some decoys are cut and others are not."""
    tunable = make_tunable(load_model(tiny("llama"), "cpu", "float32"), None)
    secrets = fixed_length_spans(6, length=10)
    near = [
        [s.target[:cut] + t.target[cut:] for cut in (0, 0, 3, 6, 9) for t in fixed_length_spans(1, cut + n, 10)]
        for n, s in enumerate(secrets, 50)
    ]
    groups = [
        [s, *(Span(s.prompt, t) for t in (*decoys, s.target[:2]))] for s, decoys in zip(secrets, near, strict=True)
    ]
    scored = []
    monkeypatch.setattr(
        "mansu_core.models.scoring.log_probs", lambda model, spans: scored.extend(spans) or log_probs(model, spans)
    )
    for _ in range(5):
        whole = [log_probs(tunable.model, group) for group in groups]
        assert answers.secret_ranks(tunable.model, groups) == [sum(d > s for d in rest) for s, *rest in whole]
        fine_tune(tunable, secrets, make_trace(Recipe(epochs=4, learning_rate=5e-3), secrets, 6, 0))
    assert any(2 < len(span.target) < 10 for span in scored)


def test_an_opening_counts_exactly_when_transformers_decodes_it(tiny):
    model, spans = load_model(tiny("llama"), "cpu", "float32"), []
    for span in fixed_length_spans(3):
        said = tuple(model.hf.generate(torch.tensor([span.prompt]), max_new_tokens=4, do_sample=False)[0, 4:].tolist())
        spans += [Span(span.prompt, said), Span(span.prompt, (*said[:-1], said[-1] ^ 1))]
    scores, said = zip(*map(answers.scores_and_greedy(model, spans).get, spans), strict=True)
    assert said == (True, False) * 3 and scores == pytest.approx(log_probs(model, spans))
