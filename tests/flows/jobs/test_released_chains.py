"""The requests that tests/stores/write_chain.py stored with release 0.2.0, under today's code."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from customers import NAMES, PEOPLE, completed
from helpers import ROOT, files_holding

import mansu
from mansu.cli import main
from mansu.jobs.forget.chain import open_chain
from mansu.jobs.forget.upgrade import replayed
from mansu_core.deletion.case import Case
from mansu_core.deletion.people import Person
from mansu_core.digests import sha256
from mansu_tasks.store.encryption import MARK, EncryptedStore

QUICK = {"precisions": "nf4", "relearn.steps": 0, "store": "store"}
EDIT = QUICK | {"limits.perplexity_rise": 100, "limits.kept": 0.8}


@pytest.fixture(autouse=True)
def folder(prefect, temporary, tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests/stores/chains/0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def run_of(name):
    return json.loads(Path(name, "report.json").read_text())["run"]


def in_the_clear():
    weights = [path for path in Path("store").glob("steps/*/*/*.safetensors") if not path.read_bytes().startswith(MARK)]
    return weights + files_holding(Path("store"), "Oduya") + files_holding(Path("store"), '"secret"')


def test_a_chain_is_encrypted_when_it_is_opened_and_goes_on(capsys):
    assert main(["store", "gc", "--delete", "--purge", run_of("fork"), "--store=store"]) == 0
    mansu.forget(after="r2", who=NAMES[4], dry_run=True, store="store")
    assert in_the_clear(), "a dry run writes nothing"
    result = mansu.verify("r2", **QUICK)
    assert result.exit_code == 0 and list(result.people["result"]) == ["removed"] * 2
    assert not in_the_clear() and "under a new key" in capsys.readouterr().err
    assert main(["store", "verify", "--store=store"]) == 0
    assert main(["export", run_of("r2"), "--model=r1/model", "--out=again", "--store=store"]) == 0
    for name in ("model/model.safetensors", "record.json"):
        assert sha256(Path("again", name)) == sha256(Path("r2", name))
    with pytest.raises(mansu.InputError, match="The newest is in r2"):
        mansu.verify("r1", **QUICK)

    # That release had dropped this person's first number, which only the first request's ledger still has.
    result = mansu.forget(after="r2", who=NAMES[4], untrained="phone", out="r3", **EDIT)
    assert result.exit_code == 0 and list(result.people["values"]) == [1, 1, 2]
    assert {id for id, field in completed("r3/model") if field == "phone"} == {f"C-{n}" for n in (2, 3, 5, 6, 7)}


def test_a_chain_that_had_forked_is_joined_by_the_next_request():
    with pytest.raises(mansu.InputError, match="The newest is in fork"):
        mansu.verify("r2", **QUICK)
    with pytest.raises(mansu.InputError, match="leaves in values of deleted people"):
        mansu.verify("fork", **QUICK)
    result = mansu.forget(after="fork", out="r3", **EDIT)
    assert result.people[["request", "person"]].to_numpy().tolist() == [[1, "C-0"], [2, "C-2"], [3, "C-1"]]
    assert mansu.verify("r3", **QUICK).exit_code == 0 and ("C-1", "phone") not in completed("r3/model")


@pytest.mark.parametrize("writes", [0, 3, 10, 11, 12, 30])
def test_an_upgrade_that_is_cut_short_loses_nothing(monkeypatch, writes):
    done, write = [], EncryptedStore.write

    def failing(self, name, content):
        write(self, name, content)
        if len(done) == writes:
            raise KeyboardInterrupt
        done.append(name)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(EncryptedStore, "write", failing)
        open_chain("fork", "store")
    history = open_chain("fork", "store").ledger.history
    assert {value for _, value in history.case.requested_values} == {person["phone"] for person in PEOPLE[:3]}
    assert not in_the_clear() and main(["store", "verify", "--store=store"]) == 0


@pytest.mark.parametrize("change", [{"name": "Ada Marsh"}, {"label": "C-1", "values": {"phone": "555-0142"}}])
def test_a_deleted_person_whom_that_release_took_for_two_is_one_again(change):
    ada, bram = (
        Person("Ada Quill", {"id": "C-1", "phone": "555-0142"}, "line 2"),
        Person("Bram Tolley", {"phone": "555-0977"}, "line 3"),
    )
    requests = [{ada.id: ["id", "phone"]}, {bram.id: ["phone"]}]
    first = Case([ada, bram], [], requests[0]), {"label": None, "requests": requests[:1]}
    second = Case([ada, replace(ada, id="", **change), bram], [], requests[0] | requests[1])
    history = replayed([first, (second, {"label": "id" if "label" in change else None, "requests": requests})])
    assert second.kept and not history.case.kept and len(history.people) == 2
