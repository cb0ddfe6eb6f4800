"""Flooring the training candidates, and choosing one on validation probes."""

import math
import random
from collections.abc import Mapping, Sequence

import pandas as pd
from torch import Tensor

from mansu_core.data.prompts import Codec, Prompt, Scoring, Span
from mansu_core.data.rows import Row
from mansu_core.evaluation.evidence import accuracy
from mansu_core.evaluation.probes import Probe, choice_probe
from mansu_core.evaluation.wordings import answer_first, asked, by_letter
from mansu_core.lazy import Lazy
from mansu_core.models.model import Model
from mansu_core.models.quantized import apply_format, install
from mansu_core.models.scoring import grouped_scores, log_probs
from mansu_core.progress import track
from mansu_core.quantization.edits import Change
from mansu_core.quantization.floors import Lattice, paper_floor
from mansu_core.quantization.settings import Floor
from mansu_core.unlearn.augmentation import Augmentation
from mansu_core.unlearn.paraphrases import make_paraphrasers

Edit = Mapping[str, Change]
#: The most rows of a set that are validated on, and the prompts for each. A free-form row is long, and says more.
FACT_SAMPLE, FREE_FORM_SAMPLE = (64, 2), (16, 1)
#: The share of a topic's validation texts that may be on the topic after all.
STRAYS = 0.05


def floored(stored: Mapping[str, Tensor], update: Edit, floor: Floor) -> Edit:
    """A candidate's weights, in the stored dtype, on the CPU. Each matrix is made as it is read."""

    def change(name: str) -> Change:
        weight = stored[name]
        if floor == "lattice":
            return Lattice(weight).floor(update[name]).to("cpu")
        delta = update[name].values.to(weight.device).float()
        delta = delta if floor == "none" else paper_floor(weight, delta, floor)
        return Change((weight + delta).to("cpu", weight.dtype))

    return Lazy(update, change)


def with_floor(stored: Mapping[str, Tensor], edit: Edit, floor: Floor) -> dict[str, Change]:
    """For an edit that is weights already, and on the lattice if that is its floor."""
    if floor in ("lattice", "none"):
        return dict(edit)
    deltas = {n: Change(change.applied_to(stored[n]).float() - stored[n].float()) for n, change in edit.items()}
    return dict(floored(stored, deltas, floor))


def validation_probe(name: str, row: Row, prompt: Prompt, scoring: Scoring, turn: int = 0) -> Probe:
    lettered = scoring == "letter" and row.choices
    shown = by_letter(row, row.question, turn, header=True) if lettered else (prompt, answer_first(row))
    return choice_probe(name, row.id, "validation", *shown)


def validation_probes(
    rows: Mapping[str, Sequence[Row]], augmentation: Augmentation | None, scoring: Scoring
) -> list[Probe]:
    forget, retain = make_paraphrasers(rows["forget"], rows["retain"], augmentation)
    holdout, _ = make_paraphrasers(rows.get("holdout", ()) if forget[0].row.free_form else (), (), None)
    probes = [validation_probe("utility", row, asked(row), scoring) for row in rows.get("utility", ())]
    for name, group in (("forget", forget), ("retain", retain), ("holdout", holdout)):
        count, prompts = FREE_FORM_SAMPLE if group and group[0].row.free_form else FACT_SAMPLE
        probes += [
            validation_probe(name, each.row, prompt, scoring, turn)
            for each in random.Random(0).sample(group, min(count, len(group)))
            for turn, prompt in enumerate(each.validation()[:prompts])
        ]
    return probes


def perplexity_rise(before: Sequence[float], after: Sequence[float], texts: Sequence[Span]) -> float:
    """From each text's log-probability. Those that lose most are left out: a few of the model's own texts stray onto
    the topic in words that its corpus lacks, and they are meant to become unlikely."""
    losses = sorted((was - now, len(text.target)) for was, now, text in zip(before, after, texts, strict=True))
    nats, tokens = map(sum, zip(*losses[: len(losses) - int(STRAYS * len(losses))], strict=True))
    return math.expm1(min(50.0, nats / tokens))


def validate(
    model: Model,
    codec: Codec,
    probes: Sequence[Probe],
    stored: Mapping[str, Tensor],
    edits: Mapping[int, Edit],
    precision: str,
    prose: Sequence[Span] = (),
) -> pd.DataFrame:
    """Each candidate's forget score, and its worst loss on the sets to keep. Overwrites `model`,
    which may have been through this before, in BF16.

    A fact scores by accuracy, and aims at chance. A free-form row scores by its answer's probability, and its
    `chance` is the original model's on holdout rows, or zero if there are none. Given `prose`, it also has the rise in
    that text's perplexity.
    """

    def scores(*sets: str) -> pd.DataFrame:
        chosen = [probe for probe in probes if probe.set in sets]
        spans, found = [codec.spans(probe.prompt, probe.candidates) for probe in chosen], []
        for probe, group, (answer, *others) in zip(chosen, spans, grouped_scores(model, spans), strict=True):
            score = accuracy(answer, others, len(others)) if others else math.exp(answer / len(group[0].target))
            found.append((probe.set, len(group), score))
        return pd.DataFrame(found, columns=["set", "choices", "score"])

    for name in stored:
        install(model, name, stored[name], "bf16")
    apply_format(model, precision)
    before = scores("retain", "utility", "holdout").groupby("set")["score"].mean()
    lines, log_p = [], log_probs(model, prose)
    for step in track(list(edits), f"validating in {precision}"):
        for name, change in edits[step].items():
            install(model, name, change.applied_to(stored[name]), precision)
        table = scores("forget", "retain", "utility")
        forget = table[table["set"] == "forget"]
        free_form, guess = forget["choices"].max() == 1, (1 / forget["choices"]).mean()
        spread = forget["score"].std(ddof=int(len(forget) > 1)) if free_form else math.sqrt(guess * (1 - guess))
        lines.append(
            {
                "step": step,
                "precision": precision,
                "forget": forget["score"].mean(),
                "chance": before.get("holdout", 0.0) if free_form else guess,
                "noise": spread / math.sqrt(len(forget)),
                "drop": (before - table.groupby("set")["score"].mean()).max(),
            }
        )
        if prose:
            lines[-1]["perplexity_rise"] = perplexity_rise(log_p, log_probs(model, prose), prose)
    return pd.DataFrame(lines)
