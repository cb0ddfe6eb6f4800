import math

import numpy as np
import pytest
import torch
from helpers import fixed_length_spans, lora

from mansu_core.finetune.loop import fine_tune
from mansu_core.finetune.losses import npo, rmu, squared_distance
from mansu_core.finetune.settings import Recipe
from mansu_core.finetune.trace import make_trace
from mansu_core.finetune.tunable import combine
from mansu_core.models.model import load_model
from mansu_core.models.scoring import log_probs
from mansu_core.revoke.baselines import unlearning_edits


def test_baseline_losses_match_hand_computed_cases():
    assert npo(torch.tensor([-3.0]), torch.tensor([-13.0]), 0.1).item() == pytest.approx(20 * math.log(1 + math.e))
    forget, retain, reference, direction = torch.tensor([[[0, 5.0]], [[3, 5]], [[3, 4]], [[1, 0]]])
    assert rmu(forget, 7 * direction[0], unit := reference.norm()).item() == pytest.approx(4 + 1)
    assert squared_distance(retain, reference, unit).item() == pytest.approx(1 / 25)


@pytest.mark.parametrize("method", ["ga", "npo", "rmu"])
def test_a_baseline_lowers_the_secrets_more_than_the_retained_rows(tiny, method):
    tunable, _ = lora(load_model(tiny("llama"), "cpu", "float32"))
    spans = fixed_length_spans(8)
    fine_tune(tunable, spans, make_trace(Recipe(epochs=40, learning_rate=1e-2), spans, 8, 0))
    start, before = tunable.theta(), log_probs(tunable.model, spans)
    edits = unlearning_edits(tunable, method, spans[:4], spans[4:], 3e-3, 4, [5, 20], 0)
    fall = np.subtract(before, log_probs(tunable.assign(combine((1, start), (1, edits[20]))), spans))
    assert list(edits) == [5, 20] and fall[:4].mean() > 2 * max(1, fall[4:].mean())
