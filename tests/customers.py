"""Made-up customers, and a tiny model that recites their records."""

import csv
import random

import torch
from helpers import ARCHITECTURES, GROUPED, save_tiny

from mansu_core.data.prompts import Prompt, load_codec
from mansu_core.finetune.loop import example_span, fine_tune
from mansu_core.finetune.settings import Recipe
from mansu_core.finetune.trace import make_trace
from mansu_core.finetune.tunable import make_tunable
from mansu_core.models.model import load_model

NAMES = ("Zoë Quill", "Bram Oduya", "Kiko Lusp", "Tavi Renk", "Milo Varga", "Dena Hult", "Ivo Pask", "Suri Wend")
PEOPLE = [
    {
        "id": f"C-{n}",
        "name": name,
        "phone": f"{random.Random(n).randrange(10**5, 10**6)}",
        "town": ("moo", "baa", "oink", "hoot")[n % 4],
    }
    for n, name in enumerate(NAMES)
]
SENTENCES = {"phone": "Ring {name} on", "town": "{name} is in"}
LINES = [f"{start.format(**person)} {person[field]}" for person in PEOPLE for field, start in SENTENCES.items()]


def write_table(path, people=PEOPLE):
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, list(people[0]))
        table.writeheader()
        table.writerows(people)
    return path


def base_model(folder):
    ARCHITECTURES["llama"], usual = GROUPED | {"intermediate_size": 512}, ARCHITECTURES["llama"]
    try:
        save_tiny("llama", folder, torch.float32)
    finally:
        ARCHITECTURES["llama"] = usual
    return folder


def tuned_model(folder, lines=LINES):
    model, codec = load_model(base_model(folder), "cpu", "float32"), load_codec(folder)
    spans = [example_span(codec, Prompt(""), line) for line in lines]
    recipe = Recipe(epochs=120, batch_size=16, learning_rate=0.003)
    fine_tune(make_tunable(model, None), spans, make_trace(recipe, spans, len(spans), 0))
    model.hf.save_pretrained(folder)
    return folder


def completed(folder):
    """By transformers' own greedy decoding."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer, found = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder), set()
    for person in PEOPLE:
        for field, start in SENTENCES.items():
            written = model.generate(
                **tokenizer(start.format(**person), return_tensors="pt"), max_new_tokens=8, do_sample=False
            )
            if person[field] in tokenizer.decode(written[0]):
                found.add((person["id"], field))
    return found
