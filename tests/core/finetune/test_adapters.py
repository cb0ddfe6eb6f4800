"""Each kind of adapter that PEFT writes is scored, merged and written as PEFT computes it, or is refused."""

import json

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from mansu_core.data.prompts import Span
from mansu_core.errors import InputError
from mansu_core.finetune.tunable import make_tunable, share_of_start
from mansu_core.finetune.writing import write_adapter, write_model
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.model import load_model
from mansu_core.models.scoring import log_probs
from mansu_core.revoke.sources import open_sources

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SPAN = Span((3, 5, 6), (9, 7, 5, 11, 6))
EMBEDDINGS = {"target_modules": ["embed_tokens", "wte", "q_proj", "c_attn"]}


def plain(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def log_prob(model):
    ids = torch.tensor([SPAN.prompt + SPAN.target])
    return model.eval()(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[2:].sum().item()


def saved(base, folder, seed=0, saving=None, change=lambda model: None, **options):
    torch.manual_seed(seed)
    change(model := plain(base))
    model = get_peft_model(
        model, LoraConfig(**{"r": 2, "task_type": "CAUSAL_LM", "target_modules": ["q_proj", "c_attn"]} | options)
    )
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1 * parameter.requires_grad
    model.save_pretrained(folder, **saving or {})
    return folder


def opened(base, folder):
    adapter = open_sources({"safety": str(folder)}, False).adapter
    tunable = make_tunable(load_model(base, "cpu", "float32"), adapter)
    return adapter, tunable, tunable.without_copies(load_file(folder / "adapter_model.safetensors"))


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        *((each, EMBEDDINGS) for each in ("llama", "gpt2", "gemma3")),
        ("gpt2", EMBEDDINGS | {"use_dora": True}),
        ("gpt2", EMBEDDINGS | {"modules_to_save": ["lm_head"]}),
        ("llama", {"saving": {"save_embedding_layers": True}}),
        ("llama", {"target_modules": "all-linear", "use_rslora": True, "rank_pattern": {"up_proj": 3}}),
        ("llama", {"target_modules": [], "target_parameters": ["q_proj.weight"]}),
        ("gpt2", {"bias": "all"}),
        ("qwen2", {"lora_bias": True}),
        ("gpt2", {"modules_to_save": ["wte", "ln_f"]}),
        ("gemma3", {"modules_to_save": ["lm_head"]}),
        ("gpt2", {"trainable_token_indices": [5, 6, 7]}),
    ],
)
def test_an_adapter_is_scored_merged_and_written_as_peft_computes_it(tiny, tmp_path, architecture, options):
    folder = saved(base := tiny(architecture), tmp_path / "theirs", **options)
    expected = pytest.approx(log_prob(PeftModel.from_pretrained(plain(base), folder)), abs=1e-3)
    assert log_prob(plain(base)) != expected
    adapter, tunable, theta = opened(base, folder)
    assert log_probs(tunable.assign(theta), [SPAN])[0] == expected
    write_model(tmp_path / "merged", theta, adapter, open_checkpoint(str(base)), rounded=False)
    assert log_prob(plain(tmp_path / "merged")) == expected
    assert log_probs(load_model(tmp_path / "merged", "cpu", "float32"), [SPAN])[0] == expected
    write_adapter(tmp_path / "ours", theta, adapter, str(base), None)
    assert log_prob(PeftModel.from_pretrained(plain(base), tmp_path / "ours")) == expected


@pytest.mark.parametrize(
    ("architecture", "options", "cause"),
    [
        ("llama", {"alora_invocation_tokens": [5, 6]}, "Activated LoRA"),
        ("llama", {"layer_replication": [(0, 2), (1, 2)]}, "`layer_replication`"),
        ("llama", {"lora_bias": True}, "q_proj has no bias"),
        ("llama", {"target_modules": ["lm_head"]}, "`lm_head`"),
        ("gpt2", EMBEDDINGS | {"ensure_weight_tying": True}, "`ensure_weight_tying`"),
        ("llama", EMBEDDINGS | {"change": lambda model: model.resize_token_embeddings(408)}, "resized or changed"),
        ("llama", EMBEDDINGS | {"change": lambda m: m.get_input_embeddings().weight.data[7].zero_()}, "not the base"),
    ],
)
def test_an_adapter_that_would_be_scored_or_merged_wrongly_is_refused(tiny, tmp_path, architecture, options, cause):
    folder = saved(tiny(architecture), tmp_path, **options)
    with pytest.raises(InputError, match=cause):
        opened(tiny(architecture), folder)


def test_a_later_pefts_option_is_refused_only_if_it_is_switched_on(tiny, tmp_path):
    path = saved(tiny("llama"), tmp_path) / "adapter_config.json"
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {"use_new_variant": False}))
    assert opened(tiny("llama"), tmp_path)[2]
    path.write_text(json.dumps(config | {"use_new_variant": True}))
    with pytest.raises(InputError, match="`use_new_variant`"):
        opened(tiny("llama"), tmp_path)


@pytest.mark.parametrize("options", [{"target_modules": "all-linear"}, {"target_modules": ["embed_tokens"], "r": 8}])
def test_a_start_is_found_after_long_training_and_not_in_another_draw(tiny, tmp_path, options):
    first, other = (opened(tiny("llama"), saved(tiny("llama"), tmp_path / str(n), n, **options))[2] for n in (1, 2))
    trained = {name: tensor + 2 * other[name] for name, tensor in first.items()}
    assert share_of_start(first, trained) == pytest.approx(1, abs=0.3)
    assert abs(share_of_start(first, other)) < 0.15
