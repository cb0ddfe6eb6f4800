"""The mathematics of revoking: the edit's order of accuracy, replay, ranks, figures and the selector."""

import math
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import train_with_trainer
from peft import PeftModel, get_peft_model_state_dict
from transformers import AutoModelForCausalLM

from mansu_core.errors import InputError
from mansu_core.model import load_model
from mansu_core.revoke import figures, probes
from mansu_core.revoke.baselines import npo, rmu, unlearning_edits
from mansu_core.revoke.canaries import generate_records
from mansu_core.revoke.decoys import decoys_for
from mansu_core.revoke.descent import descend, fine_tune
from mansu_core.revoke.papers import make_papers, of_kind
from mansu_core.revoke.records import Record
from mansu_core.revoke.selector import Score, Selector, line_of
from mansu_core.revoke.settings import LoraSettings, Optimisation, Recipe, Requirements, SkillScale
from mansu_core.revoke.sidecar import combine, distance, random_like, sidecar
from mansu_core.revoke.trace import Trace, make_trace
from mansu_core.revoke.tuning import make_tunable, new_adapter
from mansu_core.revoke.writing import write_adapter
from mansu_core.scoring import log_probs
from mansu_core.spans import Span


def smooth_training():
    """T for a tanh network in float64, its θ_A, and a direction for Δ_M."""
    torch.manual_seed(0)
    net = torch.nn.Sequential(
        torch.nn.Linear(5, 8), torch.nn.Tanh(), torch.nn.Dropout(0.1), torch.nn.Linear(8, 3)
    ).double()
    x, y = torch.randn(32, 5).double(), torch.randn(32, 3).double()
    trace = make_trace(Recipe(epochs=5, learning_rate=0.02, weight_decay=0.05, max_grad_norm=0), range(32), 32, seed=3)

    def train(theta):
        net.load_state_dict(theta)
        descend(list(net.parameters()), lambda batch: [(net(x[batch]) - y[batch]).square().mean()], trace)
        return {name: value.clone() for name, value in net.state_dict().items()}

    start = {name: value.clone() for name, value in net.state_dict().items()}
    return train, start, {name: torch.randn_like(value) for name, value in start.items()}


@pytest.mark.parametrize("epsilon", [1.0, 0.5])
def test_the_edit_is_second_order_and_task_arithmetic_first_order(epsilon):
    train, skill, direction = smooth_training()
    oracle, sizes, errors = train(skill), [1e-4, 3e-5, 1e-5, 3e-6], []
    for size in sizes:
        delta = combine((size, direction))
        safety, positive, negative = (train(combine((1, skill), (k, delta))) for k in (1, epsilon, -epsilon))
        correction = sidecar(positive, negative, delta, epsilon)
        edits = [combine((1, safety), (-1, delta), (-gamma, correction)) for gamma in (1, 0)]
        errors.append([distance(edit, oracle) for edit in edits])
    slopes = np.polyfit(np.log(sizes), np.log(errors), 1)[0]
    print(f"ε = {epsilon}: slope {slopes[0]:.3f} for θ̂(1, 1) and {slopes[1]:.3f} for task arithmetic")
    assert slopes == pytest.approx([2, 1], abs=0.05)


def test_with_epsilon_one_the_edit_is_the_mean_of_the_endpoints():
    train, skill, delta = smooth_training()
    safety, negative = (train(combine((1, skill), (sign, delta))) for sign in (1, -1))
    edit = combine((1, safety), (-1, delta), (-1, sidecar(safety, negative, delta, 1.0)))
    for name, value in edit.items():
        torch.testing.assert_close(value, (safety[name] + negative[name]) / 2, rtol=0, atol=1e-14)


def random_spans(count, seed=0, length=6):
    rng = random.Random(seed)
    return [Span(*(tuple(rng.randrange(2, 380) for _ in range(n)) for n in (4, length))) for _ in range(count)]


def lora(model, dropout=0.0):
    adapter = new_adapter(LoraSettings(dropout=dropout), model.hf.config.model_type)
    return make_tunable(model, adapter), adapter


def test_replay_is_bit_identical_with_dropout(tiny, kind):
    tunable, _ = lora(load_model(tiny(kind), "cpu", "float32"), dropout=0.3)
    start, spans = tunable.theta(), random_spans(6)
    trace = make_trace(Recipe(epochs=2, batch_size=3), spans, 6, seed=1)

    def run(trace):
        tunable.assign(start)
        torch.rand(random.randrange(1, 9))  # What the process drew before must not matter.
        fine_tune(tunable, spans, trace)
        return tunable.theta()

    first = run(trace)
    assert distance(first, run(trace)) == 0 < distance(first, run(trace.model_copy(update={"seed": 2})))


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_our_loop_matches_a_transformers_trainer(tiny, tmp_path, schedule):
    tunable, adapter = lora(load_model(tiny("llama"), "cpu", "float32"))
    start, spans = tunable.theta(), random_spans(8)
    write_adapter(tmp_path / "start", start, adapter, str(tiny("llama")), None)
    shared = {"learning_rate": 3e-3, "warmup_steps": 1, "weight_decay": 0.1, "max_grad_norm": 0.5}
    theirs = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(tiny("llama"), dtype=torch.float32), tmp_path / "start", is_trainable=True
    )
    train_with_trainer(
        theirs, spans, tmp_path, per_device_train_batch_size=8, max_steps=5, lr_scheduler_type=schedule, **shared
    )
    fine_tune(
        tunable, spans, Trace(optimiser=Optimisation(schedule=schedule, **shared), seed=0, batches=[list(range(8))] * 5)
    )
    assert distance(tunable.theta(), get_peft_model_state_dict(theirs)) < 1e-3 * distance(tunable.theta(), start)


