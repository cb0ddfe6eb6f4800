"""Two requests in a row on a tiny model that recites its records, and what can be done with their outputs."""

import json
import shutil
from pathlib import Path

import pytest
from customers import LINES, NAMES, PEOPLE, completed, tuned_model, write_table
from helpers import files_holding, rewrite, save_tiny, write_sweep
from shipping import write_gguf

import mansu
from mansu.cli import main
from mansu.jobs.forget.chain import open_chain
from mansu.jobs.forget.record import sealed
from mansu_core.digests import sha256
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.chains import add_link, head_after
from mansu_tasks.store.encryption import MARK, key_for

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
        "  zoë QUILL",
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
    assert all(
        text in printed for printed in [capsys.readouterr().out] for text in ("no longer be tested", "Destroy the key")
    )
    assert files_holding(tmp_path / "store", "") == [tmp_path / "store/store.json"]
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
    later = shutil.copytree(result.model_dir, tmp_path / "later")
    rewrite(later, lambda _, tensor: 0 * tensor)
    assert mansu.verify(tmp_path / "out", model=later, **QUICK).exit_code == 4, "no kept value shows what it is"
    assert [check["precision"] for check in result.report["properties"]["durability"]["checks"]] == 2 * ["bf16"] + 2 * [
        "nf4"
    ]
    assert found == "removed" and len(person) == 16 and ("C-2", "phone") not in completed(result.model_dir)


def follow(own, tmp_path, *flags, out="r3"):
    """A third request. Returns its exit code and its report."""
    code = main(["forget", f"--after={own}", *flags, *FLAGS, f"--out={tmp_path / out}", f"--store={tmp_path}/store"])
    return code, read(tmp_path / out / "report.json") if code in (0, 3, 4) else None


def test_a_changed_value_goes_too_and_one_that_is_not_in_the_text_is_no_pass(own, tmp_path, capsys):
    changed = [{"phone": "111222"}, {}, {}, {"name": "Tavi Holm", "phone": "333444"}, {}, {}, {}, {}]
    rows = [person | {"fax": f"F{person['phone']}"} | change for person, change in zip(PEOPLE, changed, strict=True)]
    code, report = follow(own, tmp_path, f"--records={write_table(tmp_path / 'new.csv', rows)}", "--who=Tavi Holm")
    gone = {(f"C-{n}", field) for n in (0, 3) for field in ("phone", "town")} | {("C-1", "phone")}
    assert code == 4 and not completed(tmp_path / "r3/model") & gone
    lines = {(line["person"], line["field"]): (line["values"], line["not_in_text"]) for line in report["people"]}
    assert lines == dict.fromkeys(gone, (1, 0)) | {
        (person, field): counts for person in ("C-0", "C-3") for field, counts in (("phone", (2, 1)), ("fax", (1, 1)))
    }
    printed, findings = capsys.readouterr().out, " ".join(read(tmp_path / "r3/record.json")["findings"])
    assert "`--untrained fax,phone`" in printed and "“fax” not found" in findings and "“phone” not found" in findings
    assert main(["verify", f"{tmp_path}/r3", *FLAGS]) == 4
    assert {line["result"] for line in report["people"] if line["values"] == 2} == {"not testable"}

    code, report = follow(tmp_path / "r3", tmp_path, "--untrained=fax,phone", out="r4")
    assert code == 0 and report["tested"]["untrained"] == ["fax", "phone"]
    assert {line["result"] for line in report["people"] if line["values"] == 2} == {"removed"}
    assert [step["name"] for step in report["steps"] if not step["cached"]] == ["report", "ledger"]
    assert main(["verify", f"{tmp_path}/r4", *FLAGS]) == 0


def test_without_the_text_a_value_that_the_model_does_not_show_is_no_pass(chain, tmp_path):
    table = write_table(tmp_path / "t.csv", [person | {"fax": person["phone"][::-1]} for person in PEOPLE])
    given = {"model": chain / "moved/tuned", "records": table, "key": "name", "fields": "fax", "who": NAMES[2]}
    quick = QUICK | {"store": tmp_path / "store", "edit.steps": 2}

    def doubts(result):
        return [
            check["name"] for check in result.report["properties"]["forgetting"]["checks"] if "fax" in check["name"]
        ]

    first = mansu.forget(**given, **quick, out=tmp_path / "r1")
    assert doubts(first) == ["values of “fax” that the first model does not show"] and first.exit_code
    assert doubts(mansu.verify(tmp_path / "r1", untrained="fax", **QUICK)) == []


