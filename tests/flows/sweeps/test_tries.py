from datetime import UTC, datetime, timedelta
from uuid import uuid4

from prefect.client.schemas.objects import FlowRun
from prefect.states import Pending, Running

from mansu.sweeps.tries import Tries, is_under_way, own_record

LONG_AGO = datetime.now(UTC) - timedelta(hours=1)
SILENT = {"id": "a", "heartbeat": LONG_AGO.isoformat(), "every": 15}


def flow_run(state, count=1):
    labels = {"prefect.worker.name": "one"}
    return FlowRun(flow_id=uuid4(), state=state(timestamp=LONG_AGO), run_count=count, labels=labels)


def test_an_evicted_pods_record_does_not_speak_for_its_replacement():
    for run, own in ((flow_run(Pending), False), (flow_run(Running, 2), False), (flow_run(Running), True)):
        assert bool(own_record(run, SILENT | {"flow_run": str(run.id), "run_count": 1})) == own
    cases = (("one", "kubernetes"), ("two", "kubernetes"), ("one", "process"))
    assert [is_under_way(flow_run(Pending), {}, {name}, 0, kind) for name, kind in cases] == [True, False, False]


def test_silence_while_the_store_was_away_is_not_death():
    now = datetime.now(UTC).timestamp()
    assert [is_under_way(flow_run(Running), SILENT, (), away, "process") for away in (now, now - 99)] == [True, False]


def test_only_tries_that_ran_and_made_no_progress_are_the_three():
    tries, idle = Tries(), {"id": "a", "steps": [{"cached": True}]}
    others = [{}, idle | {"snapshot": "now"}, idle | {"steps": [{"cached": False}]}] * 9
    assert not any(tries.spend("cell", record) for record in (idle, idle, *others))
    assert tries.spend("cell", idle) == "3 tries ran and made no progress."
    assert tries.spend("cell", {}) == "10 tries never started."