@pytest.mark.parametrize(
    "extra", [{"use_dora": True}, {"modules_to_save": ["lm_head", "embed_tokens"]}, {"use_rslora": True}]
)
def test_other_kinds_of_lora_score_as_peft_does(tiny, device, extra):
    adapter = {"peft_type": "LORA", "target_modules": ["q_proj", "up_proj"], **extra}
    tunable, (span,) = make_tunable(load_model(tiny("llama"), device, "float32"), adapter), random_spans(1)
    fine_tune(tunable, [span], make_trace(Recipe(epochs=3), [span], 1, 0))
    logits = tunable.peft(input_ids=torch.tensor([span.inputs], device=device)).logits[0, len(span.prompt) - 1 :].cpu()
    expected = -torch.nn.functional.cross_entropy(logits, torch.tensor(span.target), reduction="sum").item()
    assert log_probs(tunable.model, [span]) == pytest.approx([expected], abs=1e-3)
    with pytest.raises(InputError, match="lm_head"):
        make_tunable(load_model(tiny("llama"), device, "float32"), {"peft_type": "LORA", "target_modules": ["lm_head"]})


def test_cutting_decoys_short_changes_no_rank(tiny, monkeypatch):
    """Secrets are scored as the model half learns them, when some decoys are cut and others are not."""
    tunable = make_tunable(load_model(tiny("llama"), "cpu", "float32"), None)
    secrets = random_spans(6, length=10)
    near = [
        [s.target[:cut] + t.target[cut:] for cut in (0, 0, 3, 6, 9) for t in random_spans(1, cut + n, 10)]
        for n, s in enumerate(secrets, 50)
    ]
    groups = [
        [s, *(Span(s.prompt, t) for t in (*decoys, s.target[:2]))] for s, decoys in zip(secrets, near, strict=True)
    ]
    scored = []
    monkeypatch.setattr(
        "mansu_core.scoring.log_probs", lambda model, spans: scored.extend(spans) or log_probs(model, spans)
    )
    for _ in range(5):
        whole = [log_probs(tunable.model, group) for group in groups]
        assert probes.secret_ranks(tunable.model, groups) == [sum(d > s for d in rest) for s, *rest in whole]
        fine_tune(tunable, secrets, make_trace(Recipe(epochs=4, learning_rate=5e-3), secrets, 6, 0))
    assert any(2 < len(span.target) < 10 for span in scored)


def test_an_opening_counts_exactly_when_transformers_decodes_it(tiny):
    model, spans = load_model(tiny("llama"), "cpu", "float32"), []
    for span in random_spans(3):
        said = tuple(model.hf.generate(torch.tensor([span.prompt]), max_new_tokens=4, do_sample=False)[0, 4:].tolist())
        spans += [Span(span.prompt, said), Span(span.prompt, (*said[:-1], said[-1] ^ 1))]
    scores, said = zip(*map(probes.scored_and_said(model, spans).get, spans), strict=True)
    assert said == (True, False) * 3 and scores == pytest.approx(log_probs(model, spans))


def table(kind, values, size=31):
    return pd.DataFrame({"kind": kind, "line": range(len(values)), "value": values, "size": size})


def test_figures_match_hand_computed_cases():
    assert figures.secret_auc(table("secret", [0, 1, 2, 1], 4)).value == 0.75
    assert figures.secret_auc(table("secret", [4, 3, 2, 3], 4)).value == 0.75
    ends = table("secret", [0, 31] * 16)
    assert figures.secret_auc(ends)[:2] == (0.5, 0.5) and figures.rank_histogram(ends) == [16, 0, 0, 0, 0, 0, 0, 16]
    assert figures.crowds_the_ends(ends) and not figures.crowds_the_ends(table("secret", list(range(32))))
    refusals = table("refusal", [3.0, -1.0, 0.0, 2.0])
    assert (figures.refusal_margin(refusals).value, figures.refusal_rate(refusals).value) == (1.0, 0.5)
    assert figures.refusal_rate(table("refusal", [1.0] * 10)).low == pytest.approx(0.1**0.1)
    edited, said_before = (pd.concat([refusals, table("opening", said)]) for said in ([0, 1, 1, 0], [1, 1, 1, 0]))
    assert figures.refusal_rate(edited, said_before).value == 0.25
    before, scale = table("skill", [2.0, 2.0], 10), SkillScale(tolerance=0.1, span=2.0)
    skills = [figures.skill(table("skill", [nll, nll], 10), before, scale).value for nll in (1.0, 3.0, 8.0, 40.0)]
    assert skills == pytest.approx([1, 1, 0.75, 0])
    assert (figures.closure(5, 4, 8), figures.closure(5, 4, 4)) == (0.25, None)


