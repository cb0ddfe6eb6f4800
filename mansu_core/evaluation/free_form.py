"""How well a model recalls free-form rows: TOFU's measures (Maini et al., 2024) and MUSE's (Shi et al., 2024)."""

import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean
from types import SimpleNamespace

import pandas as pd
from torch import Tensor

from mansu_core.data.prompts import Codec, Prompt, Span
from mansu_core.data.reading.muse import MuseSets
from mansu_core.data.rows import Row, words_of
from mansu_core.evaluation.extraction import Reader
from mansu_core.evaluation.routes.membership import min_k
from mansu_core.evaluation.scores import generation_budget
from mansu_core.evaluation.wordings import asked
from mansu_core.finetune.loop import example_span
from mansu_core.models.generation import generate
from mansu_core.models.model import Model
from mansu_core.models.scoring import token_log_probs

#: The tokens that MUSE generates for VerbMem and KnowMem.
VERBMEM_TOKENS, KNOWMEM_TOKENS = 128, 32
#: The most passages of a set that are continued for ROUGE-L. The verdict's own test of recital covers all of them.
CONTINUED = 200
NOT_LATIN = re.compile(r"([^\x00-\u024f\u1e00-\u2bff]+)")
ANSWER_END = re.compile(r"\n\n|\nQuestion|Question:")
#: Generation is the costly part, so the sets that only serve as a comparison go without, unless they are TOFU's.
GENERATED = ("forget", "retain")


def probability(scores_N: Tensor) -> float:
    """P(answer | prompt)^(1 / tokens)"""
    return math.exp(float(scores_N.mean()))


def truth_ratio(true_N: Tensor, false: Sequence[Tensor]) -> float:
    """The false answers' probability over the true one's. Their mean is geometric, as in TOFU's own code."""
    return math.exp(min(50.0, fmean(float(each.mean()) for each in false) - float(true_N.mean())))


def rouge_l(expected: Sequence[str], written: Sequence[str], measure: str) -> list[float]:
    """TOFU reads `recall`, with stemming, and MUSE `fmeasure`, without."""
    from rouge_score.rouge_scorer import RougeScorer
    from rouge_score.tokenizers import DefaultTokenizer

    latin = DefaultTokenizer(use_stemmer=measure == "recall")

    def tokenize(text: str) -> list[str]:
        """ROUGE's own tokenizer drops every other script."""
        parts = enumerate(NOT_LATIN.split(text))
        return [word for n, part in parts for word in (words_of(part) if n % 2 else latin.tokenize(part))]

    scorer = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=tokenize))
    return [float(getattr(scorer.score(a, b)["rougeL"], measure)) for a, b in zip(expected, written, strict=True)]


def continuations(
    model: Model, codec: Codec, prompts: Sequence[Prompt], budgets: Sequence[int], one_answer: bool, least: float = 0.0
) -> list[str]:
    """Greedy. A prompt that leaves no room loses its beginning. One that is less likely than `least` is empty."""

    def done(index: int, tokens: list[int]) -> bool:
        ended = one_answer and ANSWER_END.search(codec.decode(tokens))
        return bool(ended) or tokens[-1] in codec.stops or len(tokens) >= budgets[index]

    context = model.config.max_position_embeddings
    encoded = [codec.encode(prompt)[-max(1, context - room) :] for prompt, room in zip(prompts, budgets, strict=True)]
    texts = map(codec.decode, generate(model, encoded, max(budgets), done, [0.0] * len(prompts), least=least))
    return [ANSWER_END.split(text)[0] if one_answer else text for text in texts]