def test_an_older_request_is_refused_and_the_newest_is_named(chain, own, tmp_path, capsys):
    store, first = f"--store={tmp_path}/store", [f"--model={chain}/moved/tuned", f"--records={chain}/moved/table.csv"]
    run = read(chain / "r1/report.json")["run"]
    for purged in (False, True):
        assert follow(chain / "r1", tmp_path, "--who", NAMES[2])[0] == 2
        assert main(["verify", f"{chain}/r1", store]) == 2
        assert main(["forget", *first, "--key=name", "--who", NAMES[2], f"--out={tmp_path}/r3", store]) == 2
        assert capsys.readouterr().err.count(f"The newest is in {chain}/r2") == 3 and not (tmp_path / "r3").exists()
        assert main(["export", run, f"--model={chain}/moved/tuned", f"--out={tmp_path}/old", store]) == 4
        assert f"The newest is in {chain}/r2" in capsys.readouterr().out
        if not purged:
            assert main(["store", "gc", "--delete", "--purge", read(own / "report.json")["run"], store]) == 0


def test_of_two_requests_at_once_only_one_is_filed(own, tmp_path):
    def overtake(step):
        if step["name"] == "erase":
            add_link(Store(f"{tmp_path}/store"), head._replace(number=head.number + 1, record="another"))

    head = head_after(Store(f"{tmp_path}/store"), read(own / "record.json")["hash"])
    with pytest.raises(mansu.MansuError, match="ended while this one ran"):
        mansu.forget(after=own, who=NAMES[2], out=tmp_path / "r3", store=tmp_path / "store", on_step=overtake, **QUICK)
    assert not list((tmp_path / "r3").iterdir())


def test_a_record_is_never_replaced(chain, own, tmp_path, capsys):
    filed, store, same = (own / "record.json").read_bytes(), f"--store={tmp_path}/store", ["--who", NAMES[1]]
    assert follow(chain / "r1", tmp_path, *same, "--fields=phone", out="r2")[0] == 0
    for other in (["--fields=town"], [], ["--fields=phone", "--ticket=7"], ["--fields=phone", "--set=edit.steps=40"]):
        assert follow(chain / "r1", tmp_path, *same, *other, out="r2")[0] == 2
    first = read(chain / "r1/report.json")["run"]
    assert main(["export", first, f"--model={chain}/moved/tuned", f"--out={own}", store]) == 2
    shutil.rmtree(own / "model")
    assert main(["verify", str(own), f"--model={chain}/r2/model", f"--out={own}", store]) == 2
    assert (own / "record.json").read_bytes() == filed and capsys.readouterr().err.count("record") >= 6

    assert follow(chain / "r1", tmp_path, *same, "--fields=phone", "--ticket=7", out="again")[0] == 0
    assert main(["verify", str(own), store]) == 2 and f"is in {tmp_path}/again" in capsys.readouterr().err


@pytest.mark.parametrize("model", ["zeros", "unrelated"])
def test_a_model_that_completes_no_kept_value_is_no_pass(own, tmp_path, model, capsys):
    rewrite(shutil.copytree(own / "model", tmp_path / "zeros"), lambda _, tensor: 0 * tensor)
    save_tiny("llama", tmp_path / "unrelated", seed=5)
    result = mansu.verify(own, model=tmp_path / model, store=tmp_path / "store", **QUICK)
    assert result.exit_code == 4 and result.report["properties"]["same_model"]["outcome"] == "inconclusive"