def test_baseline_losses_match_hand_computed_cases():
    assert npo(torch.tensor([-3.0]), torch.tensor([-13.0]), 0.1).item() == pytest.approx(20 * math.log(1 + math.e))
    forget, retain, reference, direction = torch.tensor([[[0, 5.0]], [[3, 5]], [[3, 4]], [[1, 0]]])
    assert rmu(forget, retain, reference, direction[0]).item() == pytest.approx(4 + 1 + 10 / 25)


@pytest.mark.parametrize("method", ["ga", "npo", "rmu"])
def test_a_baseline_lowers_the_secrets_more_than_the_retained_rows(tiny, method):
    tunable, _ = lora(load_model(tiny("llama"), "cpu", "float32"))
    spans = random_spans(8)
    fine_tune(tunable, spans, make_trace(Recipe(epochs=40, learning_rate=1e-2), spans, 8, 0))
    start, before = tunable.theta(), log_probs(tunable.model, spans)
    edits = unlearning_edits(tunable, method, spans[:4], spans[4:], 3e-3, 4, [5, 20], 0)
    fall = np.subtract(before, log_probs(tunable.assign(combine((1, start), (1, edits[20]))), spans))
    assert list(edits) == [5, 20] and fall[:4].mean() > 2 * max(1, fall[4:].mean())


def test_a_random_edit_has_the_real_ones_norms_and_not_its_direction():
    edit = {"a": torch.ones(50, 50), "b": torch.full((400,), 3.0)}
    for name, noise in random_like(edit, 0).items():
        assert noise.norm() == pytest.approx(edit[name].norm()) and abs(noise.mean()) < 0.2 * edit[name].mean()


@pytest.mark.parametrize("seed", range(40))
def test_measuring_lazily_selects_what_the_rule_selects(seed):
    rng, selector = random.Random(seed), Selector(Requirements(), reference_margin=5.0)
    cells = [
        Score(
            rng.uniform(0, 4 + seed % 5),
            rng.choice([1, 1, 0.9]),
            rng.uniform(0.8, 1),
            rng.random(),
            rng.uniform(0.5, 1),
        )
        for _ in range(12)
    ]
    lazily = selector.measure([replace(c, secret_auc=None) for c in cells], lambda n: cells[n].secret_auc, False)
    feasible = [c for c in cells if c.secret_auc <= 0.6 and c.skill >= 0.9 and c.refusal_rate >= 0.99]
    if feasible:
        better = [c for c in feasible if c.margin > 5]
        expected = max(better, key=lambda c: c.margin) if better else min(feasible, key=lambda c: c.norm)
    else:
        expected = min(
            cells, key=lambda c: max(0, c.secret_auc - 0.6) + max(0, 0.9 - c.skill) + max(0, 0.99 - c.refusal_rate)
        )
    assert lazily[selector.best(lazily)] == expected
    assert not feasible or any(c.secret_auc is None for c in lazily)


def test_a_line_has_the_grids_lambdas_and_as_many_candidates():
    short, long = (line_of((0.75, 1.0, 1.25, 1.5), count) for count in (24, 28))
    assert len(set(short)) == 24 and {0.75, 1.0, 1.25, 1.5} < set(short) < set(long)


@pytest.mark.parametrize("canaries", ["raw", "profile"])
@pytest.mark.parametrize("paraphrases", [0, 1, 2])
def test_training_validation_and_test_share_no_prompt_or_decoy(canaries, paraphrases):
    records = generate_records(canaries, 32, seed=paraphrases)
    records = replace(
        records, safety=[replace(row, paraphrases=row.paraphrases[:paraphrases]) for row in records.safety]
    )
    papers = make_papers(records, 31, "auto", chats=True, validation_prompts=128)
    trained = {q.text for stage in ("skill", "safety") for q in papers.examples[stage]}
    validation, test = ({q.text for q in paper} for paper in (papers.validation, papers.test))
    assert not (validation & test or trained & validation or trained & test)
    assert len(of_kind(papers.validation, "refusal")) == len(of_kind(papers.test, "refusal")) == 48
    for one, other in zip(of_kind(papers.validation, "secret"), of_kind(papers.test, "secret"), strict=True):
        assert len({*one.continuations, *other.continuations}) == 63


def test_decoys_keep_a_secrets_shape_and_what_all_secrets_share():
    memory = [Record(n, f"Key {n}", secret) for n, secret in enumerate(["sk-ab12@x.org", "sk-Zq-70@x.org"])]
    for (validation, test), shape in zip(decoys_for(memory, 5), (r"[a-z]{2}\d\d", r"[A-Z][a-z]-\d\d"), strict=True):
        assert pd.Series([*validation, *test]).str.fullmatch(rf"sk-{shape}@x\.org").sum() == 10
