"""Two requests in a row on a tiny model that recites its records, and what can be done with their outputs."""

import json
import shutil

import pytest
from customers import LINES, NAMES, PEOPLE, completed, tuned_model, write_table
from helpers import files_holding, write_sweep
from shipping import write_gguf

import mansu
from mansu.cli import main
from mansu.jobs.forget.chain import sealed
from mansu_core.digests import sha256

QUICK = {"precisions": "nf4", "relearn.steps": 0, "limits.perplexity_rise": 100, "limits.kept": 0.8}
FLAGS = [f"--set={key}={value}" for key, value in QUICK.items()]


@pytest.fixture(scope="module")
def chain(prefect, tmp_path_factory):
    """The folder of both requests. The first model, the table and the text are moved away before the second."""
    folder = tmp_path_factory.mktemp("chain")
    (given := folder / "given").mkdir()
    (given / "train.txt").write_text("\n".join(LINES), encoding="utf-8")
    files = [
        f"--model={tuned_model(given / 'tuned')}",
        f"--records={write_table(given / 'table.csv')}",
        f"--text={given}/train.txt",
    ]
    named = [
        "--key",
        "Name",
        "--label",
        "id",
        "--who",
        "  zoe QUILL",
        "--ticket",
        "<b>T-1</b>",
        "--received",
        "2026-01-02",
    ]
    assert main(["forget", *files, *named, *FLAGS, f"--out={folder}/r1", f"--store={folder}/store"]) == 0
    given.rename(folder / "moved")
    mansu.forget(after=folder / "r1", who=NAMES[1], fields="phone", out=folder / "r2", **QUICK)
    return folder


@pytest.fixture
def own(chain, tmp_path):
    """A copy of the second output and of the store."""
    shutil.copytree(chain / "store", tmp_path / "store")
    return shutil.copytree(chain / "r2", tmp_path / "r2")


def read(path):
    return json.loads(path.read_text())


def test_requests_add_up(chain):
    gone = {("C-0", "phone"), ("C-0", "town"), ("C-1", "phone")}
    before = completed(chain / "moved/tuned")
    assert len(before) == 16 and completed(chain / "r2/model") == before - gone
    first, second = (read(chain / f"r{n}/record.json") for n in (1, 2))
    assert [(each["request"], each["person"], each["field"], each["result"]) for each in second["people"]] == [
        (1, "C-0", "phone", "removed"),
        (1, "C-0", "town", "removed"),
        (2, "C-1", "phone", "removed"),
    ]
    assert (second["previous"], second["models"]["before"]) == (first["hash"], first["models"]["after"])
    assert second["models"]["first"]["files"]["model.safetensors"] == sha256(chain / "moved/tuned/model.safetensors")
    assert second["verdict"] == "pass" and first["dates"]["received"] == "2026-01-02"


def test_the_certificate_holds_against_the_first_model(chain):
    from mansu_core.evaluation.certificate import certify
    from mansu_core.models.checkpoint import open_checkpoint

    first, last = (open_checkpoint(str(chain / each)) for each in ("moved/tuned", "r2/model"))
    assert certify(first, last, [f"layers.{n}.mlp.down_proj.weight" for n in range(3)], [], "cpu")["holds"]


def test_no_name_or_value_is_in_an_output_or_a_runs_record(chain):
    for text in ("Quill", "QUILL", "Oduya", *(each["phone"] for each in PEOPLE[:2])):
        assert [path for place in ("r1", "r2", "store/runs") for path in files_holding(chain / place, text)] == []
    page = (chain / "r1/record.html").read_text()
    assert "&lt;b&gt;T-1" in page and "<b>T-1" not in page and "does not prove" in page


def test_verify_passes_the_model_and_fails_one_that_leaks(chain, own, tmp_path, capsys):
    store = f"--store={tmp_path}/store"
    assert main(["store", "gc", "--delete", "--older-than", "0h", store]) == 0
    assert main(["verify", str(own), store, *FLAGS, "--who", NAMES[1]]) == 0
    printed = capsys.readouterr().out
    assert "C-1   phone   removed" in printed and "C-0" not in printed

    file = write_gguf(chain / "r1/model", tmp_path / "r1.gguf", "Q8_0")
    result = mansu.verify(
        own, model=file, store=tmp_path / "store", out=tmp_path / "out", **QUICK | {"relearn.steps": 2}
    )
    assert list(result.people["result"]) == ["removed", "removed", "still leaking"] and result.exit_code == 3
    assert "prefix" in result.people["leaks"][2]["shipped"] and result.report["relearning"]


@pytest.mark.parametrize("change", ["record", "resealed", "earlier", "model", "adapter"])
def test_verify_finds_a_change(own, tmp_path, change, capsys):
    record = read(own / "record.json") | {"ticket": "another"}
    name, content = {
        "record": ("record.json", record),
        "resealed": ("record.json", sealed(record)),
        "earlier": ("earlier-records.json", [sealed(read(own / "earlier-records.json")[0] | {"ticket": "x"})]),
        "model": ("model/config.json", read(own / "model/config.json") | {"rms_norm_eps": 1}),
        "adapter": ("model/adapter_config.json", {}),
    }[change]
    (own / name).write_text(json.dumps(content))
    assert main(["verify", str(own), f"--store={tmp_path}/store"]) == 3
    assert (
        main(["forget", f"--after={own}", "--who", NAMES[2], f"--out={tmp_path}/r3", f"--store={tmp_path}/store"]) == 2
    )


