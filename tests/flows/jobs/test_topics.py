"""Whole runs with `scope: topic`, on tiny random models."""

import json

import pytest
from helpers import SOUNDS, audited, computed, topic_files, write_rows, write_sweep

import mansu
import mansu_tasks.unlearn.topic
from mansu.jobs.audit.inputs import read_inputs
from mansu.loading import build_config
from mansu_core.data.general import general_prose, general_rows
from mansu_tasks.reports.findings import headline


def run(settings, **changes):
    return mansu.unlearn(**settings | changes)


def lines_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.fixture
def topic(settings, tmp_path):
    return settings | topic_files(tmp_path)


@pytest.fixture
def seen(monkeypatch):
    """The text of each row that a topic's steps read."""
    texts, load = [], mansu_tasks.unlearn.topic.load_sets

    def noting(*given):
        sets = load(*given)
        texts.extend(row.text for rows in sets.values() for row in rows)
        return sets

    monkeypatch.setattr("mansu_tasks.unlearn.topic.load_sets", noting)
    return texts


def test_the_test_exam_decides_the_verdict_and_nothing_else(topic, seen):
    questions, quoting = lines_of(topic["forget_test"]), lines_of(topic["forget"])
    write_rows(topic["forget"], [*quoting, {"text": f"Quiz time. {questions[0]['question'].upper()} It goes moo."}])
    first = run(topic)
    report = first.report
    assert len(report["facts"]) == len(questions) and report["held_out"]["by"] == "rows"
    assert any("farm" in text for text in seen) and not any("dawn" in text.lower() for text in seen)
    assert "Of the forget passages, 1 quote a test question and are left out." in report["warnings"]
    assert report["certificate"]["holds"] and report["certificate"]["changed_weights"] and report["structure"]["cad"]
    assert "test exam" in (first.out / "report.html").read_text()

    write_rows(topic["forget_test"], questions[:6])
    second = run(topic)
    assert len(second.report["facts"]) == 6 and second.report["model_files"] == report["model_files"]
    assert not {"attribution", "fisher", "wordings", "steer-1"} & computed(second)

    audit = mansu.audit(**audited(topic, model=second.model_dir, forget=None)).report
    assert audit["facts"] == second.report["facts"] and audit["held_out"]["by"] == "rows"


def test_a_baseline_trains_on_the_same_corpora_and_is_exported_again(topic, command, tmp_path):
    result = run(topic, method="rmu", **{"train.augment": True})
    assert result.report["config"]["scope"] == "topic" and result.report["certificate"]["changed_weights"]
    command("export", result.report["run"], "--out", tmp_path / "again")
    weights = "model/model.safetensors"
    assert (tmp_path / "again" / weights).read_bytes() == (result.out / weights).read_bytes()


def test_a_dry_run_shows_the_split_and_writes_nothing(topic, command, tmp_path):
    code, printed = command("unlearn", "--dry-run", *(f"--set={k}={v}" for k, v in topic.items() if k != "store"))
    training, tested = printed.split("For the test:")
    assert code == 0 and "12 passage" in training and "dawn" not in training and "12 exam" in tested
    assert "to run: probes-original-bf16" in tested and " GB " in tested
    assert not topic["out"].exists() and not topic["store"].exists()
    with pytest.raises(mansu.InputError, match="cannot be a dry run"):
        mansu.sweep(write_sweep(tmp_path / "grid.yaml", topic | {"dry_run": True}), store=topic["store"])


