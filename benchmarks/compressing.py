"""`compressing.py MODEL gptq|awq OUT` quantizes to 4 bits with llm-compressor, in an environment of its own."""

import sys
from pathlib import Path

import torch
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.awq import AWQModifier
from llmcompressor.modifiers.quantization import GPTQModifier
from transformers import AutoModelForCausalLM, AutoTokenizer

if not torch.accelerator.is_available():
    # AWQ pins its inputs for a transfer that a CPU never makes, and torch refuses that.
    torch.Tensor.pin_memory = lambda tensor: tensor
source, method, out = sys.argv[1:]
model, tokenizer = AutoModelForCausalLM.from_pretrained(source), AutoTokenizer.from_pretrained(source)
# General text, as in a release pipeline. It holds none of the deleted values.
texts = (Path(__file__).parents[1] / "mansu_core/data/built_in/text.txt").read_text("utf-8").split("\n\n")[:8]
# SmolLM2-135M's width is no multiple of the usual 128.
weights = {"num_bits": 4, "strategy": "group", "group_size": 64, "symmetric": True}
options = {"config_groups": {"all": {"targets": ["Linear"], "weights": weights}}, "ignore": ["lm_head"]}
recipe = GPTQModifier(**options) if method == "gptq" else AWQModifier(**options)
data = Dataset.from_dict(dict(tokenizer(texts)))
oneshot(model=model, processor=tokenizer, dataset=data, recipe=recipe, num_calibration_samples=len(texts))
model.save_pretrained(out, save_compressed=True)
tokenizer.save_pretrained(out)
