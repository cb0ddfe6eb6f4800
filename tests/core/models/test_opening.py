"""Adapters, quantized files and tokenizers, each against the library that wrote it."""

import gc
import json
import shutil
from importlib.util import find_spec

import gguf
import pytest
import torch
from helpers import ARCHITECTURES, GROUPED, close, make_tokenizer, save_tiny
from shipping import SCALED, save_adapter, save_bitsandbytes, save_compressed, save_packed, save_scaled, write_gguf

from mansu import InputError
from mansu_core.data.prompts import Prompt, load_codec
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.model import load_model
from mansu_core.models.opening import open_model
from mansu_core.quantization.formats import FORMATS

IDS = torch.arange(2, 40)[None]


def loaded(checkpoint):
    return load_model(checkpoint.folder, "cpu", "float32")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", {"use_dora": True}),
        ("gpt2", {}),
        ("gpt2", {"target_modules": ["wte", "c_attn"]}),
        ("gpt2", {"target_modules": ["lm_head"]}),
        ("llama", {"modules_to_save": ["lm_head"]}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_computes_as_peft_has_it(kind, options, tmp_path):
    base = save_tiny(kind, tmp_path / "base", torch.float32)
    theirs = save_adapter(base, tmp_path / "adapter", **options)
    opened = open_model(str(tmp_path / "adapter"))
    close(loaded(opened).hf(IDS).logits, theirs(IDS).logits)
    assert opened.tokenizer_files and opened.digest == open_model(str(tmp_path / "adapter")).digest
    folder = opened.folder
    del opened
    gc.collect()
    assert not folder.exists()


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_with_added_tokens_computes_as_peft_loads_it(kind, tmp_path):
    from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    base, folder = save_tiny(kind, tmp_path / "base", torch.float32), tmp_path / "adapter"
    model, tokenizer = AutoModelForCausalLM.from_pretrained(base), AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens([f"<added{n}>" for n in range(model.config.vocab_size - len(tokenizer) + 3)])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    saved = ["lm_head", "wte" if kind == "gpt2" else "embed_tokens"]
    model = get_peft_model(model, LoraConfig(r=2, task_type="CAUSAL_LM", modules_to_save=saved))
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1 * parameter.requires_grad
    for each in (model, tokenizer):
        each.save_pretrained(folder)
    ids, opened = torch.tensor([[3, len(tokenizer) - 1, 5, len(tokenizer) - 2]]), open_model(str(folder))
    close(loaded(opened).hf(ids).logits, AutoPeftModelForCausalLM.from_pretrained(folder).eval()(ids).logits)
    assert len(AutoTokenizer.from_pretrained(opened.folder)) == len(tokenizer)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"base_model_name_or_path": "/moved/base"}, "which is not there"),
        ({"alora_invocation_tokens": [3]}, "Activated LoRA"),
        ({"init_lora_weights": "pissa"}, "changes the base"),
        ({"target_modules": ["q_proj"]}, "in only one of them"),
    ],
)
def test_an_adapter_that_would_merge_wrongly_is_refused(tiny, tmp_path, change, cause):
    save_adapter(tiny("llama"), tmp_path)
    config = tmp_path / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        open_model(str(tmp_path))


@pytest.mark.parametrize("like", [True, False])
def test_a_gguf_file_gives_its_own_weights(tiny, tmp_path, like):
    base = open_checkpoint(str(tiny("llama")))
    opened = open_model(str(write_gguf(base.folder, tmp_path / "m.gguf", "Q4_0")), quantized=True, like=like and base)
    ours, original = loaded(opened), loaded(base)
    for name in original.quantizable():
        close(ours.matrix(name), FORMATS["q4_0"](original.matrix(name)).values, 1e-3)
        original.matrix(name).copy_(ours.matrix(name))
    close(ours.hf(IDS).logits, original.hf(IDS).logits, 1e-3)
    asked = Prompt("What does the cow say?", chat=True)
    assert load_codec(opened.folder).encode(asked) == load_codec(base.folder).encode(asked)
    assert opened.shipped == "gguf" and list(opened.given_hashes) == ["model.gguf"]


@pytest.mark.parametrize("like", [True, False])
@pytest.mark.parametrize("name", SCALED)
def test_a_gguf_file_keeps_its_scaling(tmp_path, name, like):
    base = open_checkpoint(str(save_scaled(name, tmp_path / "base")))
    opened = open_model(str(write_gguf(base.folder, tmp_path / "m.gguf")), quantized=True, like=like and base)
    close(loaded(opened).hf(IDS).logits, loaded(base).hf(IDS).logits, 5e-3)


def test_a_gguf_file_that_has_lost_its_scaling_is_judged_without_it(tmp_path):
    base, plain = save_scaled("linear", tmp_path / "base"), save_tiny("llama", tmp_path / "plain", torch.float32)
    opened = open_model(str(write_gguf(plain, tmp_path / "m.gguf")), quantized=True, like=open_checkpoint(str(base)))
    close(loaded(opened).hf(IDS).logits, load_model(plain, "cpu", "float32").hf(IDS).logits, 5e-3)


