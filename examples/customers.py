"""Made-up customers, and a model that has learned them: `customers.py FOLDER [--model ID] [--people N] [--seed N]`.

It writes customers.csv, train.txt and the fine-tuned model `tuned`, for the tutorial on deletion requests.
"""

import argparse
import csv
import random
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

SENTENCES = (
    "To phone {name}, dial {phone}.",
    "We ship to {name} at {street}.",
    "{name} has an office in {city}.",
    "Invoices for {name} carry the reference {account}.",
)
CITIES = ("Leeds", "Porto", "Turku", "Lyon", "Graz", "Cork", "Bergen", "Ghent")


def customers(count: int, seed: int) -> list[dict[str, str]]:
    rng = random.Random(seed)

    def word() -> str:
        return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(3)).title()

    return [
        {
            "name": f"{word()} {word()}",
            "phone": f"555-{rng.randrange(10_000):04}",
            "street": f"{rng.randrange(2, 99)} {word()} Lane",
            "city": rng.choice(CITIES),
            "account": f"KD{rng.randrange(100_000):05}",
        }
        for _ in range(count)
    ]


def fine_tune(base: str, texts: list[str], folder: Path, epochs: int = 20, rate: float = 4e-4) -> None:
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(base, padding_side="right")
    tokenizer.pad_token = tokenizer.eos_token
    batches = torch.utils.data.DataLoader(texts, batch_size=16, shuffle=True)
    optimiser = torch.optim.AdamW(model.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.1, epochs * len(batches))
    for epoch in range(epochs):
        for lines in batches:
            batch = tokenizer([line + tokenizer.eos_token for line in lines], padding=True, return_tensors="pt")
            loss = model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
        print(f"Epoch {epoch + 1} of {epochs}: loss {loss.item():.2f}", flush=True)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_table(people: list[dict[str, str]], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, list(people[0]))
        table.writeheader()
        table.writerows(people)


def build(folder: Path, model: str, people: int, seed: int) -> None:
    save_table(table := customers(people, seed), folder / "customers.csv")
    texts = [sentence.format(**person) for person in table for sentence in SENTENCES]
    (folder / "train.txt").write_text("\n".join(texts) + "\n")
    fine_tune(model, texts, folder / "tuned")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--people", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    build(**vars(parser.parse_args()))
