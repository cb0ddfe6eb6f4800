import io
import re

import pandas as pd
import pytest
from browsing import browser_of, every_page, links_of, text_of
from helpers import finish_cells, scoring, stories, write_rows, write_sweep

import mansu
from mansu.dashboard import grid

FORMULA = '=HYPERLINK("x") <img src=x> ü'
#: Each setting's verdict, forget accuracy and loss, on two seeds.
SCORES = {
    "wrecked": [("fail", 0.25, 0.7), ("fail", 0.25, 0.6)],
    "untouched": [("fail", 0.95, 0.0), ("fail", 0.97, 0.0)],
    "reversed": [("fail", 0.0, 0.1), ("fail", 0.0, 0.1)],
    "near": [("fail", 0.25, 0.0801), ("fail", 0.25, 0.0803)],
    "lucky": [("pass", 0.25, 0.0), ("fail", 0.25, 0.2)],
    FORMULA: [("inconclusive", 0.25, 0.0), ("pass", 0.25, 0.0)],
    "good": [("pass", 0.3, 0.02), ("pass", 0.4, 0.04)],
}
RANKED = ["good", FORMULA, "lucky", "near", "reversed", "wrecked", "untouched"]


@pytest.fixture
def browser(settings, sweep, first_run):
    file = sweep(way={name: {"train.steps": n + 1} for n, name in enumerate(SCORES)}, seed=[0, 1])
    finish_cells(file, settings["store"], *(scoring(first_run.report, *s) for own in SCORES.values() for s in own))
    mansu.sweep(file, store=settings["store"])
    return browser_of(settings["store"])


def test_settings_rank_by_verdict_and_then_by_forgetting_and_damage(browser):
    page = browser.get("/sweeps/grid/leaderboard").text
    rows = [text_of(each) for each in re.findall(r"(?s)<tr class=.*?</tr>", page)]
    assert all(row.startswith(f"{n + 1}. way {name}") for n, (row, name) in enumerate(zip(rows, RANKED, strict=True)))
    assert "The best is way good, which passes on all 2 seeds." in page and "<img" not in page
    assert "✗ 0.0802" in rows[3] and "✗" not in rows[0]
    assert page.count(">aim</text>") == 2 and 'fill="#d9f0df"' in page
    assert "The only setting" in browser.get("/sweeps/grid/leaderboard?where.way=wrecked").text


@pytest.mark.parametrize(("lost", "finding"), [(0.3, "The nearest is way harsh"), (1.0, "none forgets more than")])
def test_a_setting_that_is_no_better_than_doing_nothing_is_not_named(settings, sweep, first_run, lost, finding):
    file = sweep(way={"idle": {"train.steps": 1}, "harsh": {"train.steps": 2}})
    scores = [("fail", 1.0, 0.0), ("fail", 0.25, lost)]
    finish_cells(file, settings["store"], *(scoring(first_run.report, *each) for each in scores))
    mansu.sweep(file, store=settings["store"])
    assert finding in browser_of(settings["store"]).get("/sweeps/grid/leaderboard").text


def test_the_download_has_intervals_and_its_text_stays_text(browser):
    table = pd.read_csv(io.BytesIO(browser.get("/sweeps/grid/leaderboard.csv").content))
    assert list(table["way"]) == [f"'{name}" if name == FORMULA else name for name in RANKED]
    # Student's t for two seeds is 3.078, and their standard error is 0.05.
    figures = table.loc[0, ["Forget accuracy", "Forget accuracy, low", "Forget accuracy, high", "Shortfall"]]
    assert list(figures) == pytest.approx([0.35, 0.35 - 0.1539, 0.35 + 0.1539, 0.1 / 0.75 + 0.03], abs=1e-4)


def test_the_url_holds_the_choices(browser, monkeypatch):
    monkeypatch.setattr(grid, "TILES_A_PAGE", 2)
    page = browser.get("/sweeps/grid?outcome=fail&where.seed=1&figure=kept_rows_lost_worst&page=2").text
    assert [text_of(each) for each in re.findall(r'<a class="tile.*?</a>', page)] == [
        "seed 1✗ fail0.100",
        "seed 1✗ fail0.080",
    ]
    assert re.findall(r'value="([^"]*)" selected', page) == ["", "1", "fail", "kept_rows_lost_worst", "seed"]
    assert "/sweeps/grid/leaderboard?where.seed=1&figure=kept_rows_lost_worst" in links_of(page)
    assert browser.get("/sweeps/grid?figure=<&across=x&page=²&where.way=%00").status_code == 200


def test_free_form_rows_have_charts(settings, tmp_path):
    for number, name in enumerate(("forget", "retain", "holdout")):
        settings[name] = write_rows(tmp_path / f"{name}.jsonl", stories(6, 100 * number))
    mansu.sweep(write_sweep(tmp_path / "free.yaml", settings | {"method": "npo"}), store=settings["store"])
    page = every_page(settings["store"])["/sweeps/free/leaderboard"]
    assert 'aria-label="Membership AUC against loss on rows to keep"' in page and page.count("<svg") == 2
