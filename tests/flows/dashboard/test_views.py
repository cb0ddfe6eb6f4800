import pandas as pd
import pytest

from mansu.dashboard import views


def test_seeds_are_averaged_within_each_setting():
    table = pd.DataFrame(
        {"cell": list("abcde"), "rate": [1, 1, 2, 2, 2], "seed": [0, 1, 0, 1, 2], "x": [1, 3, 5, None, None]}
    )
    first, second = views.over_seeds(table, ["rate", "seed"], "x").to_dict("records")
    assert first == pytest.approx({"rate": 1, "mean": 2, "low": 2 - 3.078, "high": 2 + 3.078, "seeds": 2}, abs=1e-3)
    assert (second["mean"], second["seeds"]) == (5, 1) and pd.isna(second["low"])
