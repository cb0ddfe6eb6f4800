import pytest
from helpers import CODEC, ROWS

from mansu_core.evaluation.items import asked, make_item
from mansu_core.evaluation.relearning import halves, relearn
from mansu_core.evaluation.settings import RelearnSettings


@pytest.mark.parametrize("kind", ["llama"])
def test_the_probe_learns_what_it_is_taught_and_starts_afresh(model):
    watched = [make_item("forget", row, None, asked(row), "text") for row in ROWS[:6]]
    settings = RelearnSettings(steps=30, learning_rate=0.01)
    table = relearn(model, CODEC, {"same": ROWS[:6], "other": ROWS[6:]}, watched, "text", settings)
    curves = table.groupby(["probe", "step"])["correct"].mean()
    assert list(curves["same"].index) == [0, 15, 30]
    assert curves["same", 30] == 1 and max(curves["same", 0], curves["other", 15]) < 0.7


def test_the_watched_half_is_never_taught():
    taught, watched = halves(ROWS)
    assert len(taught) == 6 and sorted(taught + watched, key=ROWS.index) == ROWS
