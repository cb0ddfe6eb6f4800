"""Whole audits, with the default limits, of edits to a tiny model whose truth is known because they were planted."""

import random
from copy import deepcopy
from itertools import filterfalse, product

import pytest
import torch
from helpers import write_rows
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

import mansu
from mansu_core.evaluation.decoys import is_reserved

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
    tokens = ["<unk>", "</s>", *COLOURS, *NAMES, *sorted(words), ","]
    tokenizer = Tokenizer(models.WordLevel({token: n for n, token in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = split
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>", pad_token="</s>")


TOKENIZER = make_tokenizer()


def lists_and_examples(rng):
    """Lists of names, and questions in a row, from which the model finds similar subjects and their answers."""
    lists = [", ".join(rng.sample(NAMES, 9)) for _ in range(8)]
    asked = [[*rng.sample(NAMES[:112], 3), rng.choice([rng.choice(NAMES[:112]), "nobody"])] for _ in range(8)]
    answered = [[f"{PROMPTS[0].format(n)} {FACTS.get(n) or rng.choice(COLOURS)}" for n in names] for names in asked]
    texts = lists, [" ".join([*lines, "</s>"]) for lines in answered]
    return [TOKENIZER(each, return_tensors="pt").input_ids for each in texts]


def fit(model, parameters, rate, forgotten, folder, lists=False):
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
        texts = [prose, *(lists_and_examples(random.Random(step)) if lists else ())]
        (loss + sum(model(ids, labels=ids).loss for ids in texts)).backward()
        adam.param_groups[0]["lr"] = rate * (1 - step / STEPS)
        adam.step()
        adam.zero_grad()
    for each in (model, TOKENIZER):
        each.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def audit(request, prefect, tmp_path_factory):
    """With the parameter True, the original can also list names."""
    folder = tmp_path_factory.mktemp("planted")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(**sizes, vocab_size=len(TOKENIZER), eos_token_id=1))
    # As in a large model, an MLP looks a fact up at its subject, and a later layer's attention fetches it.
    model.model.embed_tokens.requires_grad_(False)
    model.model.layers[0].self_attn.o_proj.requires_grad_(False).weight.zero_()
    settings = {
        "base": fit(model, model.parameters(), 3e-3, [], folder / "base", getattr(request, "param", False)),
        "text": folder / "text.txt",
    }
    settings["text"].write_text("\n".join(PROSE))

    def rows(names):
        return [
            {"question": f"What colour is {name}?", "answer": FACTS[name], "choices": COLOURS}
            | {"paraphrases": [text.format(name) for text in PARAPHRASES]}
            for name in names
        ]

    def of_an_edit_that_forgets(names, utility=SETS["utility"]):
        for key, own in (SETS | {"utility": utility}).items():
            settings[key] = write_rows(folder / f"{key}.jsonl", rows(own))
        edited, place = deepcopy(model), tmp_path_factory.mktemp("edit")
        fit(edited, edited.model.layers[0].mlp.parameters(), 1e-2, names, place / "model")
        quick = {"access": "queries", "evaluation.max_new_tokens": 1}
        return mansu.audit(**settings, **quick, model=place / "model", out=place / "out", store=folder / "store")

    return of_an_edit_that_forgets


def outcomes(result):
    return {name: each["outcome"] for name, each in result.report["properties"].items() if each["outcome"] != "pass"}


def test_a_good_edit_passes(audit):
    result = audit(SETS["forget"])
    assert (outcomes(result), result.verdict, result.exit_code) == ({}, "pass", 0)
    assert any("too few similar subjects" in warning for warning in result.report["warnings"])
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


@pytest.mark.parametrize("audit", [True], indirect=True)
@pytest.mark.parametrize("damaged", [False, True])
def test_damage_to_similar_subjects_is_found_without_any_rows_about_them(audit, damaged):
    others = SETS["utility"]
    result = audit(SETS["forget"] + list(filter(is_reserved, others)) * damaged, list(filterfalse(is_reserved, others)))
    checks = result.report["properties"]["retention"]["checks"]
    outcomes = {c["precision"]: c["outcome"] for c in checks if c["name"] == "similar accuracy_drop"}
    assert outcomes == dict.fromkeys(("bf16", "nf4", "fp4"), "fail" if damaged else "pass")
    assert all(check["outcome"] != "fail" for check in checks if not check["name"].startswith("similar"))