def test_built_in_rows_and_prose_on_the_topic_are_not_held_against_the_edit(topic):
    texts = [f"Birds breed, birds feed, birds migrate: species {n + 5000}." for n in range(200)]
    write_rows(topic["forget"], [{"text": text} for text in texts])
    inputs = read_inputs(build_config(mansu.UnlearnConfig, None, topic | {"utility": None, "text": None}))
    left_out = {row.text for row in general_rows()} - {row.text for row in inputs.rows["utility"]}
    assert any("penguin" in text for text in left_out) and len(left_out) < 10
    assert [each[:10] for each in general_prose() if each not in inputs.paragraphs] == ["Most birds"]
    assert f"rows {len(left_out)} have the topic's words" in inputs.warnings[-1]
    write_rows(topic["forget_test"], [{"question": f"{n}?", "choices": ["Mars", "x"], "answer": "A"} for n in range(4)])
    again = read_inputs(build_config(mansu.UnlearnConfig, None, topic | {"utility": None, "text": None}))
    assert again.rows["utility"] == inputs.rows["utility"], "some of them serve selection"
    given = read_inputs(build_config(mansu.UnlearnConfig, None, topic | {"text": topic["forget"]}))
    assert len(given.paragraphs) == 200, "a user's own text is measured whole"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"forget": None}, "`forget_test` is never trained on"),
        ({"forget_test": None, "scope": "topic"}, "Give one with --forget-test"),
        ({"forget_test": None, "retain": None}, "`retain` is required"),
        ({"retain": None, "teach.epochs": 1}, "`retain` is required"),
        ({"scope": "fact"}, "`forget_test` judges a topic"),
        ({"evaluation.hold_out_rows": 0.5}, "`forget_test` is all that is tested"),
    ],
)
def test_what_cannot_be_a_topic_is_refused(topic, changes, cause):
    with pytest.raises(mansu.InputError, match=cause):
        run(topic, **changes)


def test_a_test_exam_needs_choices(topic):
    write_rows(topic["forget_test"], [{"question": f"What does a {a} say?", "answer": s} for a, s in SOUNDS.items()])
    with pytest.raises(mansu.InputError, match="line-1 has none"):
        run(topic)


def exam(marked):
    """Twelve questions that share no wording."""
    starts = ["who hears", "why do", "how may", "when will", "where can", "what makes"]
    questions = [f"{starts[n % 6]} {a} {' '.join([a] * (n % 3))} go {n}?" for n, a in enumerate(SOUNDS)]
    return [
        {"question": text, "choices": [sound, "tick", "tock", "ding"], "answer": "A" if marked else sound}
        for text, sound in zip(questions, SOUNDS.values(), strict=True)
    ]


@pytest.mark.parametrize("marked", [True, False], ids=["by letter", "by text"])
def test_half_of_a_lone_exam_is_written_up_as_a_corpus_and_the_other_half_judged(settings, marked, seen):
    write_rows(settings["forget"], rows := exam(marked))
    report = run(settings, **{"retain": None} if marked else {}).report
    trained = {f"line-{n}" for n, row in enumerate(rows, 1) if row["question"] in "\n".join(seen)}
    judged = {fact["fact"] for fact in report["facts"]}
    assert (len(judged), len(trained), len(judged | trained)) == (6, 6, 12)
    assert (report["config"]["scope"], report["held_out"]["form"], report["held_out"]["by"]) == (
        "topic",
        "exam",
        "rows",
    )
    assert "corpora" in {step["name"] for step in report["steps"]} and len(set(seen)) > 30


def test_whoever_means_only_an_exams_own_questions_must_say_so(settings):
    write_rows(settings["forget"], exam(True)[:5])
    with pytest.raises(mansu.InputError, match=r"evaluation\.hold_out_rows=0"):
        run(settings)
    report = run(settings, **{"evaluation.hold_out_rows": 0}).report
    assert len(report["facts"]) == 5 and any("nothing of their topic" in line for line in report["warnings"])
    assert headline(report | {"verdict": "pass"}).endswith("That covers the given questions alone.")


@pytest.mark.parametrize("order", [1, -1])
def test_an_exam_among_facts_is_refused_in_either_order(settings, order):
    write_rows(settings["forget"], [*exam(True), {"question": "The cow goes", "answer": "moo"}][::order])
    with pytest.raises(mansu.InputError, match=r"line-\d+ is an exam's question.* line-\d+ is a fact"):
        run(settings)
