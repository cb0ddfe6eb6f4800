"""`--subjects`, from a list of names to a report."""

from dataclasses import replace

import pytest
from helpers import FORGET, RETAIN, audited, computed, write_rows

import mansu
from mansu.jobs import JOBS
from mansu.jobs.audit.memory import MemoryCheck
from mansu.jobs.audit.preparation import prepare
from mansu.jobs.run import make_context
from mansu.loading import build_config
from mansu_core.data.rows import Row
from mansu_tasks.store.artifacts import Store


@pytest.fixture
def listed(settings, tmp_path):
    (tmp_path / "names.txt").write_text("cow; calf\nduck\ncat\ndog\nunicorn\n")
    return {key: value for key, value in settings.items() if key not in ("forget", "retain")} | {
        "subjects": tmp_path / "names.txt"
    }


def test_the_model_is_asked_for_the_rows_and_only_replies_quote_them(listed, monkeypatch):
    def rows(given, ids):
        made = [Row(n, row["question"], row["answer"]) for n, row in zip(ids, given, strict=False)]
        return [replace(row, subject=row.question.split()[-1][:-1]) for row in made]

    elicited = rows(FORGET, [f"{n}-noise" for n in "1234"]), rows(RETAIN, [f"kept{n}-noise" for n in range(6)])
    monkeypatch.setattr("mansu_tasks.audit.score.elicit", lambda *_: elicited)
    report = (result := mansu.unlearn(**listed)).report
    assert {"elicit", "overwrite"} <= computed(result) and "wordings" not in computed(result)
    assert report["config"]["scope"] == "subject" and report["certificate"]["holds"]
    assert set(report["circuit"]["edited"]) <= set(report["circuit"]["layers"])
    assert [fact["fact"] for fact in report["facts"]] == ["1-noise", "2-noise", "3-noise", "4-noise"]
    assert any(warning.endswith("not tested: 5.") for warning in report["warnings"])
    assert not any("duck" in result.place(name).read_text() for name in ("report.json", "report.html"))

    audit = mansu.audit(**audited(listed, model=result.model_dir), evaluation={"replies": 2})
    assert "replies" in computed(audit) and "elicit" not in computed(audit)
    assert len(shown := audit.report["replies"]) == 2 and shown[0]["question"] in audit.place("report.html").read_text()


def test_a_model_that_knows_nothing_of_them_is_refused(listed):
    with pytest.raises(mansu.InputError, match="no knowledge of any of the subjects"):
        mansu.unlearn(**listed)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scope": "fact"}, "cannot go with another `scope`"),
        ({"teach.epochs": 1}, "needs `forget` rows"),
        ({"subjects": None}, "`forget` is required"),
    ],
)
def test_settings_that_do_not_fit_a_list_are_refused(listed, changes, message):
    with pytest.raises(mansu.InputError, match=message):
        mansu.unlearn(**listed | changes)


def test_no_test_row_steers_the_edit(settings, tmp_path):
    first = mansu.unlearn(**settings, scope="subject")
    related = write_rows(tmp_path / "related.jsonl", [{"question": f"Who is hen {n}?", "answer": n} for n in "abcd"])
    second = mansu.unlearn(**settings, scope="subject", related=related)
    assert "similar" in computed(second) and computed(second).isdisjoint({"telling", "attribution", "overwrite"})
    assert first.report["model_files"] == second.report["model_files"]


@pytest.mark.parametrize("scope", ["fact", "subject"])
def test_borrowed_choices_are_decoys_only_where_no_edit_trains_on_them(settings, tmp_path, scope):
    bare = write_rows(tmp_path / "bare.jsonl", [{key: row[key] for key in ("question", "answer")} for row in FORGET])
    spec, store = JOBS["unlearn"], Store(str(settings["store"])).initialise()
    config, inputs = spec.read(build_config(spec.config, None, settings | {"forget": bare, "scope": scope}), {})
    plan = prepare(config, make_context(config, store, spec.open_base(config)), inputs, MemoryCheck)
    assert {each.peers for each in plan.eval_set.material(store).line_ups} == {5 if scope == "subject" else 2}
