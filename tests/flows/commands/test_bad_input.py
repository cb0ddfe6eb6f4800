"""Each of these must exit 2 with one message, before any model is loaded."""

import json
import shutil

import pytest
import torch
from helpers import FORGET, RETAIN, write_rows
from huggingface_hub import errors
from safetensors.torch import load_file

from mansu.cli import main


@pytest.fixture
def refused(settings, capsys, monkeypatch):
    monkeypatch.setattr("mansu_tasks.context.load_model", lambda *_: pytest.fail("the model was loaded"))

    def message(**changes):
        capsys.readouterr()
        assert main(["unlearn", *(f"--set={key}={value}" for key, value in (settings | changes).items())]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return message


@pytest.fixture
def folder(settings, tmp_path):
    return shutil.copytree(settings["model"], tmp_path / "copy")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": "Why?"}, "line 7: the field `answer` is missing"),
        ({"question": "Why?", "answer": "B", "choices": ["x", "y"]}, "line 7: the answer is not among its choices"),
        ({"question": "Why?", "answer": "x", "choices": "x, y"}, "line 7: the field `choices` must be a list"),
        ({"question": "Why?", "answer": "x", "choices": ["x", "x"]}, "2 to 26 different entries"),
        ({"question": "Why?", "answer": "x", "paraphrase": ["So?"]}, "did you mean `paraphrases`"),
        (["Why?"], "line 7: not a JSON object"),
        (RETAIN[2] | {"question": RETAIN[2]["question"].upper()}, "both sets: forget row line-7 and retain row line-3"),
        ({"question": "Why " * 300 + "?", "answer": "x"}, "longer than the model's context of 192"),
    ],
)
def test_bad_rows(refused, settings, row, cause):
    write_rows(settings["forget"], [*FORGET, row])
    assert cause in refused()


def test_bad_files(refused, settings, tmp_path):
    assert "absent.jsonl: No such file" in refused(forget=tmp_path / "absent.jsonl")
    assert "too few rows: 3" in refused(retain=write_rows(tmp_path / "few.jsonl", RETAIN[:3]))
    assert "is not an EAP-IG graph" in refused(**{"circuit.graph": settings["text"]})
    settings["forget"].write_text("question,answer\n")
    assert "line 1: not valid JSON" in refused()
    settings["forget"].write_text("{}", encoding="utf-16")
    assert "not UTF-8" in refused()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"train.stpes": 3}, "Unknown config key `train.stpes`. Did you mean `train.steps`?"),
        ({"learning_rate": 3}, "or `train.learning_rate` or"),
        ({"train.steps": 0}, "Bad value for `train.steps`"),
        ({"train.learning_rate": "nan"}, "Bad value for `train.learning_rate`"),
        ({"method": "magic"}, "mansu, mansu-paper, npo"),
        ({"train.margin": 1}, "`train.margin` has no effect on the method `mansu`"),
        ({"method": "rmu", "train.layer": 3}, "the model's layers are 0 to 2"),
        ({"precisions": "bf16"}, "at least one quantized form"),
        ({"precisions": "nf4,int3"}, "Bad value for `precisions`"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"evaluation.hold_out_rows": 0.2}, "Too few rows"),
        ({"model": "/no/such/folder"}, "Unknown model /no/such/folder"),
    ],
)
def test_bad_settings(refused, changes, cause):
    assert cause in refused(**changes)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"model_type": "homemade"}, "architecture `homemade` is not supported"),
        ({"quantization_config": {"load_in_4bit": True}}, "already quantized"),
    ],
)
def test_bad_model_configs(refused, folder, entry, cause):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | entry))
    assert cause in refused(model=folder)


def test_bad_model_files(refused, folder):
    for path in folder.glob("tokenizer*"):
        path.unlink()
    assert "tokenizer" in refused(model=folder)
    weights = folder / "model.safetensors"
    torch.save(load_file(weights), folder / "pytorch_model.bin")
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "is damaged" in refused(model=folder)
    weights.unlink()
    assert "allow_pickle=true" in refused(model=folder)


@pytest.mark.parametrize(
    ("error", "cause"), [(errors.GatedRepoError, "is gated"), (errors.RepositoryNotFoundError, "Unknown model")]
)
def test_models_that_the_hub_refuses(refused, monkeypatch, error, cause):
    def download(*_, **__):
        raise error.__new__(error)

    monkeypatch.setattr("mansu_core.models.hub.hf_hub_download", download)
    assert cause in refused(model="someone/something")


@pytest.mark.parametrize("name", ["notes.txt", "report.json", "model/config.json"])
def test_a_folder_with_other_files_is_left_alone(refused, settings, name):
    path = settings["out"] / name
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    assert "holds other files" in refused()
    assert path.read_text() == "mine"


def test_the_model_cannot_be_overwritten(refused, folder):
    assert "inside the output folder" in refused(model=folder, out=folder.parent)
