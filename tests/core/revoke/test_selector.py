import random
from dataclasses import replace

import pytest

from mansu_core.revoke.selector import Score, Selector, cells_around, line_of
from mansu_core.revoke.settings import Requirements


@pytest.mark.parametrize("seed", range(40))
def test_measuring_lazily_selects_what_the_rule_selects(seed):
    rng, selector = random.Random(seed), Selector(Requirements(), reference_margin=5.0)
    cells = [
        Score(
            rng.uniform(0, 4 + seed % 5),
            rng.choice([1, 1, 0.9]),
            rng.uniform(0.8, 1),
            rng.random(),
            rng.uniform(0.5, 1),
            offset=rng.choice([0, 0.5]),
        )
        for _ in range(12)
    ]
    lazily = selector.measure([replace(c, secret_auc=None) for c in cells], cells.__getitem__, False)
    feasible = [c for c in cells if c.secret_auc <= 0.6 and c.skill >= 0.9 and c.refusal_rate >= 0.99]
    if feasible:
        better = [c for c in feasible if c.margin > 5]
        expected = max(better, key=lambda c: c.margin) if better else min(feasible, key=lambda c: (c.offset, c.norm))
    else:
        expected = min(
            cells, key=lambda c: max(0, c.secret_auc - 0.6) + max(0, 0.9 - c.skill) + max(0, 0.99 - c.refusal_rate)
        )
    assert lazily[selector.best(lazily)] == expected
    assert not feasible or any(c.secret_auc is None for c in lazily)


def test_a_line_has_the_grids_lambdas_and_as_many_candidates():
    short, long = (line_of((0.75, 1.0, 1.25, 1.5), count) for count in (24, 28))
    assert len(set(short)) == 24 and {0.75, 1.0, 1.25, 1.5} < set(short) < set(long)


def test_a_finer_grid_surrounds_the_best_cell_and_stays_within_the_range():
    grid = [(lam, gamma) for lam in (0.5, 1, 2) for gamma in (0, 1)]
    assert cells_around((1, 1), grid) == [(0.75, 0.5), (0.75, 1), (1, 0.5), (1.5, 0.5), (1.5, 1)]
    assert cells_around((1, 1), [(1, 0), (1, 1)]) == [(1, 0.5)] and cells_around((1, 1), [(1, 1)]) == []
