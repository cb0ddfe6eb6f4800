"""Our scores beside lm-evaluation-harness's and the EAP-IG library's, and the harness's tasks inside a run."""

import json

import pytest
from agreement import compare, lay_out
from helpers import save_data_set, stories, write_rows

import mansu
from mansu_core.circuits.attribution import eap_ig
from mansu_core.circuits.graph import graph_config, to_graph
from mansu_core.circuits.pairs import Pair
from mansu_core.data.prompts import Prompt, load_codec
from mansu_core.evaluation.scores import text_scores
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.model import load_model


@pytest.mark.parametrize(("task", "count"), [("mmlu_sociology", 200), ("arc_easy", 200)])
def test_we_pick_the_harnesses_answers_on_real_rows(shared, roomy, tmp_path, monkeypatch, task, count):
    monkeypatch.setenv("MANSU_DATA", str(lay_out(shared / "data", tmp_path)))
    found = compare(load_model(roomy, "cpu", "float32"), load_codec(roomy), task, count)
    assert found["rows"] == found["same_answer"] == count and found["largest_difference"] < 1e-3


def test_harness_tasks_run_in_every_precision(settings, roomy, tmp_path, monkeypatch):
    rows = [
        {
            "id": str(n),
            "question": f"Is {n} odd?",
            "choices": {"text": ["no", "yes"], "label": ["A", "B"]},
            "answerKey": "AB"[n % 2],
        }
        for n in range(6)
    ]
    save_data_set(tmp_path / "ai2_arc", {"ARC-Easy": dict.fromkeys(("train", "validation", "test"), rows)})
    monkeypatch.setenv("MANSU_DATA", str(tmp_path))
    # IFEval fetches a sentence splitter when it is imported, which these instructions do not need.
    monkeypatch.setattr("nltk.download", lambda *_: None)
    asked = [
        {
            "key": 1,
            "prompt": "Moo.",
            "instruction_id_list": ["length_constraints:number_words"],
            "kwargs": [{"relation": relation, "num_words": 50}],
        }
        for relation in ("less than", "at least", "at least", "at least")
    ]
    settings |= {"model": roomy, "utility": write_rows(tmp_path / "ifeval.jsonl", asked), "precisions": "q4_0"}
    result = mansu.unlearn(**settings, harness={"tasks": "arc_easy", "max_new_tokens": 8})
    lines = result.metrics.set_index(["set", "metric"]).sort_index()
    followed, arc = lines.loc["ifeval", "prompt_level_strict_acc"], lines.loc["arc_easy", "acc"]
    assert list(followed["value"]) == [0.25] * 4 and list(arc["n"]) == [6] * 4
    assert set(zip(arc["model"], arc["precision"], strict=True)) == {
        (m, p) for m in ("original", "unlearned") for p in ("bf16", "q4_0")
    }
    assert "ifeval prompt_level_strict_acc" in (result.out / "report.html").read_text()


def test_a_task_that_cannot_fit_the_context_is_refused_before_any_step(settings, tmp_path, monkeypatch):
    monkeypatch.setattr("nltk.download", lambda *_: None)
    asked = [{"key": 1, "prompt": "Moo.", "instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}] * 4
    with pytest.raises(mansu.InputError, match="up to 1280 tokens, and the model's context holds 192"):
        mansu.unlearn(**settings | {"utility": write_rows(tmp_path / "ifeval.jsonl", asked)}, on_step=pytest.fail)


def test_every_window_of_perplexity_has_the_start_token_as_in_the_harness(tiny):
    from lm_eval.models.huggingface import HFLM

    model, codec = load_model(tiny("llama"), "cpu", "float32"), load_codec(tiny("llama"))
    text = " ".join(row["answer"] for row in stories(40, 0))
    start, *tokens = codec.encode(Prompt(text))
    windows = [(None, [start], tokens[at : at + 191]) for at in range(0, len(tokens), 191)]
    theirs = HFLM(model.hf, tokenizer=codec.tokenizer)._loglikelihood_tokens(windows, disable_tqdm=True)
    (ours,) = text_scores(model, codec, [text]).itertuples()
    assert len(windows) > 1 and ours.tokens == len(tokens)
    assert ours.nll == pytest.approx(-sum(score for score, _ in theirs), rel=1e-5)


def test_an_unknown_task_is_refused_before_any_step(settings):
    with pytest.raises(mansu.InputError, match="Did you mean `ifeval`"):
        mansu.unlearn(**settings, harness={"tasks": "ifevl"}, on_step=pytest.fail)


@pytest.mark.parametrize(
    ("name", "stem", "suffix"),
    [
        ("distilbert/distilgpt2", "distilgpt2", "graph"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2-135m", "mlp-edges"),
    ],
)
def test_scores_match_the_eap_ig_library(shared, name, stem, suffix):
    model = load_model(open_checkpoint(name).folder, "cpu", "float32")
    lines = map(json.loads, (shared / "reference" / f"{stem}.pairs.jsonl").read_text().splitlines())
    pairs = [Pair(tuple(p["clean_ids"]), tuple(p["corrupted_ids"]), p["correct_id"], p["wrong_id"]) for p in lines]
    ours = to_graph(graph_config(model.config), eap_ig(model, pairs, 5).mean(0).tolist(), [])
    theirs = json.loads((shared / "reference" / f"{stem}.{suffix}.json").read_text())
    if suffix == "graph":
        assert (ours["cfg"], list(ours["nodes"])) == (theirs["cfg"], list(theirs["nodes"]))
        theirs = {edge: entry["score"] for edge, entry in theirs["edges"].items() if "->m" in edge}
    assert ours["edges"].keys() == theirs.keys()
    error = sum(abs(ours["edges"][edge]["score"] - score) for edge, score in theirs.items()) / sum(
        map(abs, theirs.values())
    )
    print(f"relative L1 error for {name}: {error:.1e}")
    assert error <= 1e-4
