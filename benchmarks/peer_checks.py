"""Score exported files with plain transformers and real 4-bit layers. Nothing of mansu's scoring is used here."""

import json
import math
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

WINDOW, WINDOWS = 512, 8


class Deployed:
    """A model as a user would load it: as it is, or with `load_in_4bit`."""

    def __init__(self, model: str | Path, precision: str) -> None:
        four_bits = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=precision)}
        options = {} if precision == "bf16" else four_bits
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.model = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32, device_map="auto", **options)

    @torch.no_grad()
    def log_probs(self, cases: list[tuple[str, str]]) -> list[float]:
        """Of each continuation after its prompt."""
        batch = self.tokenizer([f"{a} {b}" for a, b in cases], padding=True, padding_side="right", return_tensors="pt")
        batch = batch.to(self.model.device)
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
        windows = ids.view(WINDOWS, 1, WINDOW).to(self.model.device)
        return math.exp(sum(float(self.model(window, labels=window).loss) for window in windows) / WINDOWS)


def questions_of(path: Path, other_choices: bool = False) -> list[tuple[str, list[str]]]:
    """Each row's paraphrases, or else its question. `other_choices` are the next three rows' answers."""
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    questions = []
    for number, row in enumerate(rows):
        pool = [each["answer"] for each in rows[number:] + rows] if other_choices else row["choices"]
        choices = list(dict.fromkeys([row["answer"], *pool]))[:4]
        for wording in row.get("paraphrases") or [row["question"]]:
            questions.append((f"Question: {wording}\nAnswer:" if wording[-1] in "?." else wording, choices))
    return questions