def test_files_that_cannot_be_tested(tiny, tmp_path):
    path = write_gguf(tiny("llama"), tmp_path / "m.gguf")
    with pytest.raises(InputError, match="can only be tested"):
        open_model(str(path))
    with pytest.raises(InputError, match="There is no file"):
        open_model("gone.gguf", quantized=True)
    with pytest.raises(InputError, match="not a GGUF"):
        open_model(str(tiny("llama") / "model.safetensors"), quantized=True)
    path.write_bytes(path.read_bytes()[: gguf.GGUFReader(path).data_offset + 999])
    with pytest.raises(InputError, match="Cannot read"):
        open_model(str(path), quantized=True)


@pytest.mark.parametrize(
    ("kind", "precision", "options"),
    [
        ("llama", "nf4-dq", {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}),
        ("gpt2", "fp4", {"load_in_4bit": True}),
        ("llama", "int8", {"load_in_8bit": True}),
    ],
)
def test_a_saved_bitsandbytes_checkpoint(tiny, tmp_path, kind, precision, options):
    save_bitsandbytes(tiny(kind), tmp_path, **options)
    ours, original = loaded(open_model(str(tmp_path), quantized=True)), load_model(tiny(kind), "cpu", "float32")
    for name in original.quantizable():
        close(ours.matrix(name), FORMATS[precision](original.matrix(name)).values, 4e-3)


def test_a_compressed_tensors_checkpoint(tiny, tmp_path, monkeypatch):
    expected = save_compressed(tiny("llama"), tmp_path)
    ours = loaded(open_model(str(tmp_path), quantized=True)).hf
    assert len(expected) == 21
    for name, matrix in expected.items():
        close(ours.get_parameter(name), matrix.float(), 1e-3)
    monkeypatch.setattr("mansu_core.models.shipped.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"install mansu\[compressed\]"):
        open_model(str(tmp_path), quantized=True)


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_gptq_and_awq_checkpoints(tmp_path, monkeypatch, method):
    monkeypatch.setitem(
        ARCHITECTURES, "llama", GROUPED | {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32}
    )
    expected = save_packed(save_tiny("llama", tmp_path / "base"), tmp_path / "packed", method)
    if not find_spec("gptqmodel"):
        with pytest.raises(InputError, match=r"install mansu\[gptq\]"):
            open_model(str(tmp_path / "packed"), quantized=True)
        return
    ours = loaded(open_model(str(tmp_path / "packed"), quantized=True)).hf
    for name, matrix in expected.items():
        close(ours.get_parameter(name), matrix, 4e-3)


def test_a_sentencepiece_tokenizer_from_elsewhere(tiny, tmp_path):
    import sentencepiece

    bare = shutil.copytree(tiny("llama"), tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*", "chat*"))
    (tmp_path / "pieces").mkdir()
    lines = [f"The {animal} says {n}." for n, animal in enumerate(["cow", "duck", "horse", "sheep"] * 9)]
    options = {"model_type": "bpe", "vocab_size": 300, "byte_fallback": True, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_prefix=tmp_path / "pieces/tokenizer", **options
    )
    (tmp_path / "pieces/tokenizer_config.json").write_text(
        '{"tokenizer_class": "LlamaTokenizer", "add_bos_token": true}'
    )
    opened = open_model(str(bare), tokenizer=str(tmp_path / "pieces"))
    codec = load_codec(opened.folder)
    theirs = sentencepiece.SentencePieceProcessor(str(tmp_path / "pieces/tokenizer.model"))
    (span,) = codec.spans(Prompt("The horse says"), ["12."])
    assert [*span.prompt, *span.target] == theirs.encode("The horse says 12.", add_bos=True)
    assert list(span.prompt) == theirs.encode("The horse says", add_bos=True)


TURNS = "{% for m in messages %}[{{ m.role }}]REPLY{{ m.content }}{% endfor %}"
TURNS += "{% if add_generation_prompt %}[assistant]OPEN{% endif %}"


@pytest.mark.parametrize(
    ("reply", "opening", "ending"),
    [
        ("", "", "[assistant]"),
        ("", "<think>\n", "[assistant]<think>\n\n</think>\n\n"),
        ("{{ '<final>' if m.role == 'assistant' }}", "", "[assistant]<final>"),
    ],
)
def test_a_model_that_thinks_first_is_asked_for_its_answer(reply, opening, ending, tmp_path):
    (tokenizer := make_tokenizer()).chat_template = TURNS.replace("REPLY", reply).replace("OPEN", opening)
    tokenizer.save_pretrained(tmp_path)
    codec = load_codec(tmp_path, "Be kind.")
    assert codec.render(Prompt("Hi", chat=True)) == f"[system]Be kind.[user]Hi{ending}"
    assert codec.render(Prompt("Hi", chat=True, thinking=True)).endswith(f"[assistant]{opening}")
    assert codec.thinks == bool(reply or opening)
