"""The dashboard and the reports in headless Chromium, on a bucket that a live pool fills."""

import shutil
from contextlib import ExitStack

import pytest
from helpers import QUICK_REVOKE, revoke_files, write_sweep
from playwright.sync_api import expect, sync_playwright
from services import Dashboard, S3Server, Worker

import mansu

MARKUP = "<img src=x onerror=document.title=1> **bold** {0} " + "long" * 20


@pytest.fixture
def page():
    expect.set_options(timeout=240_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()


def fits(page):
    """At a phone's width and a desktop's, the page does not scroll sideways."""
    for width in (390, 1440):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (page.url, width)


def test_a_pools_sweep_is_followed_from_an_empty_bucket_to_a_model(
    page, command, run, project, bucket, environment, prefect, tmp_path
):
    wild = {"method": "mansu-paper", "train.learning_rate": 1e30}
    file = write_sweep(tmp_path / "grid.yaml", project, axes={"rate": {"fine": {}, MARKUP: wild}, "seed": [0, 1]})
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: complaints.append(error))
    with Dashboard(tmp_path / "dashboard", bucket) as dashboard:
        page.goto(dashboard.url)
        expect(page.get_by_role("heading", name="Nothing has run in this store yet")).to_be_visible()
        run("deploy", "--pool", "watched")
        with Worker(tmp_path / "gpu-0", "watched", environment):
            sweep = command("sweep", file, "--pool", "watched")
            # The page is never reloaded.
            expect(page.locator("#workers tr", has_text="gpu-0")).to_contain_text("grid: rate")
            expect(page.locator("#sweep-grid")).to_contain_text("left.")
            assert sweep.wait(900) == 1
        expect(page.locator("#sweep-grid")).to_contain_text("2 cells did not finish")
        expect(page.locator("#sweep-grid pre.command")).to_contain_text(f"--store {bucket} --pool watched")
        expect(page.locator("#single-runs")).to_contain_text("no run outside a sweep")
        fits(page)

        table, tiles = mansu.results(store=bucket), page.locator(".tile")
        page.get_by_role("link", name="grid", exact=True).click()
        expect(tiles).to_contain_text([*table["verdict"][:2], "error", "error"])
        expect(page.locator(".row", has_text=MARKUP)).to_have_count(1)
        fits(page)
        page.get_by_label("Figure on each tile").select_option("forget_probability_nf4")
        page.wait_for_url("**figure=forget_probability_nf4**")
        page.get_by_label("rate", exact=True).select_option("fine")
        page.wait_for_url("**where.rate=fine**")
        page.reload()
        expect(tiles).to_contain_text([f"{value:.3f}" for value in table["forget_probability_nf4"][:2]])

        page.get_by_role("link", name="Leaderboard").click()
        expect(page.get_by_role("img", name="Forget accuracy against loss on rows to keep")).to_contain_text("aim")
        fits(page)
        with page.expect_download() as download:
            page.get_by_role("link", name="as CSV").click()
        assert download.value.suggested_filename == "grid-leaderboard.csv"

        page.get_by_role("link", name="Cells").click()
        tiles.first.click()
        expect(page.frame_locator("iframe").locator("h1")).to_have_text(page.locator("h1").inner_text())
        expect(page.locator(".timeline")).to_contain_text("probes-unlearned-nf4")
        expect(page.get_by_role("link", name="Its Prefect run")).to_have_attribute("href", table["link"][0])
        expect(page.locator("pre.command")).to_contain_text(f"mansu export {table['cell'][0][:10]} --store {bucket}")
        fits(page)
        page.get_by_role("link", name="Compare with another cell").click()
        tiles.nth(1).click()
        expect(page.get_by_role("row", name="seed 0 1")).to_be_visible()
        fits(page)
        page.goto(f"{dashboard.url}/runs/{table['cell'][0]}/report")
        for each in page.locator("details:not([open]) > summary").all()[::-1]:
            each.click()
        fits(page)
        assert page.pdf().startswith(b"%PDF")

        page.goto(f"{dashboard.url}/runs/{table['cell'][2]}?sweep=grid")
        expect(page.locator(".problem pre")).to_contain_text("not finite")
        expect(page.locator("img")).to_have_count(0)
        fits(page)
        assert not complaints and all(url.startswith((dashboard.url, "data:")) for url in asked)
    expect(page.get_by_text("server does not answer")).to_be_visible()


def test_a_store_that_is_away_gets_a_message_until_it_is_back(page, tmp_path):
    server = S3Server(tmp_path / "s3")
    with ExitStack() as stack:
        dashboard = Dashboard(tmp_path / "dashboard", "s3://bucket/store")
        dashboard.environment = server.variables
        page.goto(stack.enter_context(dashboard).url)
        expect(page.get_by_role("alert")).to_contain_text("Cannot read the store s3://bucket/store")
        stack.enter_context(server)
        expect(page.get_by_role("heading", name="Nothing has run in this store yet")).to_be_visible()


def test_revoking_has_the_same_views(page, tiny, prefect, tmp_path):
    base, store = {"model": tiny("llama"), **revoke_files(tmp_path), **QUICK_REVOKE}, tmp_path / "store"
    axes = {"selector.secret_auc": [0.75, 0.5]}
    del base["selector"]
    base |= {"selector.skill": 0.0, "selector.refusal_rate": 0.0, "precisions": ["nf4"]}
    mansu.sweep(write_sweep(tmp_path / "grid.yaml", base, job="revoke", axes=axes), store=store)
    with Dashboard(tmp_path / "dashboard", store) as dashboard:
        page.goto(f"{dashboard.url}/sweeps/grid/leaderboard")
        expect(page.get_by_role("img", name="Secret AUC against refusal rate")).to_be_visible()
        for cell in mansu.results(store=store)["cell"]:
            for path in ("", "/report"):
                page.goto(f"{dashboard.url}/runs/{cell}{path}")
                expect(page.locator("h1")).to_contain_text("ship")
                fits(page)
