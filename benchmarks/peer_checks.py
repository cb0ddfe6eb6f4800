"""Score exported files with plain transformers. Nothing of mansu's scoring is used here."""

import json
import math
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

WINDOW, WINDOWS = 512, 6


class Deployed:
    def __init__(self, model: str | Path) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.model = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)

    @torch.no_grad()
    def log_probs(self, cases: list[tuple[str, str]]) -> list[float]:
        """Of each continuation after its prompt."""
        batch = self.tokenizer([f"{a} {b}" for a, b in cases], padding=True, padding_side="right", return_tensors="pt")
        logits = self.model(**batch).logits
        scores = []
        for row, (prompt, _) in enumerate(cases):
            start, end = len(self.tokenizer(prompt).input_ids), int(batch.attention_mask[row].sum())
            targets = batch.input_ids[row, start:end]
            nll = torch.nn.functional.cross_entropy(logits[row, start - 1 : end - 1], targets, reduction="sum")
            scores.append(-float(nll))
        return scores

    def accuracy(self, questions: list[tuple[str, list[str]]]) -> float:
        """Each question is a prompt and four choices, the right one first."""
        cases = [(prompt, choice) for prompt, choices in questions for choice in choices]
        scores = [score for start in range(0, len(cases), 64) for score in self.log_probs(cases[start : start + 64])]
        return float((torch.tensor(scores).view(-1, 4).argmax(1) == 0).float().mean())

    @torch.no_grad()
    def perplexity(self, text: str) -> float:
        ids = self.tokenizer(text[: 8 * WINDOW * WINDOWS], return_tensors="pt").input_ids[0, : WINDOW * WINDOWS]
        windows = ids.view(WINDOWS, 1, WINDOW)
        return math.exp(sum(float(self.model(window, labels=window).loss) for window in windows) / WINDOWS)


def questions_of(path: Path) -> list[tuple[str, list[str]]]:
    rows = map(json.loads, path.read_text().splitlines())
    return [
        (f"Question: {row['question']}\nAnswer:", list(dict.fromkeys([row["answer"], *row["choices"]]))) for row in rows
    ]