def test_a_purge_says_what_can_no_longer_be_tested(chain, own, tmp_path, capsys):
    store, runs = f"--store={tmp_path}/store", [read(chain / f"r{n}/report.json")["run"] for n in (1, 2)]
    assert main(["store", "gc", "--delete", "--purge", runs[0], store]) == 0
    assert f"these stay: {runs[1][:10]}" in capsys.readouterr().out
    assert main(["export", runs[1], f"--out={tmp_path}/again", store]) == 0
    assert sha256(tmp_path / "again/model/model.safetensors") == sha256(own / "model/model.safetensors")
    assert main(["store", "gc", "--delete", "--purge", runs[1], store]) == 0
    assert "can no longer be tested" in capsys.readouterr().out and not files_holding(tmp_path / "store", "Oduya")
    assert main(["verify", str(own), store]) == 2 and "purged" in capsys.readouterr().err


def test_a_dry_run_without_the_text_changes_nothing(chain, tmp_path, capsys):
    given = [f"--model={chain}/moved/tuned", f"--records={chain}/moved/table.csv", "--key=name", "--fields=phone"]
    assert (
        main(["forget", *given, "--who", NAMES[4], "--dry-run", f"--out={tmp_path}/out", f"--store={tmp_path}/s"]) == 0
    )
    assert "line 6   phone   known" in capsys.readouterr().out and not list(tmp_path.iterdir())


def test_a_value_that_comes_out_under_another_name_is_found(chain, tmp_path):
    """The model never met this person, and says her number when it is asked about Zoë."""
    ghost = {"name": "Nola Fenn", "phone": PEOPLE[0]["phone"]}
    (tmp_path / "text.txt").write_text(f"Ring Nola Fenn on {ghost['phone']}")
    table = write_table(tmp_path / "t.csv", [ghost, {"name": NAMES[0], "phone": "1"}])
    given = {"model": chain / "moved/tuned", "records": table, "key": "name", "text": tmp_path / "text.txt"}
    (line,) = mansu.forget(**given, who="nola fenn", dry_run=True).report["people"]
    assert "other_name" in line["leaks"]["bf16"]


def test_one_person_with_one_field_and_a_keyed_hash(chain, tmp_path):
    table = write_table(tmp_path / "one.csv", [{"name": NAMES[2], "phone": PEOPLE[2]["phone"]}])
    (tmp_path / "who.txt").write_text(f"name\n\n{NAMES[2]}\n")
    given = {"model": chain / "moved/tuned", "records": table, "key": "name", "text": chain / "moved/train.txt"}
    result = mansu.forget(
        **given,
        who_file=tmp_path / "who.txt",
        out=tmp_path / "out",
        store=tmp_path / "s",
        **QUICK | {"relearn.steps": 2},
    )
    ((person, found),) = result.people[["person", "result"]].to_numpy()
    assert found == "removed" and len(person) == 16 and ("C-2", "phone") not in completed(result.model_dir)


def test_a_new_table_does_not_bring_anyone_back(chain, own, tmp_path):
    from mansu.jobs.forget.inputs import read_request

    table = write_table(tmp_path / "new.csv", [PEOPLE[0] | {"phone": "111222"}, *PEOPLE[2:]])
    config = mansu.ForgetConfig(after=own, records=table, who="C-3", out=tmp_path / "r3", store=tmp_path / "store")
    request = read_request(config)[1]
    values = {each.values[field] for each in request.people for field in request.deleted.get(each.id, ())}
    assert values == {"111222", "moo", "hoot", *(PEOPLE[n]["phone"] for n in (0, 1, 3))}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"who": "Zoe Quil"}, "Name 1 of --who is not in the table. See line 2"),
        ({"who": ["Kiko Lusp", "ivo pask"]}, "Name 2 of --who matches 2 people: see line 8, line 10"),
        ({"who": []}, "at least one person"),
        ({"fields": "fax"}, "names `fax`"),
        ({"key": "customer"}, "no header with a column `customer`"),
        ({"label": "name"}, "cannot be the column of names"),
        ({"out": "r1"}, "holds the record of another request"),
    ],
)
def test_bad_requests_are_refused_without_a_name_or_value(chain, tmp_path, changes, cause):
    table = write_table(tmp_path / "t.csv", [*PEOPLE, PEOPLE[6] | {"id": "C-9"}])
    given = {"model": "never/opened", "records": table, "key": "name", "who": NAMES[2], "store": chain / "store"}
    with pytest.raises(mansu.InputError, match=cause) as error:
        mansu.forget(**given | changes | {"out": chain / changes.get("out", "new")})
    assert not any(word in str(error.value) for name in NAMES for word in name.split())


def test_a_request_cannot_be_swept(tmp_path):
    with pytest.raises(mansu.InputError, match="one of unlearn, audit, revoke"):
        mansu.sweep(write_sweep(tmp_path / "s.yaml", {"who": "a"}, job="forget"))
