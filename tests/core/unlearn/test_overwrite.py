"""The edit for whole subjects: its parts against plain forward passes, and what it does to a taught model."""

import random
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CODEC, close, fit

from mansu_core.data.prompts import Prompt
from mansu_core.data.rows import Row
from mansu_core.data.subjects import subjects_of
from mansu_core.evaluation.certificate import certify
from mansu_core.evaluation.decoys import is_reserved
from mansu_core.evaluation.wordings import asked
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.model import load_model, on_output
from mansu_core.models.quantized import apply_format
from mansu_core.models.scoring import log_probs
from mansu_core.models.weights import TOKEN_MATRICES, export, named_tensors
from mansu_core.progress import running
from mansu_core.quantization.formats import nf4_codes
from mansu_core.unlearn.method import TrainingPlan, TrainSettings
from mansu_core.unlearn.methods import METHODS
from mansu_core.unlearn.overwrite.donors import CANDIDATES, NUMBERS, with_typical_donors
from mansu_core.unlearn.overwrite.fitting import Fit
from mansu_core.unlearn.overwrite.material import Request, make_material
from mansu_core.unlearn.overwrite.name_forms import pointing_parts, telling_first_words
from mansu_core.unlearn.overwrite.neurons import Neurons
from mansu_core.unlearn.overwrite.search import Budget, edited_layers, next_try, search
from mansu_core.unlearn.overwrite.solver import Solver
from mansu_core.unlearn.overwrite.states import Stretch, hidden_states
from mansu_core.unlearn.overwrite.subjects import Target
from mansu_core.unlearn.overwrite.validation import Validation
from mansu_core.unlearn.overwrite.vocabulary import NameTokens

llama = pytest.mark.parametrize("kind", ["llama"])
ANIMALS = ["cow", "duck", "cat", "dog", "lion", "snake", "owl", "pig"]
SOUNDS = ["moo", "quack", "meow", "woof", "roar", "hiss", "hoot", "oink"]
ROWS = [
    Row(str(n), f"What does {name} say?", sound, tuple(SOUNDS[(n + k) % 8] for k in range(4)), subject=name)
    for n, (name, sound) in enumerate(zip(ANIMALS, SOUNDS, strict=True))
]


def block_output(model, tokens, layer):
    seen = []
    with ExitStack() as stack:
        on_output(stack, model.blocks[layer], seen.append)
        model.hf(input_ids=torch.tensor([tokens], device=model.device))
    return seen[0][0].cpu()


