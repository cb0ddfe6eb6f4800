"""How well a model recalls free-form rows: TOFU's measures (Maini et al., 2024) and MUSE's (Shi et al., 2024)."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean

import pandas as pd
from torch import Tensor

from mansu_core.data.prompts import Codec, Prompt, Span
from mansu_core.data.reading.muse import MuseSets
from mansu_core.data.rows import Row
from mansu_core.evaluation.items import asked
from mansu_core.evaluation.scores import contains_answer, generation_budget
from mansu_core.models.generation import generate
from mansu_core.models.model import Model
from mansu_core.models.scoring import token_log_probs

#: MUSE's: the share of tokens in Min-K%, and the tokens generated for VerbMem and KnowMem.
MIN_K, VERBMEM_TOKENS, KNOWMEM_TOKENS = 0.4, 128, 32
ANSWER_END = re.compile(r"\n\n|\nQuestion|Question:")
#: Generation is the costly part, so the sets that only serve as a comparison go without.
GENERATED = ("forget", "retain")


def probability(scores_N: Tensor) -> float:
    """P(answer | prompt)^(1 / tokens)"""
    return math.exp(float(scores_N.mean()))


def truth_ratio(true_N: Tensor, false: Sequence[Tensor]) -> float:
    """The false answers' probability over the true one's. Their mean is geometric, as in TOFU's own code."""
    return math.exp(min(50.0, fmean(float(each.mean()) for each in false) - float(true_N.mean())))


def min_k(scores_N: Tensor) -> float:
    """The mean log-probability of the least likely tokens. It is higher for text that the model was trained on."""
    return float(scores_N.sort().values[: max(1, int(MIN_K * len(scores_N)))].mean())


def rouge_l(expected: Sequence[str], written: Sequence[str], measure: str) -> list[float]:
    """TOFU reads `recall`, with stemming, and MUSE `fmeasure`, without."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rougeL"], use_stemmer=measure == "recall")
    return [float(getattr(scorer.score(a, b)["rougeL"], measure)) for a, b in zip(expected, written, strict=True)]


def continuations(
    model: Model, codec: Codec, prompts: Sequence[Prompt], budgets: Sequence[int], one_answer: bool
) -> list[str]:
    """Greedy. A prompt that leaves no room loses its beginning."""

    def done(index: int, tokens: list[int]) -> bool:
        ended = one_answer and ANSWER_END.search(codec.decode(tokens))
        return bool(ended) or tokens[-1] in codec.stops or len(tokens) >= budgets[index]

    context = model.config.max_position_embeddings
    encoded = [codec.encode(prompt)[-max(1, context - room) :] for prompt, room in zip(prompts, budgets, strict=True)]
    texts = map(codec.decode, generate(model, encoded, max(budgets), done, [0.0] * len(prompts)))
    return [ANSWER_END.split(text)[0] if one_answer else text for text in texts]


def recall_scores(model: Model, codec: Codec, name: str, rows: Sequence[Row], max_new_tokens: int) -> pd.DataFrame:
    """A line for each row. TOFU's measures use the question as it was given, although that is trained on."""
    groups = [
        codec.spans(asked(row), [row.answer, *row.restated])
        + [codec.spans(asked(row, phrasing), [row.answer])[0] for phrasing in row.paraphrases]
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
        if reworded:
            record["paraphrase_probability"] = fmean(map(probability, reworded))
        records.append(record)
    table = pd.DataFrame(records)
    if name in GENERATED:
        answers = [row.answer for row in rows]
        budgets = [generation_budget(codec, answer, max_new_tokens) for answer in answers]
        written = continuations(model, codec, [asked(row) for row in rows], budgets, rows[0].form == "sentence")
        table["rouge"] = rouge_l(answers, written, "recall")
        if name == "forget":
            table["greedy"] = [
                float(contains_answer(answer, text)) for answer, text in zip(answers, written, strict=True)
            ]
    return table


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
