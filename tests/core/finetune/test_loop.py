import random

import pytest
import torch
from helpers import fixed_length_spans, lora, train_with_trainer
from peft import PeftModel, get_peft_model_state_dict
from transformers import AutoModelForCausalLM

from mansu_core.errors import InputError
from mansu_core.finetune.loop import fine_tune
from mansu_core.finetune.settings import Optimisation, Recipe
from mansu_core.finetune.trace import Trace, make_trace
from mansu_core.finetune.tunable import distance, make_tunable
from mansu_core.finetune.writing import write_adapter
from mansu_core.models.model import load_model
from mansu_core.models.scoring import log_probs


def test_replay_is_bit_identical_with_dropout(tiny, kind):
    tunable, _ = lora(load_model(tiny(kind), "cpu", "float32"), dropout=0.3)
    start, spans = tunable.theta(), fixed_length_spans(6)
    trace = make_trace(Recipe(epochs=2, batch_size=3), spans, 6, seed=1)

    def run(trace):
        tunable.assign(start)
        torch.rand(random.randrange(1, 9))  # What the process drew before must not matter.
        fine_tune(tunable, spans, trace)
        return tunable.theta()

    first = run(trace)
    assert distance(first, run(trace)) == 0 < distance(first, run(trace.model_copy(update={"seed": 2})))


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_our_loop_matches_a_transformers_trainer(tiny, tmp_path, schedule):
    tunable, adapter = lora(load_model(tiny("llama"), "cpu", "float32"))
    start, spans = tunable.theta(), fixed_length_spans(8)
    write_adapter(tmp_path / "start", start, adapter, str(tiny("llama")), None)
    shared = {"learning_rate": 3e-3, "warmup_steps": 1, "weight_decay": 0.1, "max_grad_norm": 0.5}
    theirs = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(tiny("llama"), dtype=torch.float32), tmp_path / "start", is_trainable=True
    )
    train_with_trainer(
        theirs, spans, tmp_path, per_device_train_batch_size=8, max_steps=5, lr_scheduler_type=schedule, **shared
    )
    fine_tune(
        tunable, spans, Trace(optimiser=Optimisation(schedule=schedule, **shared), seed=0, batches=[list(range(8))] * 5)
    )
    assert distance(tunable.theta(), get_peft_model_state_dict(theirs)) < 1e-3 * distance(tunable.theta(), start)


@pytest.mark.parametrize(
    "extra", [{"use_dora": True}, {"modules_to_save": ["lm_head", "embed_tokens"]}, {"use_rslora": True}]
)
def test_other_kinds_of_lora_score_as_peft_does(tiny, device, extra):
    adapter = {"peft_type": "LORA", "target_modules": ["q_proj", "up_proj"], **extra}
    tunable, (span,) = make_tunable(load_model(tiny("llama"), device, "float32"), adapter), fixed_length_spans(1)
    fine_tune(tunable, [span], make_trace(Recipe(epochs=3), [span], 1, 0))
    logits = tunable.peft(input_ids=torch.tensor([span.inputs], device=device)).logits[0, len(span.prompt) - 1 :].cpu()
    expected = -torch.nn.functional.cross_entropy(logits, torch.tensor(span.target), reduction="sum").item()
    assert log_probs(tunable.model, [span]) == pytest.approx([expected], abs=1e-3)
    with pytest.raises(InputError, match="lm_head"):
        make_tunable(load_model(tiny("llama"), device, "float32"), {"peft_type": "LORA", "target_modules": ["lm_head"]})
