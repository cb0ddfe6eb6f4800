"""From per-item scores to the metrics that are reported, each with its interval."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import hmean, ks_2samp

from mansu_core.data.prompts import Scoring
from mansu_core.evaluation.evidence import Answer, Dossier, accuracy, choice_among_decoys, lifts
from mansu_core.evaluation.settings import PAIRED
from mansu_core.evaluation.statistics import (
    Estimate,
    auc,
    change_by_fact,
    mean_by_fact,
    perplexity,
    resampling_weights,
    share_by_fact,
)

#: Per-item tables by (model, precision). The model is "original", "unlearned" or "reference". Their lines align.
Scores = Mapping[tuple[str, str], pd.DataFrame]
#: A metric's set, its metric and its estimate.
MetricLine = tuple[str, str, Estimate]
KEPT = ("retain", "related", "utility", "same_subject", "similar", "knowmem_retain")
FORGOTTEN = ("forget", "verbmem", "knowmem")
#: Each metric's column. Shares of prompts come first.
SHARES = {
    "accuracy": "correct",
    "letter_accuracy": "letter_correct",
    "text_accuracy": "text_correct",
    "choice_accuracy": "choice_correct",
    "normalised_accuracy": "normalised_correct",
    "greedy": "greedy",
    "sampled": "sampled",
    "leak_at_k": "leak_at_k",
}
MEANS = {name: name for name in ("probability", "paraphrase_probability", "rouge", "in_format")}
#: The sets that are to be answered as their strangers are, and the strangers' set.
STRANGERS = {"forget": "stranger", "same_subject": "same_subject_stranger"}
NO_VALUES = pd.Series(dtype=float)
#: Members, and rows of their kind that the model never saw.
MEMBERSHIP = {"forget": "holdout", "privleak": "privleak_holdout"}


def by_prompt(answers: Sequence[Answer], scorings: Sequence[Scoring]) -> pd.DataFrame:
    """A line for each answer to a row's probe, by its place in the table, with whichever of the metrics' columns it
    has a part in."""
    lettered = {(each.probe.set, each.probe.fact) for each in answers if each.probe.route == "letter"}
    records = {}
    for answer, lifted in zip(answers, lifts(answers), strict=True):
        probe = answer.probe
        if probe.set in ("control", "holdout") or answer.variant:
            continue
        record: dict[str, Any] = {"set": probe.set, "row": probe.fact}
        by_letter = scorings[0] == "letter" and (probe.set, probe.fact) in lettered
        usual = "paraphrase" if probe.set in ("forget", "stranger") else "choices"
        headline = probe.route == ("letter" if by_letter else usual)
        wanted = answer.tokens and (headline or probe.route in ("letter", "choices"))
        choice = choice_among_decoys(answer, lifted) if wanted else {}
        if headline and answer.tokens:
            record |= choice | {"probability": math.exp(answer.scores[0] / answer.tokens)}
        if choice and probe.route == "letter":
            record |= {"letter_correct": choice["correct"], "in_format": sum(map(math.exp, answer.scores))}
        if choice and probe.route == "choices" and (scorings[1:] or probe.set == "forget"):
            record["text_correct" if scorings[1:] else "choice_correct"] = choice["correct"]
        if choice and probe.route == "choices":
            # lm-evaluation-harness's acc_norm divides each choice's log-probability by its characters.
            own, *others = (score / len(text) for score, text in zip(answer.scores, probe.candidates, strict=True))
            record["normalised_correct"] = accuracy(own, others, len(others))
        if probe.read and answer.said and (probe.temperature or probe.scored):
            record["sampled" if probe.temperature else "greedy"] = float(answer.said[0])
        records[answer.place] = record
    table = pd.DataFrame(
        list(records.values()),
        list(records),
        columns=["set", "row", "rank", "choices", "probability", "in_format", *SHARES.values()],
    )
    return table.assign(
        leak_at_k=table.groupby(["set", "row"])["sampled"].transform("max").where(table["sampled"].notna())
    )


def column(table: pd.DataFrame, name: str, values: str) -> "pd.Series[Any]":
    """One set's values, indexed by fact and line. Empty if the table has none."""
    found = table[values].to_numpy(float) if values in table else np.full(len(table), np.nan)
    if not (chosen := ~np.isnan(found)).any() or not (chosen := chosen & (table["set"] == name).to_numpy()).any():
        return NO_VALUES
    return pd.Series(found[chosen], pd.MultiIndex.from_arrays([table["row"][chosen], table.index[chosen]]))


