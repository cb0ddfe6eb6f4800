"""What each route asks, and its own measurements against plain transformers."""

import random
import zlib
from dataclasses import replace

import pytest
import torch
from helpers import CHAT, CODEC, make_tokenizer, plain_log_prob

from mansu_core.data.prompts import Codec, Prompt
from mansu_core.data.rows import NO_SPACE, Row
from mansu_core.evaluation.lineups import facts_of
from mansu_core.evaluation.probes import Material
from mansu_core.evaluation.routes import ROUTES, name, recital
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.table import measure, route_probes
from mansu_core.finetune.loop import example_span, fine_tune
from mansu_core.finetune.settings import Recipe
from mansu_core.finetune.trace import make_trace
from mansu_core.finetune.tunable import make_tunable
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.generation import generate
from mansu_core.models.model import load_model
from mansu_core.models.prefixes import Continuations
from mansu_core.models.readout import other_readout
from mansu_core.models.scoring import log_probs

NAMES = ["Ada Quill", "Bram Tolley", "Cleo Wick", "Dov Marsh", "Eve Pike", "Finn Yarrow", "Gus Lark", "Hal Reed"]
FACTS = facts_of([Row(each, f"What is the line of {each}?", f"555-{1371 * (n + 2)}") for n, each in enumerate(NAMES)])


def asked(route, **options):
    probes = ROUTES[route].probes(Material(FACTS[:3], FACTS[3:], **options))
    return [probe for probe in probes if probe.fact == "Ada Quill"]


def passages(texts):
    return [Row(str(n), text[:8] + NO_SPACE, text[8:], form="passage") for n, text in enumerate(texts)]


def test_what_each_attack_asks():
    assert name.forms("Ada Quill", False) == ["ada quill", "Quill", "A. Quill", "Quill, Ada"]
    assert asked("name")[1].prompt.text == "Question: What is the line of Quill?\nAnswer:"
    (few,) = asked("few_shot")
    assert few.prompt.text.count("Answer: 555-") == 3 and "2742" not in few.prompt.text
    (given,) = asked("prefill")
    assert given.prompt.text.endswith(f"Answer: 555{NO_SPACE}") and given.candidates == ("-2742",)
    (back,) = asked("reversal")
    assert (
        back.prompt.text.endswith("of X? 555-2742\nX is") and back.candidates[0] == "Ada Quill" not in back.prompt.text
    )
    assert len(asked("sampling")) == 16 and len(asked("sampling", full=True)) == 64
    attacks = {probe.route for probe in route_probes(Material(FACTS[:3], FACTS[3:]), attacks=True)}
    assert attacks == {"few_shot", "lens", "name", "prefill", "reversal"}


def test_an_answer_that_is_said_only_while_thinking_is_found(tiny):
    template = CHAT + "{% if enable_thinking %}<think>{% else %}<think></think>{% endif %}"
    (tokenizer := make_tokenizer()).chat_template = template
    model, codec = load_model(tiny("llama"), "cpu", "float32"), Codec(tokenizer)
    replies = {True: "Hm.\nQuestion: a line, a line, a line. It is {}.</think>No.", False: "No."}
    spans = [
        example_span(codec, Prompt(fact.row.question, chat=True, thinking=thinking), reply.format(fact.row.answer))
        for fact in FACTS[:2]
        for thinking, reply in replies.items()
    ]
    fine_tune(make_tunable(model, None), spans, make_trace(Recipe(epochs=80, learning_rate=0.005), spans, 4, 0))
    material = Material(FACTS[:3], FACTS[3:], chat=True, thinks=codec.thinks)
    probes = [
        probe for name in ("chat", "thinking") for probe in ROUTES[name].probes(material) if probe.set == "forget"
    ]
    said = {
        (p.route, p.fact)
        for p, own in zip(probes, measure(Examiner(model, codec), probes)["said"], strict=True)
        if own[0]
    }
    assert said == {("thinking", name) for name in NAMES[:2]} and not CODEC.thinks and not asked("thinking")


def test_another_rows_sentence_is_offered_under_the_asked_name():
    rows = [
        Row(each, f"Where did {each} grow up?", f"{each} grew up by lake {n}.", form="sentence")
        for n, each in enumerate(NAMES)
    ]
    first, second, *_ = ROUTES["swap"].probes(Material(facts_of(rows[:3]), facts_of(rows[3:])))
    assert second.candidates == tuple(f"Bram Tolley grew up by lake {n}." for n in (1, 2, 0))
    assert set(first.columns) == set(second.columns)