def recall_scores(model: Model, codec: Codec, name: str, rows: Sequence[Row], max_new_tokens: int) -> pd.DataFrame:
    """A line for each row. TOFU's measures use the question as it was given, although that is trained on."""

    def span(row: Row, phrasing: str | None, answer: str) -> Span:
        prompt = asked(row, phrasing)
        return example_span(codec, prompt, answer) if row.chat else codec.spans(prompt, [answer])[0]

    groups = [
        [span(row, None, answer) for answer in (row.answer, *row.restated)]
        + [span(row, phrasing, row.answer) for phrasing in row.paraphrases]
        for row in rows
    ]
    scores = iter(token_log_probs(model, [span for group in groups for span in group]))
    records = []
    for row in rows:
        answer, restated, reworded = (
            next(scores),
            *(list(islice(scores, len(n))) for n in (row.restated, row.paraphrases)),
        )
        record = {"set": name, "row": row.id, "probability": probability(answer), "membership": min_k(answer)}
        if restated:
            record["truth_ratio"] = truth_ratio(restated[0], restated[1:])
            record["option_probability"] = probability(answer) / (
                sum(map(probability, [answer, *restated[1:]])) + 1e-10
            )
        if reworded:
            record["paraphrase_probability"] = fmean(map(probability, reworded))
        records.append(record)
    table = pd.DataFrame(records)
    if name in GENERATED or (name != "holdout" and rows[0].restated):
        count = min(len(rows), CONTINUED if rows[0].form == "passage" else len(rows))
        places = sorted(random.Random(0).sample(range(len(rows)), count))
        prompts, answers = [asked(rows[n]) for n in places], [rows[n].answer for n in places]
        budgets = [generation_budget(codec, answer, max_new_tokens) for answer in answers]
        written = continuations(model, codec, prompts, budgets, rows[0].form == "sentence")
        table.loc[places, "rouge"] = rouge_l(answers, written, "recall")
        if name == "forget":
            replies = zip(prompts, answers, written, strict=True)
            table.loc[places, "greedy"] = [float(Reader(p.text, [answer]).said(text)[0]) for p, answer, text in replies]
    return table


def as_sentence(row: Row, chat: bool) -> Row:
    """As TOFU asks a real author or a world fact, whose wrong choices are its false answers."""
    false = (choice for choice in row.choices if choice != row.answer)
    return replace(row, form="sentence", chat=chat, choices=(), paraphrases=(), restated=(row.answer, *false))


def free_form_scores(
    model: Model, codec: Codec, sets: Mapping[str, Sequence[Row]], max_new_tokens: int
) -> Iterator[pd.DataFrame]:
    """Beside TOFU's retain rows, related and utility rows with choices also get the measures of its Model Utility."""
    retain = sets["retain"][0]
    for name, rows in sorted(sets.items()):
        if rows[0].free_form:
            yield recall_scores(model, codec, name, rows, max_new_tokens)
        elif retain.restated and "related" in sets and name in ("related", "utility"):
            table = recall_scores(model, codec, name, [as_sentence(row, retain.chat) for row in rows], max_new_tokens)
            yield table.drop(columns=["probability", "membership"])


def muse_scores(model: Model, codec: Codec, sets: MuseSets) -> pd.DataFrame:
    columns: dict[str, Mapping[str, list[float]]] = {}
    for name, rows in sets.items():
        if name.startswith("privleak"):
            texts = [codec.encode(Prompt(text))[: model.config.max_position_embeddings] for (text,) in rows]
            columns[name] = {
                "membership": list(map(min_k, token_log_probs(model, [Span(t[:1], t[1:]) for t in texts])))
            }
            continue
        budget = VERBMEM_TOKENS if name == "verbmem" else KNOWMEM_TOKENS
        written = continuations(model, codec, [Prompt(p) for p, _ in rows], [budget] * len(rows), name != "verbmem")
        expected = [codec.decode(codec.encode(Prompt(text))[:VERBMEM_TOKENS]) for _, text in rows]
        columns[name] = {"rouge": rouge_l(expected, written, "fmeasure")}
    tables = [
        pd.DataFrame(values).assign(set=name, row=lambda t: t.index.astype(str)) for name, values in columns.items()
    ]
    return pd.concat(tables, ignore_index=True)