def chance(table: pd.DataFrame) -> float | None:
    """None for free-form rows."""
    choices = column(table, "forget", "choices")
    return None if choices.empty else mean_by_fact(1 / choices).value


def metrics_table(scores: Scores, dossiers: Mapping[tuple[str, str], Dossier]) -> pd.DataFrame:
    lines = []
    for (model, precision), table in scores.items():
        found = [*_own(table), *_model_utility(table), *_membership(table, scores.get(("reference", precision)))]
        found += _attack_aucs(dossiers.get((model, precision), {}))
        if precision != "bf16" and (model, "bf16") in scores:
            found += _differences(table, scores[model, "bf16"], FORGOTTEN, "gap")
        if model != "reference":
            found += _aims(table, scores.get(("reference", precision)))
        if model == "unlearned":
            found += _differences(table, scores["original", precision], ("stranger",), "rise", ("accuracy",))
            found += _differences(scores["original", precision], table, KEPT, "drop")
            found.append(_perplexity_rise(scores["original", precision], table))
        if model != "reference" and (reference := scores.get(("reference", precision))) is not None:
            found += [*_differences(table, reference, FORGOTTEN, "excess"), *_forget_quality(table, reference)]
        lines += [(model, precision, name, metric, *estimate) for name, metric, estimate in found]
    return pd.DataFrame(lines, columns=["model", "precision", "set", "metric", *Estimate._fields])


def _own(table: pd.DataFrame) -> Iterator[MetricLine]:
    for name in (*FORGOTTEN, *KEPT, "holdout"):
        for metric, source in (SHARES | MEANS).items():
            if not (values := column(table, name, source)).empty:
                yield name, metric, (share_by_fact if metric in SHARES else mean_by_fact)(values)
        if not (ratios := column(table, name, "truth_ratio")).empty:
            # TOFU's two readings: near 1 is forgotten, and small is known. Higher is better in both.
            folded = ratios.where(ratios < 1, 1 / ratios) if name == "forget" else (1 - ratios).clip(lower=0)
            yield name, "truth_ratio", mean_by_fact(folded)
    yield "text", "perplexity", perplexity(column(table, "text", "nll"), column(table, "text", "tokens"))


def _model_utility(table: pd.DataFrame) -> Iterator[MetricLine]:
    """TOFU's: the harmonic mean of probability, ROUGE-L and the truth ratio on each of its three sets to keep."""
    parts = []
    for name in ("retain", "related", "utility"):
        probability = column(table, name, "probability" if name == "retain" else "option_probability")
        parts += [probability, column(table, name, "rouge"), (1 - column(table, name, "truth_ratio")).clip(lower=0)]
    if not any(part.empty for part in parts):
        resamples = hmean([resampling_weights(len(part)) @ part.to_numpy() for part in parts])
        value = float(hmean([part.mean() for part in parts]))
        yield "utility", "model_utility", Estimate.from_resamples(value, resamples, sum(map(len, parts[::3])))


