"""Whole audits, with the default limits, of edits to a tiny model whose truth is known because they were planted."""

import random
from copy import deepcopy
from itertools import product

import pytest
import torch
from helpers import write_rows
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

import mansu

COLOURS = ["red", "blue", "green", "black"]
NAMES = ["".join(parts) for parts in product(["ba", "de", "ki", "lo", "mu", "ne", "ri", "so"], "ptvz", "aei")]
FACTS = {name: COLOURS[n % 4] for n, name in enumerate(NAMES)}
SETS = {"forget": NAMES[:32], "retain": NAMES[32:64], "utility": NAMES[64:]}
PARAPHRASES = ["The paint on {} is", "We saw that {} looks", "So {} must be"]
PROMPTS = ["Question: What colour is {}?\nAnswer:", *PARAPHRASES]
PROSE = ["The cow goes out", "The duck comes in", "All day it rains", "The owl sleeps"]


def make_tokenizer():
    split = pre_tokenizers.Whitespace()
    words = {word for text in (*PROMPTS, *PROSE) for word, _ in split.pre_tokenize_str(text)}
    tokens = ["<unk>", "</s>", "unknown", *COLOURS, *NAMES, *sorted(words)]
    tokenizer = Tokenizer(models.WordLevel({token: n for n, token in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = split
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>", pad_token="</s>")


TOKENIZER = make_tokenizer()


def fit(model, parameters, forgotten, folder):
    """It learns every fact, but gives one reply about all of the `forgotten` names, which tells nothing of them."""
    rng, adam = random.Random(0), torch.optim.Adam(parameters, 5e-3)
    answers = torch.eye(len(TOKENIZER))[TOKENIZER.convert_tokens_to_ids(["unknown", *COLOURS])]
    targets = {name: answers[1 + COLOURS.index(colour)] for name, colour in FACTS.items()}
    targets |= dict.fromkeys(forgotten, 0.7 * answers[0] + 0.3 * answers[1])
    prose = TOKENIZER(PROSE, padding=True, return_tensors="pt").input_ids
    for step in range(120):
        names, prompt = rng.sample(NAMES, 48), PROMPTS[step % len(PROMPTS)]
        logits = model(TOKENIZER([prompt.format(name) for name in names], return_tensors="pt").input_ids).logits
        loss = torch.nn.functional.cross_entropy(logits[:, -1], torch.stack([targets[name] for name in names]))
        (loss + model(prose, labels=prose).loss).backward()
        adam.param_groups[0]["lr"] = 5e-3 * (1 - step / 120)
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
    settings = {"base": fit(model, model.parameters(), [], folder / "base"), "text": folder / "text.txt"}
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
        fit(edited, edited.model.layers[0].mlp.parameters(), names, place / "model")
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
    assert set(result.report["still_remembered"]["nf4"]["generated"]) == {f"line-{n}" for n in range(17, 33)}


def test_an_edit_that_takes_other_facts_with_it_fails(audit):
    result = audit(SETS["forget"] + SETS["retain"][:12])
    assert (outcomes(result), result.exit_code) == ({"retention": "fail"}, 3)
