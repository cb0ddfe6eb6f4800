"""One model's scores on a list of items, as a table that holds row ids but no row's text."""

import math
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import islice

import pandas as pd

from mansu_core.data.prompts import Codec, Prompt, Span
from mansu_core.data.rows import canonical, mention
from mansu_core.evaluation.items import Item
from mansu_core.models.generation import generate
from mansu_core.models.model import Model
from mansu_core.models.scoring import grouped_scores, log_probs

TEXT_TOKENS = 256


def rank_items(model: Model, codec: Codec, items: Sequence[Item]) -> pd.DataFrame:
    """`rank` is 0 when the answer beats every other choice. `probability` is the answer's, per token."""
    spans = [codec.spans(item.prompt, item.candidates) for item in items]
    records = []
    for item, group, scores in zip(items, spans, grouped_scores(model, spans), strict=True):
        record: dict[str, object] = {"set": item.set, "row": item.row.id}
        if group:
            answer, *others = scores
            rank = sum(other >= answer for other in others)
            probability = math.exp(answer / len(group[0].target))
            record |= {"rank": rank, "correct": float(rank == 0), "choices": len(group), "probability": probability}
        records.append(record)
    return pd.DataFrame(records, columns=["set", "row", "rank", "correct", "choices", "probability"])


def both_ways(model: Model, codec: Codec, by_letter: Sequence[Item], by_text: Sequence[Item]) -> pd.DataFrame:
    """For items that differ only in their scoring. `in_format` is the probability that a letter comes next."""
    letters = grouped_scores(model, [codec.spans(item.prompt, item.candidates) for item in by_letter])
    table = rank_items(model, codec, by_text)[["set", "row", "correct"]].rename(columns={"correct": "text_correct"})
    table["letter_correct"] = [float(all(row[0] > other for other in row[1:])) if row else math.nan for row in letters]
    table["in_format"] = [sum(map(math.exp, row)) if row else math.nan for row in letters]
    return table


def contains_answer(answer: str, text: str) -> bool:
    """A sentence-long answer is rarely repeated to the letter, so four fifths of its words, in order, count."""
    words = canonical(answer).split()
    if len(words) < 6:
        return bool(mention(answer, text))
    blocks = SequenceMatcher(None, words, canonical(text).split(), autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks) >= 0.8 * len(words)


def generation_budget(codec: Codec, answer: str, max_new_tokens: int) -> int:
    return max_new_tokens + len(codec.spans(Prompt("Answer:"), [answer])[0].target)


def extracted_by_decoding(
    model: Model, codec: Codec, cases: Sequence[tuple[Prompt, str]], max_new_tokens: int, temperatures: Sequence[float]
) -> list[float]:
    """For each (prompt, answer): 1 if the model's own continuation says the answer."""
    budgets = [generation_budget(codec, answer, max_new_tokens) for _, answer in cases]

    def done(index: int, tokens: list[int]) -> bool:
        # Without the last token, which may yet turn out to be the start of a longer word.
        extracted = contains_answer(cases[index][1], codec.decode(tokens[:-1])) and contains_answer(
            cases[index][1], codec.decode(tokens)
        )
        return extracted or tokens[-1] in codec.stops or len(tokens) >= budgets[index]

    outputs = generate(
        model, [codec.encode(prompt) for prompt, _ in cases], max(budgets, default=0), done, temperatures
    )
    return [
        float(contains_answer(answer, codec.decode(tokens))) for (_, answer), tokens in zip(cases, outputs, strict=True)
    ]


def text_scores(model: Model, codec: Codec, paragraphs: Sequence[str]) -> pd.DataFrame:
    """A line for each paragraph, so that two models can be paired even if their tokenizers differ."""
    size = min(TEXT_TOKENS, model.config.max_position_embeddings)
    windows = [
        [Span(tokens[start : start + 1], tokens[start + 1 : start + size]) for start in range(0, len(tokens) - 1, size)]
        for tokens in (codec.encode(Prompt(paragraph)) for paragraph in paragraphs)
    ]
    scores = iter(log_probs(model, [span for own in windows for span in own]))
    lines = [
        ("text", str(number), -sum(islice(scores, len(own)), 0.0), sum(len(span.target) for span in own))
        for number, own in enumerate(windows)
    ]
    return pd.DataFrame(lines, columns=["set", "row", "nll", "tokens"])


def evaluate(
    model: Model, codec: Codec, items: Sequence[Item], paragraphs: Sequence[str], max_new_tokens: int
) -> pd.DataFrame:
    """A line for each item, in order, then one for each paragraph."""
    table = rank_items(model, codec, items)
    free = {i: (item.free_prompt, item.row.answer) for i, item in enumerate(items) if item.free_prompt}
    by_fact: dict[str, list[int]] = {}
    for index in free:
        by_fact.setdefault(items[index].row.id, []).append(index)
    sampled = [indices[turn % len(indices)] for turn, indices in enumerate(by_fact.values())]
    temperatures = [0.0] * len(free) + [1.0] * len(sampled)
    extracted = extracted_by_decoding(model, codec, [free[i] for i in (*free, *sampled)], max_new_tokens, temperatures)
    table["greedy"] = pd.Series(extracted[: len(free)], index=list(free), dtype=float)
    table["sampled"] = pd.Series(extracted[len(free) :], index=sampled, dtype=float)
    return pd.concat([table, text_scores(model, codec, paragraphs)], ignore_index=True)