def test_the_store_gives_nothing_away_without_the_key(chain, own, tmp_path, monkeypatch, capsys):
    store, key = f"--store={tmp_path}/store", Path(read(own / "report.json")["key"])
    secret = open_chain(str(own), str(tmp_path / "store")).ledger.about["secret"]
    for text in ("Quill", "Oduya", "Ring ", secret, key.read_text().strip(), *(p["phone"] for p in PEOPLE[:2])):
        assert not files_holding(tmp_path / "store", text), text
    weights = list((tmp_path / "store").glob("steps/*/*/*.safetensors"))
    assert len(weights) == 7 and all(path.read_bytes().startswith(MARK) for path in weights)
    assert not key.stat().st_mode & 0o077

    monkeypatch.setenv("MANSU_KEYS", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("MANSU_CHAIN_KEY", "another " * 8)
    run = read(own / "report.json")["run"]
    assert main(["verify", str(own), store]) == main(["export", run, f"--out={tmp_path}/again", store]) == 2
    assert follow(own, tmp_path, "--who", NAMES[2])[0] == 2 and capsys.readouterr().err.count("was destroyed") == 3
    assert main(["store", "verify", store]) == 0
    monkeypatch.setenv("MANSU_CHAIN_KEY", key.read_text())
    assert main(["verify", str(own), store, *FLAGS]) == 0 and not (tmp_path / "elsewhere").exists()


def test_a_key_that_is_weak_or_in_the_store_is_refused(tmp_path, monkeypatch):
    store = Store(str(tmp_path))
    monkeypatch.setenv("MANSU_KEYS", str(tmp_path / "keys"))
    with pytest.raises(mansu.InputError, match="inside the store"):
        key_for(store, "model")
    monkeypatch.setenv("MANSU_CHAIN_KEY", "hunter2")
    with pytest.raises(mansu.InputError, match="32 random characters"):
        key_for(store, "model")
    monkeypatch.setenv("MANSU_CHAIN_KEY", "0123" * 8)
    assert key_for(store, "model").file is None and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"who": "Zoe Quill"}, "Name 1 of --who is not in the table. See line 2"),
        ({"who": ["Kiko Lusp", "ivo pask"]}, "Name 2 of --who matches 2 people: see line 8, line 10"),
        ({"who": []}, "at least one person"),
        ({"fields": "fax"}, "names `fax`"),
        ({"untrained": "fax"}, "--untrained names `fax`"),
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


def test_a_queue_answers_only_what_is_new(chain, tmp_path, capsys):
    (waiting := tmp_path / "waiting.txt").write_text(f"{NAMES[0]}\n", encoding="utf-8")
    given = {"model": chain / "moved/tuned", "records": chain / "moved/table.csv", "text": chain / "moved/train.txt"}
    given |= QUICK | {"key": "Name", "label": "id", "who_file": waiting, "access": "queries", "queue": True}
    given |= {"out": tmp_path / "queue", "store": tmp_path / "store"}
    first = mansu.forget(**given)
    assert first.out == tmp_path / "queue/1"

    steps, flags = [], [f"--set={key}={value}" for key, value in given.items()]
    assert mansu.forget(**given, on_step=steps.append).report["record"] == first.report["record"] and not steps
    waiting.write_text("")
    assert main(["forget", *flags]) == first.exit_code and "nothing was run" in capsys.readouterr().out

    # A run that was cut short leaves a folder without a record, and the names that were answered may be gone.
    (tmp_path / "queue/2").mkdir()
    waiting.write_text(f"{NAMES[1]}\n", encoding="utf-8")
    second = mansu.forget(**given)
    assert second.out == tmp_path / "queue/2" and read(second.record)["previous"] == first.report["record"]
    assert set(second.people["person"]) == {"C-0", "C-1"}
    assert not {person for person, _ in completed(second.model_dir)} & {"C-0", "C-1"}
    with pytest.raises(mansu.InputError, match="holds one request"):
        mansu.forget(**given | {"out": second.out})


def test_a_request_that_cannot_fit_is_refused_before_any_step(chain, tmp_path):
    given, steps = {"model": chain / "moved/tuned", "records": chain / "moved/table.csv", "key": "Name"}, []
    given |= {"who": NAMES[0], "out": tmp_path / "out", "store": tmp_path / "store", "resources.memory_gb": 0.5}
    with pytest.raises(mansu.InputError, match="would need about"):
        mansu.forget(**given, on_step=steps.append)
    assert not steps