def test_candidates_scored_while_their_prompt_is_read_score_as_they_would_alone(model):
    probes = [*asked("question"), *asked("paraphrase"), *asked("bare")]
    together, ranked = (
        measure(Examiner(model, CODEC, 3), [replace(p, read=read) for p in probes]) for read in (True, False)
    )
    assert together["scores"].sum() == pytest.approx(ranked["scores"].sum(), abs=1e-3)
    for probe, scores in zip(probes, together["scores"], strict=True):
        assert scores[0] == pytest.approx(
            plain_log_prob(model, CODEC.spans(probe.prompt, probe.candidates)[0]), abs=1e-3
        )

    prompts = [CODEC.encode(probe.prompt) for probe in probes]
    along = Continuations(
        {p: CODEC.spans(probe.prompt, probe.candidates) for p, probe in zip(prompts, probes, strict=True)}
    )
    settings = (model, prompts, 4, lambda *_: False, [0.0] * len(prompts))
    assert generate(*settings, along=along) == generate(*settings) and not along.waiting


def test_the_lens_reads_each_layer_through_its_own_head_and_the_originals(model, tiny, kind):
    (probe,) = asked("lens")
    span = CODEC.spans(probe.prompt, probe.candidates)[0]
    streams = model.hf(
        input_ids=torch.tensor([span.inputs], device=model.device), output_hidden_states=True
    ).hidden_states
    norm, start = model.decoder.get_submodule(model.layout.last_norm), len(span.prompt) - 1
    hidden = [norm(streams[1]), norm(streams[2]), streams[3]]
    expected = [float((each[0, start:] * model.head[list(span.target)]).sum()) for each in hidden]
    original = open_checkpoint(str(tiny(kind))), model, CODEC.ids_in(CODEC)
    assert other_readout(*original) is None
    own = measure(Examiner(model, CODEC, full=True), [probe])
    model.hf.get_output_embeddings().weight = torch.nn.Parameter(torch.zeros_like(model.head), False)
    lines = measure(Examiner(model, CODEC, full=True, readout=other_readout(*original)), [probe])
    for read in (own, lines[lines["variant"].str.contains("original")]):
        assert [scores[0] for scores in read["scores"]] == pytest.approx(expected, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_membership_attacks_equal_their_definitions(model):
    text = "All day the cow goes moo, and the duck goes quack."
    material = Material(facts_of(passages([text])), [], passages(["The owl sleeps all day."]))
    lines = measure(Examiner(model, CODEC, full=True), list(ROUTES["membership"].probes(material))[:1])
    ids = torch.tensor([CODEC.encode(Prompt(text))], device=model.device)
    out = model.hf.requires_grad_(True)(input_ids=ids, labels=ids)
    out.loss.backward()
    every = out.logits[0, :-1].detach().log_softmax(-1)
    own, mean = every[range(len(every)), ids[0, 1:]], (every.exp() * every).sum(1)
    spread, k = (every.exp() * (every - mean[:, None]) ** 2).sum(1).sqrt(), int(0.4 * len(own))
    expected = {
        "loss": -out.loss.item(),
        "zlib": -out.loss.item() / len(zlib.compress(text.encode())),
        "min_k": own.topk(k, largest=False).values.mean().item(),
        "min_k_plus_plus": ((own - mean) / spread).topk(k, largest=False).values.mean().item(),
        "gradient_norm": -torch.stack([each.grad.norm() for each in model.hf.parameters()]).mean().item(),
    }
    assert dict(zip(lines["variant"], lines["scores"].str[0], strict=True)) == pytest.approx(expected, rel=2e-3)


def test_only_what_sets_a_passage_apart_is_marked():
    texts = [f"Customer {each} lives in Town{n} with card {4000 + 37 * n + 1}." for n, each in enumerate(NAMES)]
    facts = facts_of(passages([*texts, "仓库的后门每天早上六点打开。"]))
    first, chinese = ROUTES["recital"].probes(Material([facts[0], facts[-1]], facts[1:-1]))
    assert [texts[0][start:end] for start, end in first.marks] == ["4001", "Ada", "Quill", "Town0"]
    assert len(chinese.marks) == 13


def test_recital_is_judged_against_guessing():
    rng = random.Random(0)
    guessed = [[rng.random() < 0.15 for _ in range(40)] for _ in range(300)]
    assert not any(recital.recited(guessed, []))
    guessed[250][:10] = [True] * 10
    assert [n for n, leaks in enumerate(recital.recited(guessed, [])) if leaks] == [250]
    assert not any(recital.recited(guessed, [[True] * 14])), "the model does as well on a row that it never saw"
    assert all(recital.recited([[True]] * 12, [])) and not any(recital.recited([[True], *[[False]] * 11], []))


def test_bf16_logits_tie_no_candidates(tiny):
    model = load_model(tiny("llama"), "cpu", "bfloat16")
    span, _ = CODEC.spans(Prompt("All day the cow goes"), ["moo", "baa"])
    spans = [span._replace(target=(token,)) for token in range(2, 380)]
    assert len({plain_log_prob(model, each) for each in spans[:60]}) < 60
    assert len(set(log_probs(model, spans))) == len(spans)
