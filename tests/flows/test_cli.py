import re
import subprocess
import sys

import pytest
from helpers import FORGET, RETAIN, ROOT, write_rows

import mansu
from mansu import UnlearnResult
from mansu.cli import demo_settings, main
from mansu.jobs.audit.inputs import read_inputs
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu.loading import build_config


def test_exit_codes():
    assert [UnlearnResult(ROOT, {"verdict": v}).exit_code for v in ("pass", "fail", "inconclusive")] == [0, 3, 4]


def test_importing_the_command_loads_nothing_heavy():
    code = "import sys, mansu.cli; print({'torch', 'prefect', 'pandas', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_demos_settings_are_valid():
    config = build_config(UnlearnConfig, None, demo_settings() | {"out": "unused"})
    assert len(read_inputs(config).subjects) >= 24 and config.scope == "subject"


@pytest.mark.parametrize("flag", ["--{}=", "--set={}="])
def test_a_repeated_flag_takes_every_source(settings, tmp_path, monkeypatch, flag):
    def stop(spec, base, given, _):
        raise mansu.InputError(found.update(read_inputs(build_config(spec.config, base, given)).rows))

    found = {}
    monkeypatch.setattr("mansu.commands.jobs.start_job", stop)
    again = FORGET[0] | {"paraphrases": ["A cow goes"]}
    parts = {"forget": (FORGET[:2], [*FORGET[2:], again]), "retain": (RETAIN[:5], RETAIN[5:])}
    flags = [
        flag.format(name) + str(write_rows(tmp_path / f"{name}{n}.jsonl", rows))
        for name in parts
        for n, rows in enumerate(parts[name])
    ]
    main(["unlearn", "--model=m", "--out=o", *flags])
    assert [row.answer for row in found["forget"] + found["retain"]] == [row["answer"] for row in FORGET + RETAIN]
    assert [row.id for row in found["forget"][1:3]] == ["source-1:line-2", "source-2:line-1"]
    assert found["forget"][0].paraphrases == (*FORGET[0]["paraphrases"], "A cow goes")


def test_what_takes_one_value_is_not_given_two(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["unlearn", "--model=a", "--model=b"])
    assert main(["revoke", "--set=memory=a", "--set=memory=b"]) == 2
    for text in ("seed: 1\nseed: 2", "train: {steps: 1, steps: 2}", "train.steps: 1\ntrain: {steps: 2}"):
        (tmp_path / "twice.yaml").write_text(text)
        assert main(["unlearn", "--config", str(tmp_path / "twice.yaml")]) == 2
    named = re.findall(r"(--model|`[\w.]+`) (?:is given )?twice", capsys.readouterr().err)
    assert named == ["--model", "`memory`", "`seed`", "`steps`", "`train.steps`"]


def test_a_mapping_must_fit_some_source(settings, tmp_path, capsys):
    assert main(["data", "check", str(settings["forget"]), "--set", "columns.answer=nope"]) == 2
    assert "`columns.answer` names `nope`" in capsys.readouterr().err
    with pytest.raises(mansu.InputError, match=r"`columns\.id` names `nope`"):
        mansu.unlearn(**settings, columns={"id": "nope"})
    write_rows(settings["retain"], [{"question": row["question"], "reply": row["answer"]} for row in RETAIN])
    assert read_inputs(build_config(mansu.UnlearnConfig, None, settings | {"columns.answer": "reply"})).rows["retain"]