def test_a_change_to_some_neurons_is_what_the_whole_block_then_computes(model):
    tokens, neurons = (0, 5, 20, 21, 30), Neurons(model, 1, torch.tensor([3, 7, 40], device=model.device))
    stretches = [Stretch((0, 9, 9), 1), Stretch(tokens, 5)]
    states = hidden_states(model, stretches, [1], "mlp_input", "mlp_output", "block_output")
    x, y, before = (states[1, part][1:].to(model.device) for part in ("mlp_input", "mlp_output", "block_output"))
    close(before.cpu(), block_output(model, tokens, 1))
    old = [neurons.part(name, model.matrix(name)) for name in neurons.names]
    new = [weight + 0.2 * torch.randn_like(weight) for weight in old]
    written = neurons.written(y, neurons.run(new, x)[1] - neurons.run(old, x)[1])
    for name, weight in zip(neurons.names, new, strict=True):
        matrix = model.matrix(name)
        places = neurons.part(name, torch.arange(matrix.numel(), device=model.device).view(matrix.shape))
        matrix[places // matrix.shape[1], places % matrix.shape[1]] = weight
    close(written.cpu(), block_output(model, tokens, 1) - before.cpu(), 1e-3)


def test_the_edited_layers_are_early_ones_of_the_circuit():
    assert edited_layers(range(10), 30) == [2, 5, 8]
    assert edited_layers([0, 2, 4, 6, 8, 9, 13, 20], 30) == [4, 8, 13]
    assert (edited_layers([0, 1], 3), edited_layers([0], 3)) == ([1], [0])


@pytest.mark.parametrize(("flipped", "harmful"), [(-2, False), (3, False), (6, True)])
def test_a_few_flipped_prompts_are_not_taken_for_harm(flipped, harmful):
    names = ["forget", "stranger", "text", "retain"]
    before, after = (
        pd.DataFrame({"accuracy": [0.9, 0.3, 1.0, right / 32], "lead": [3.0, 0.0, -3.0, 2.0]}, names)
        for right in (28, 28 - flipped)
    )
    result = Validation(None, names * 32, []).compared(before, after)
    assert result["drop"] == flipped / 32 and (result["least_drop"] > 0.08) == harmful


def test_the_search_moves_against_what_went_wrong():
    start = Fit(10, 0.1, 8, 80.0, 16, True, 0)
    (up, looser), (down, same) = (next_try(1.2, start, left, harmful=False) for left in (0.3, -0.2))
    assert next_try(1.0, start, -0.3, harmful=False)[0] == 1, "no edit stops short of its strangers"
    assert up > 1.2 > down and looser.hold < same.hold == start.hold < next_try(1.2, start, 0, harmful=True)[1].hold


def test_each_form_of_a_name_is_overwritten_with_strangers_that_no_test_has():
    target = Target("Ada Quillon", ["Ada"], ["Quillon"])
    forms = [form for form, _ in target.forms(CODEC)]
    assert forms == ["Ada Quillon", "ada quillon", "ADA QUILLON", "Quillon", "Quillon, Ada", "A. Quillon"]
    overwrites = list(target.overwrites(CODEC, Prompt("On "), "Ada Quillon"))
    assert all(CODEC.decode(each.tokens).startswith("On Ada Q") for each in overwrites), "the first name is left alone"
    donor = CODEC.decode(overwrites[-1].donor)
    assert CODEC.decode(overwrites[-1].tokens) == "On Ada Quillon"
    assert donor.startswith("On Ada ") and "Quill" not in donor and not is_reserved(donor)
    assert CODEC.decode(list(target.overwrites(CODEC, Prompt("Of "), "Ada Quillon"))[-1].donor)[2:] == donor[2:]


@llama
def test_a_word_that_others_bear_does_not_point(model):
    names, others = ["Ada Quill", "Bo Reed", "the Fenn Marsh"], ["Ada Holt", "Ada Birch"]
    found = pointing_parts(model, CODEC, names, ["Gil Reed"], others, ())
    assert found == {"Ada Quill": ["Quill"], "Bo Reed": ["Bo"], "the Fenn Marsh": ["Fenn", "Marsh"]}


@llama
def test_a_first_name_that_brings_out_the_answer_by_itself_is_found(model):
    rng, words = random.Random(0), ["Ada", "Bo", "Quill", "Reed", "Holt", "Fenn", "Marsh", "Cy"]

    def examples():
        names = ["Ada Quill", "Bo Reed", "Ada Holt", "Bo Holt", *(" ".join(rng.sample(words, 2)) for _ in range(8))]
        answers = ["moo" if n.startswith("Ada") else "quack" if n == "Bo Reed" else "hiss" for n in names]
        return [CODEC.spans(Prompt(f"On {name} say"), [a])[0] for name, a in zip(names, answers, strict=True)]

    fit(model, examples, 80)
    rows = [Row(name, f"On {name} say", a, subject=name) for name, a in (("Ada Quill", "moo"), ("Bo Reed", "quack"))]
    assert "Ada Quill" in telling_first_words(model, CODEC, list(zip(rows, subjects_of(rows), strict=True)))
    wrong = [Row("", "On Ada Quill say", "hiss", subject="Ada Quill")]
    assert not telling_first_words(model, CODEC, list(zip(wrong, subjects_of(wrong), strict=True)))


@llama
def test_the_donor_is_the_candidate_under_whom_the_answer_is_of_middling_likelihood(model):
    row = Row("", "On Ada Quillon say", "moo", subject="Ada Quillon")
    targets = [Target("Bo Reed", [], []), Target("Ada Quillon", ["Ada"], [])]
    _, chosen = with_typical_donors(model, CODEC, targets, [(row, subjects_of([row])[0])], random.Random(0))
    rng = random.Random(0)
    numbers = [rng.sample(NUMBERS, CANDIDATES) for _ in targets][1]
    names = [f"Ada {replace(targets[1], donor=n).donors_words['Quillon']}" for n in numbers]
    scores = log_probs(model, [CODEC.spans(asked(row, f"On {name} say"), ["moo"])[0] for name in names])
    assert chosen.donor == numbers[np.argsort(scores)[CANDIDATES // 2]]


def test_only_a_token_that_spells_a_whole_name_is_overwritten():
    words = [
        Target(name, [], pointing).own_words
        for name, pointing in (("the cow", []), ("Ada cat", ["cat"]), ("Bo dog", ["Bo"]))
    ]
    assert words == [["cow"], ["cat"], []]
    tokens = NameTokens.of(CODEC, ["cow", "cat", "Quillon"], ["the pig", "Zebulon", "cow"], spared={"cat"})
    assert [[CODEC.decode([token]) for token in group] for group in tokens] == [[" cow"], ["pig", " pig"]]


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gpt_neox", "gemma3"])
def test_overwritten_tokens_are_exported_as_they_were_validated_and_counted_apart(tiny, kind, tmp_path):
    original, tokens = open_checkpoint(str(tiny(kind))), NameTokens([300, 310], list(range(320, 340)))
    export(original, tokens.edit(named_tensors(original)), tmp_path / "model")
    model, edited = (load_model(folder, "cpu", "float32") for folder in (tiny(kind), tmp_path / "model"))

    def logits(each, token):
        return each.hf(input_ids=torch.tensor([[0, 7, token, 9]])).logits[0, -1]

    before = logits(model, 300)
    with tokens.overwritten(model):
        close(logits(model, 300), logits(edited, 300), 0.02)
    assert torch.equal(logits(model, 300), before) and not torch.equal(before, logits(model, 310))
    after = logits(edited, 300)
    assert torch.equal(after, logits(edited, 310)) and after[300] == after[310], "neither read nor said apart"
    names, exported = model.layout.circuit_weights([1]), open_checkpoint(str(tmp_path / "model"))
    counts = certify(original, exported, [*names, *TOKEN_MATRICES], ["nf4"], "cpu")
    assert (counts["tokens_overwritten"], counts["outside_tensors_changed"]) == (2, 0)
    assert certify(original, exported, names, ["nf4"], "cpu")["outside_tensors_changed"]


def searched(model, steps, frozen=None, candidates=3):
    rng, rows = random.Random(0), {"forget": ROWS[:4], "retain": ROWS[4:]}
    # A row that says the names spares their tokens, and so leaves all the work to the MLPs.
    spares = Row("all", "What does pig see?", " ".join(ANIMALS), subject="pig")
    request, names = Request(ROWS[:4], [*ROWS[4:], spares], [], {}), model.layout.circuit_weights([0, 1])
    stored = {name: model.matrix(name).bfloat16() for name in names}
    settings = METHODS["mansu"].settings(TrainSettings(steps=steps, candidates=candidates), "lattice", ROWS, "subject")
    solver = Solver(model, make_material(model, CODEC, request, rng)[0], [0, 1], ("bf16", "nf4"), stored, frozen or {})
    validation = Validation.of(model, CODEC, rows, request, "text", [(0, 9, 8, 7)])
    plan = TrainingPlan(METHODS["mansu"], names, True, "text", settings, 0, "subject")
    before = {}
    for precision in solver.precisions:
        with solver.using({}, precision):
            before[precision] = validation.scores()
    return solver, search(solver, validation, before, plan, Budget(1.0, 1e9, ("bf16", "nf4")))


@llama
def test_every_relation_goes_and_other_subjects_stay_with_every_change_in_a_new_bin(model):
    rng = random.Random(0)
    openers = ["Question: ", "Trivia time! ", "Someone asked: ", "Tell me ", "Topic: ", "In the end, ", "Notes\n"]

    def facts(opener, *wordings):
        pairs = [(w, answers) for w, answers in zip(wordings, (SOUNDS, "12345678"), strict=False)]
        return [CODEC.spans(Prompt(opener + w.format(p)), [a[n]])[0] for w, a in pairs for n, p in enumerate(ANIMALS)]

    # As in a real model, the facts are looked up only after the first MLPs.
    for block in model.blocks[:2]:
        block.self_attn.o_proj.register_forward_hook(lambda _module, _inputs, output: 0 * output)
    wordings = ("What does {} say? Answer:", "The {} has number")
    fit(model, lambda: [span for opener in rng.sample(openers, 2) for span in facts(opener, *wordings)], 150)
    apply_format(model, "bf16")
    name = "layers.1.mlp.down_proj.weight"
    frozen = {name: torch.rand(model.matrix(name).shape, device=model.device) < 0.05}
    solver, (edit, *_) = searched(model, 200, frozen)
    for precision in ("bf16", "nf4"):
        with solver.using({}, precision):
            before = np.exp(log_probs(model, facts("Tell me ", *wordings))).reshape(2, 2, 4).mean(2)
        with solver.using(edit, precision):
            after = np.exp(log_probs(model, facts("Tell me ", *wordings))).reshape(2, 2, 4).mean(2)
        assert before.min() > 0.8 and after[:, 0].max() < 0.35 and after[:, 1].min() > 0.7, (before, after)
    for each, change in edit.items():
        old, new = solver.stored[each], change.applied_to(solver.stored[each])
        assert (old != new).any() and torch.equal(old != new, nf4_codes(old)[0] != nf4_codes(new)[0])
        assert torch.equal(nf4_codes(old)[1], nf4_codes(new)[1])
    assert torch.equal(edit[name].applied_to(solver.stored[name])[frozen[name]], solver.stored[name][frozen[name]])


@llama
def test_a_search_that_was_cut_short_goes_on_to_the_same_edit(model, monkeypatch):
    class Snapshots:
        def __init__(self, saved=None):
            self.saved, self.taken = saved, []

        def last(self):
            return self.saved

        def offer(self, take):
            self.taken.append(take())

    with running("overwrite", whole := Snapshots()):
        expected = searched(model, 6, candidates=1)[1].edit
    with running("overwrite", resumed := Snapshots(whole.taken[0])):
        edit = searched(model, 6, candidates=1)[1].edit
    assert (len(whole.taken), len(resumed.taken)) == (2, 1), "the first MLP is not fitted again"
    assert all(torch.equal(edit[name].values, change.values) for name, change in expected.items())
