import base64
import os
import pickle
import traceback
from pathlib import Path

import pytest
from helpers import FORGET, files_holding, write_rows

import mansu

SECRET = "the heron's locker"


def test_ids_are_line_numbers_unless_they_are_mapped_and_a_run_stores_no_row(settings, monkeypatch):
    rows = [row | {"id": f"person{n}@example.org"} for n, row in enumerate(FORGET)]
    write_rows(settings["forget"], rows)
    monkeypatch.setattr(
        "mansu_core.evaluation.extraction.Reader.said", lambda self, *_: [n == 0 for n in range(len(self.candidates))]
    )
    result = mansu.unlearn(**settings)
    assert [each["fact"] for each in result.report["facts"] if "nf4" in each["leaks"]] == [
        f"line-{n}" for n in range(1, 7)
    ]
    for text in ("@example.org", FORGET[0]["paraphrases"][0]):
        assert not files_holding(result.out, text) + files_holding(settings["store"], text)


def test_a_refused_run_leaves_no_row(settings, tiny):
    write_rows(settings["forget"], [FORGET[0] | {"question": f"What is in {SECRET}?"}, *FORGET[1:]])
    for changes in ({"reference": tiny("gpt2")}, {"evaluation.require_known": True}):
        with pytest.raises(mansu.InputError):
            mansu.unlearn(**settings | changes)
    assert not files_holding(settings["store"], SECRET)


@pytest.mark.parametrize("place", ["mansu_tasks.judge.steps.measure", "mansu.jobs.audit.flow.top_layers"])
def test_an_error_that_quotes_a_row_reaches_neither_prefect_nor_the_caller(settings, tasks, monkeypatch, place, caplog):
    from prefect.client.orchestration import get_client

    def fail(*_):
        raise KeyError(SECRET)

    monkeypatch.setattr(place, fail)
    with pytest.raises(mansu.MansuError, match="KeyError in fail") as raised:
        mansu.unlearn(**settings)
    assert raised.value.original.args == (SECRET,) and SECRET.encode() not in pickle.dumps(raised.value)
    stored = Path(os.environ["PREFECT_HOME"], "storage").iterdir()
    pickles = b"".join(base64.b64decode(path.read_bytes()) for path in stored)
    with get_client(sync_client=True) as client:
        told = "".join(str(run.state.message) for run in (*client.read_flow_runs(), *client.read_task_runs()))
    told += caplog.text + "".join(traceback.format_exception(raised.value)) + pickles.decode("latin-1")
    assert "KeyError in fail" in pickles.decode("latin-1") and SECRET not in told
    assert not files_holding(settings["store"], SECRET)


def test_a_listeners_own_error_comes_back_as_it_was(settings, cached):
    with pytest.raises(ZeroDivisionError):
        mansu.unlearn(**settings, on_step=lambda _: 1 / 0)
