"""Each step's time beside its peer's or its baseline's, on SmolLM2-135M-Instruct: `speed.py [SECTION ...]`.

`library` and `scoring` read public data from MANSU_TEST_DATA. `library` also needs the EAP-IG library, in this
Python or in the one that MANSU_EAP_PYTHON names.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from ratios import Line, at_least, at_most, fastest, run_sections
from running import HERE
from subjects import CAPITALS

import mansu
from mansu.cli import DEMO_MODEL, silence_libraries
from mansu_core.circuits.attribution import eap_ig, logit_difference
from mansu_core.circuits.fisher import diagonal_fisher
from mansu_core.circuits.graph import layer_scores, top_layers
from mansu_core.circuits.pairs import make_pairs
from mansu_core.data.prompts import Codec, Span, load_codec
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.sources import read_source
from mansu_core.data.rows import Row
from mansu_core.evaluation.wordings import answer_first, answer_span, asked
from mansu_core.models.batching import padded, padded_batches, run_tree
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.model import Model, load_model
from mansu_core.models.scoring import grouped_scores
from mansu_core.models.weights import stored_matrices
from mansu_core.unlearn.augmentation import augment
from mansu_core.unlearn.method import TrainingPlan, TrainSettings
from mansu_core.unlearn.methods import METHODS
from mansu_core.unlearn.objectives.base import Setup
from mansu_core.unlearn.training import Stepper, make_optimiser
from mansu_tasks.store.artifacts import Store

SCORED_ROWS = 64


def loaded() -> tuple[Model, Codec]:
    folder = open_checkpoint(DEMO_MODEL).folder
    return load_model(folder, "cpu", "float32"), load_codec(folder)


def capital_rows(name: str) -> list[Row]:
    return read_source(CAPITALS[name], Columns()).questions


def demo_circuit(model: Model, codec: Codec) -> list[str]:
    scores_SL = eap_ig(model, make_pairs(codec, capital_rows("forget"), 8), 2, at_subject=True).mean(0)
    return model.layout.circuit_weights(top_layers(layer_scores(scores_SL.tolist()), 10))


def public(path: str) -> Path | None:
    if not os.environ.get("MANSU_TEST_DATA"):
        print(f"Skipped: {path} is read from MANSU_TEST_DATA, which is not set.")
        return None
    return Path(os.environ["MANSU_TEST_DATA"], path)


def library() -> Iterator[Line]:
    python = os.environ.get("MANSU_EAP_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import eap"], capture_output=True).returncode:
        print("Skipped: the EAP-IG library cannot be imported.")
    elif pairs := public("reference/smollm2-135m.pairs.jsonl"):
        script, given = HERE / "attributing.py", (open_checkpoint(DEMO_MODEL).folder, pairs)
        ours, theirs = (
            json.loads(subprocess.check_output([runner, script, who, *given]).splitlines()[-1])
            for runner, who in ((sys.executable, "ours"), (python, "library"))
        )
        same = torch.allclose(torch.tensor(ours["layers"]), torch.tensor(theirs["layers"]), rtol=1e-3)
        detail = f"{ours['seconds']:.1f} s against {theirs['seconds']:.1f} s. The same scores: {same}."
        yield at_least("attribution against EAP-IG", theirs["seconds"] / ours["seconds"], 15, detail, same)
        detail = f"{ours['gigabytes']:.2f} GB against {theirs['gigabytes']:.2f} GB."
        yield at_most("attribution's memory against EAP-IG", ours["gigabytes"] / theirs["gigabytes"], 0.5, detail)


def attribution() -> Iterator[Line]:
    model, codec = loaded()
    pairs = make_pairs(codec, capital_rows("forget"), 16)

    def bare() -> None:
        for batch in padded_batches(model, pairs, lambda pair: len(pair.clean)):
            embedded = model.decoder.get_input_embeddings()(padded(model, [pair.clean for pair in batch]))
            model.decoder(inputs_embeds=embedded, use_cache=False)
            for _ in range(5):
                hidden_PTD = model.decoder(inputs_embeds=embedded.requires_grad_(), use_cache=False)[0]
                logit_difference(model, hidden_PTD, batch).sum().backward()

    ours, passes = fastest(lambda: eap_ig(model, pairs, 5), bare)
    yield at_most("attribution against its bare passes", ours / passes, 1.15, f"{ours:.1f} s against {passes:.1f} s.")


def fisher() -> Iterator[Line]:
    model, codec = loaded()
    names, examples = demo_circuit(model, codec), [answer_span(codec, row) for row in capital_rows("retain")]

    def one_by_one() -> None:
        weights = [model.decoder.get_parameter(name).requires_grad_() for name in names]
        totals = [torch.zeros_like(weight) for weight in weights]
        for span in examples:
            logits = model.hf(torch.tensor([span.inputs]), use_cache=False, logits_to_keep=len(span.target)).logits[0]
            loss = torch.nn.functional.cross_entropy(logits, torch.tensor(span.target), reduction="sum")
            for total, gradient in zip(totals, torch.autograd.grad(loss, weights), strict=True):
                total.addcmul_(gradient, gradient)
        model.hf.requires_grad_(False)

    ours, plain = fastest(lambda: diagonal_fisher(model, names, examples), one_by_one)
    yield at_least("Fisher against a pass per example", plain / ours, 2, f"{ours:.1f} s against {plain:.1f} s.")


def training() -> Iterator[Line]:
    """Four steps, which is one turn through the precisions. Both sides compute `mansu`'s loss for sentences, whose
    edit is dense, on the same batches."""
    (model, codec), (plain, _) = loaded(), loaded()
    rows = {
        name: [replace(row, form="sentence", choices=()) for row in capital_rows(name)] for name in ("forget", "retain")
    }
    settings = METHODS["mansu"].settings(TrainSettings(), "lattice", rows["forget"])
    plan = TrainingPlan(METHODS["mansu"], demo_circuit(model, codec), True, "text", settings, 0)
    augmentation = augment(model, codec, *rows.values(), 0)
    objective, same = (
        METHODS["mansu"].objective(Setup(each, codec, plan, rows, augmentation)) for each in (model, plain)
    )
    stored = stored_matrices(open_checkpoint(DEMO_MODEL), plan.names, "cpu")
    names, optimiser = make_optimiser(objective, stored, {})
    same.restore(json.loads(json.dumps(objective.state())))
    adam = torch.optim.AdamW([plain.decoder.get_parameter(name).requires_grad_() for name in names], 1e-6, fused=True)
    for update in optimiser.updates.values():
        update.normal_(0, 0.006)  # So that about 5% of the weights have crossed, as at the end of a run.

    stepper = Stepper(model, names, objective, optimiser)

    def through_the_lattice() -> None:
        for step in range(4):
            stepper.step(step, 48)

    def by_adamw() -> None:
        for step in range(4):
            for term in same.terms(step / 48):
                (term.weight * term.loss(run_tree(plain, term.spans))).backward()
            adam.step()
            adam.zero_grad()

    ours, usual = fastest(through_the_lattice, by_adamw, rounds=4)
    detail = f"{ours / 4:.2f} s against {usual / 4:.2f} s, on {len(names)} matrices."
    yield at_most("a lattice step against AdamW", ours / usual, 1.15, detail)


def scoring() -> Iterator[Line]:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    if not (source := public("data/arc_easy/validation.json")):
        return
    model, codec = loaded()
    cases = [(asked(row), answer_first(row)) for row in read_source(str(source), Columns()).questions[:SCORED_ROWS]]
    requests = [Instance("loglikelihood", {}, (p.text, f" {choice}"), 0) for p, choices in cases for choice in choices]
    peers = {size: HFLM(model.hf, tokenizer=codec.tokenizer, batch_size=size) for size in (4, 16, 64)}
    ours, *theirs = fastest(
        lambda: grouped_scores(model, [codec.spans(*case) for case in cases]),
        *(partial(peer.loglikelihood, requests, disable_tqdm=True) for peer in peers.values()),
        rounds=1,
    )
    best, size = min(zip(theirs, peers, strict=True))
    detail = f"{ours:.1f} s against {best:.1f} s at batch size {size}, on {len(cases)} ARC-Easy rows."
    yield at_least("scoring by text against lm-evaluation-harness", best / ours, 2, detail)


class _SelectedError(Exception):
    """Ends a run before its test."""


def every_decoy(model: Model, groups: Sequence[Sequence[Span]]) -> list[float]:
    scores = grouped_scores(model, groups)
    return [sum((decoy > secret) + (decoy == secret) / 2 for decoy in decoys) for secret, *decoys in scores]


def selection() -> Iterator[Line]:
    """Both searches start from copies of one store, made when the sidecar has been found."""
    with tempfile.TemporaryDirectory() as folder:
        first, second = Path(folder, "first"), Path(folder, "second")

        def search(store: Path, exhaustive: bool) -> tuple[float, int, int]:
            steps: list[dict[str, Any]] = []

            def note(step: dict[str, Any]) -> None:
                steps.append(step)
                if step["name"] == "sidecar" and not exhaustive:
                    shutil.copytree(first, second)
                if step["name"] == "select":
                    raise _SelectedError

            example = {"canaries.kind": "raw", "grid.exhaustive": exhaustive, "precisions": []}
            with suppress(_SelectedError):
                mansu.revoke(model=DEMO_MODEL, out=Path(folder, "out"), store=store, on_step=note, **example)
            cells, opened = [step for step in steps if step["name"].startswith("cell(")], Store(str(store))
            best = opened.read_json(opened.find(steps[-1]["key"]), "selection.json")["best"]
            return sum(step["seconds"] for step in cells), best, sum(s["name"].endswith("-auc") for s in cells)

        ours, cell, measured = search(first, False)
        with patch("mansu_core.revoke.answers.secret_ranks", every_decoy):
            full, expected, _ = search(second, True)
    detail = (
        f"{ours:.0f} s against {full:.0f} s, with {measured} of 24 AUCs measured. The same cell: {cell == expected}."
    )
    yield at_least("sidecar selection against every cell in full", full / ours, 3, detail, cell == expected)


def start_up() -> Iterator[Line]:
    for name, flags in (("mansu --help", ["--help"]), ("a config error", ["demo", "--set", "train.steps=0"])):
        (seconds,) = fastest(partial(subprocess.run, [sys.executable, "-m", "mansu", *flags], capture_output=True))
        yield at_most(f"{name}, in seconds", seconds, 1, "")


if __name__ == "__main__":
    silence_libraries()
    run_sections([library, attribution, fisher, training, scoring, selection, start_up])
