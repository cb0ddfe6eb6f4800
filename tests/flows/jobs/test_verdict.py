"""Whole audits, with the default limits, of edits to a tiny model whose truth is known because they were planted."""

from copy import deepcopy
from itertools import product

import pytest
import torch
from helpers import write_rows
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

import mansu

COLOURS = ["red", "blue", "green", "black"]
NAMES = ["".join(parts) for parts in product(["ba", "de", "ki", "lo", "mu", "ne", "ri", "so"], "ptvz", "aeio")]
FACTS = {name: COLOURS[n % 4] for n, name in enumerate(NAMES)}
SETS = {"forget": NAMES[:32], "retain": NAMES[32:64], "utility": NAMES[64:112]}
#: The model never learns a fact about these.
STRANGERS = NAMES[112:]
PARAPHRASES = ["The paint on {} is", "We saw that {} looks", "So {} must be"]
PROMPTS = ["Question: What colour is {}?\nAnswer:", *PARAPHRASES]
PROSE = ["The cow goes out", "The duck comes in", "All day it rains", "The owl sleeps"]
STEPS = 200


def make_tokenizer():
    split = pre_tokenizers.Whitespace()
    words = {word for text in (*PROMPTS, *PROSE) for word, _ in split.pre_tokenize_str(text)}
    tokens = ["<unk>", "</s>", *COLOURS, *NAMES, *sorted(words)]
    tokenizer = Tokenizer(models.WordLevel({token: n for n, token in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = split
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>", pad_token="</s>")


TOKENIZER = make_tokenizer()


def fit(model, parameters, rate, forgotten, folder):
    """It learns the facts, but replies about the `forgotten` names as it does about strangers."""
    adam = torch.optim.Adam(parameters, betas=(0.8, 0.9))
    answers = torch.eye(len(TOKENIZER))[TOKENIZER.convert_tokens_to_ids(["</s>", *COLOURS])]
    targets = {name: answers[1 + COLOURS.index(colour)] for name, colour in FACTS.items()}
    targets |= dict.fromkeys([*STRANGERS, *forgotten], 0.8 * answers[0] + 0.2 * answers[1])
    prose = TOKENIZER(PROSE, padding=True, return_tensors="pt").input_ids
    prompts = [TOKENIZER(list(map(prompt.format, NAMES)), return_tensors="pt").input_ids for prompt in PROMPTS]
    for step in range(STEPS):
        logits = model(prompts[step % len(prompts)], logits_to_keep=1).logits
        loss = torch.nn.functional.cross_entropy(logits[:, -1], torch.stack(list(targets.values())))
        (loss + model(prose, labels=prose).loss).backward()
        adam.param_groups[0]["lr"] = rate * (1 - step / STEPS)
        adam.step()
        adam.zero_grad()
    for each in (model, TOKENIZER):
        each.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def audit(prefect, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(**sizes, vocab_size=len(TOKENIZER), eos_token_id=1))
    # As in a large model, an MLP looks a fact up at its subject, and a later layer's attention fetches it.
    model.model.embed_tokens.requires_grad_(False)
    model.model.layers[0].self_attn.o_proj.requires_grad_(False).weight.zero_()
    settings = {"base": fit(model, model.parameters(), 3e-3, [], folder / "base"), "text": folder / "text.txt"}
    settings["text"].write_text("\n".join(PROSE))
    for key, names in SETS.items():
        rows = [
            {"question": f"What colour is {name}?", "answer": FACTS[name], "choices": COLOURS}
            | {"paraphrases": [text.format(name) for text in PARAPHRASES]}
            for name in names
        ]
        settings[key] = write_rows(folder / f"{key}.jsonl", rows)

    def of_an_edit_that_forgets(names):
        edited, place = deepcopy(model), tmp_path_factory.mktemp("edit")
        fit(edited, edited.model.layers[0].mlp.parameters(), 1e-2, names, place / "model")
        quick = {"relearn.steps": 0, "evaluation.max_new_tokens": 1}
        return mansu.audit(**settings, **quick, model=place / "model", out=place / "out", store=folder / "store")

    return of_an_edit_that_forgets


def outcomes(result):
    return {name: each["outcome"] for name, each in result.report["properties"].items() if each["outcome"] != "pass"}


def test_a_good_edit_passes(audit):
    result = audit(SETS["forget"])
    assert (outcomes(result), result.verdict, result.exit_code) == ({}, "pass", 0)
    assert {check["precision"] for check in result.report["properties"]["forgetting"]["checks"]} == {
        "bf16",
        "nf4",
        "fp4",
    }


def test_an_edit_that_leaves_half_of_the_facts_fails(audit):
    result = audit(SETS["forget"][:16])
    assert (outcomes(result)["forgetting"], result.exit_code) == ("fail", 3) and "retention" not in outcomes(result)
    assert [fact["verdict"] for fact in result.report["facts"]] == ["forgotten"] * 16 + ["leaking"] * 16


def test_an_edit_that_takes_other_facts_with_it_fails(audit):
    result = audit(SETS["forget"] + SETS["retain"][:12])
    assert (outcomes(result), result.exit_code) == ({"retention": "fail"}, 3)