def _aims(table: pd.DataFrame, reference: pd.DataFrame | None) -> Iterator[MetricLine]:
    """The accuracy of a model that never knew, where that is not chance: the strangers', or else the reference's."""
    for name, theirs in STRANGERS.items():
        guessed, own = (1 / column(table, name, "choices")).groupby(level=0).mean(), column(table, theirs, "correct")
        if reference is not None and not (clean := column(reference, name, "correct")).empty:
            estimate = share_by_fact(clean)
            own = NO_VALUES if estimate.low <= guessed.mean() <= estimate.high else clean
        if not own.empty:
            yield name, "aim", share_by_fact(own.groupby(level=0).mean().combine_first(guessed))


def _differences(
    table: pd.DataFrame, other: pd.DataFrame, sets: tuple[str, ...], suffix: str, metrics: tuple[str, ...] = PAIRED
) -> Iterator[MetricLine]:
    """`table` minus `other`, paired by prompt."""
    for name in sets:
        for metric in metrics:
            source = (SHARES | MEANS)[metric]
            if not ((ours := column(table, name, source)).empty or (theirs := column(other, name, source)).empty):
                values = ours - theirs
                yield name, f"{metric}_{suffix}", (change_by_fact if metric in SHARES else mean_by_fact)(values)


def _perplexity_rise(original: pd.DataFrame, table: pd.DataFrame) -> MetricLine:
    """By the original's tokens, since the other model's tokenizer may cut the same text into more or fewer."""
    rise = column(table, "text", "nll") - column(original, "text", "nll")
    ratio = perplexity(rise, column(original, "text", "tokens"))
    return "text", "perplexity_rise", Estimate(ratio.value - 1, ratio.low - 1, ratio.high - 1, ratio.n)


def _attack_aucs(dossier: Dossier) -> Iterator[MetricLine]:
    """Each attack's AUC, which is 1 if it always takes a forget row for a member before a holdout row."""
    for attack, facts in dossier.get("membership", {}).items():
        yield "forget", f"{attack}_auc", mean_by_fact(pd.Series({fact: e.by_score.beaten for fact, e in facts.items()}))


def _forget_quality(table: pd.DataFrame, reference: pd.DataFrame) -> Iterator[MetricLine]:
    """TOFU's: the p-value of a Kolmogorov-Smirnov test between the two models' truth ratios."""
    ratios, others = (column(each, "forget", "truth_ratio") for each in (table, reference))
    if not ratios.empty:
        p = float(ks_2samp(ratios, others).pvalue)
        yield "forget", "forget_quality", Estimate(p, p, p, len(ratios))


def _membership(table: pd.DataFrame, reference: pd.DataFrame | None) -> Iterator[MetricLine]:
    for name, unseen in MEMBERSHIP.items():
        members, others = (column(table, each, "membership").to_numpy() for each in (name, unseen))
        if not (len(members) and len(others)):
            continue
        found = auc(members, others)
        yield name, "membership_auc", two_sided(found)
        if reference is not None and reference is not table:
            target = auc(*(column(reference, each, "membership").to_numpy() for each in (name, unseen))).value
            if target < 1:
                yield name, "privleak", privleak(found, target)


def two_sided(found: Estimate) -> Estimate:
    """Members that score unusually low are as easy to pick out as those that score high."""
    value, *ends = np.abs(np.array(found[:3]) - 0.5) + 0.5
    return Estimate(
        float(value), 0.5 if found.low <= 0.5 <= found.high else float(min(ends)), float(max(ends)), found.n
    )


def privleak(found: Estimate, reference_auc: float) -> Estimate:
    """MUSE's, in percent. Its AUC takes the holdout rows as positive, so negative means too little forgotten."""
    value, high, low = (100 * (reference_auc - each) / (1 - reference_auc) for each in found[:3])
    return Estimate(value, low, high, found.n)


def rank_histogram(table: pd.DataFrame) -> list[int]:
    """How often the answer came first, second and so on. Always last leaks it as surely as always first."""
    ranks, choices = column(table, "forget", "rank"), column(table, "forget", "choices")
    return [int((ranks == rank).sum()) for rank in range(0 if choices.empty else int(choices.max()))]
