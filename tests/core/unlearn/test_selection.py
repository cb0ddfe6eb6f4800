import pandas as pd

from mansu_core.unlearn.selection import best_rate, next_rate, select, settled


def test_the_rate_is_searched_by_validation_alone():
    def table(forget, drop):
        return pd.DataFrame({"step": [9], "forget": forget, "drop": drop, "chance": 0.25, "noise": 0.05})

    weak, harmful, overshot = table(0.8, 0.0), table(0.8, 0.3), table(0.05, 0.0)
    assert [next_rate({9.0: each}, 0.05, 3) for each in (weak, harmful, overshot)] == [27, 3, 3]
    assert next_rate({1.0: weak, 4.0: overshot, 16.0: harmful}, 0.05, 4) == 2
    assert [settled(each, 0.05) for each in (table(0.3, 0.0), table(0.3, 0.1), overshot)] == [True, False, False]
    tried = {1.0: weak, 2.0: table(0.29, 0.01), 3.0: table(0.25, 0.04), 4.0: table(0.25, 0.06)}
    assert (best_rate(tried, 0.05, lowest=False), best_rate(tried, 0.05, lowest=True)) == (2.0, 3.0)


def test_selection():
    def chosen(forget, drop, lowest=False):
        table = pd.DataFrame({"step": [1, 2, 3], "forget": forget, "drop": drop, "chance": 0.25, "noise": 0.05})
        return select(table, 0.08, lowest)

    assert chosen([0.5, 0.25, 0.05], [0, 0, 0]) == 2
    assert chosen([0.5, 0.25, 0.28], [0, 0, 0]) == 3
    assert chosen([0.5, 0.25, 0.05], [0, 0, 0], lowest=True) == 3
    assert chosen([0.5, 0.25, 0.25], [0, 0.1, 0.1]) == 1
    assert chosen([0.5, 0.4, 0.25], [0.3, 0.2, 0.4]) == 2
