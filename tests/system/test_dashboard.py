"""The dashboard in headless Chromium."""

import json
import shutil
from contextlib import suppress

from helpers import write_sweep
from playwright.sync_api import TimeoutError, expect, sync_playwright
from services import Dashboard

import mansu
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.runs import cell_record

MARKUP = "<img src=x onerror=document.title=1> **bold** [link](x) {0}"


def test_the_dashboard_follows_a_sweep_and_shows_names_as_text(command, project, bucket, prefect, tmp_path):
    wild = {"method": "mansu-paper", "train.learning_rate": 1e30}
    file = write_sweep(tmp_path / "grid.yaml", project, axes={"rate": {"fine": {}, MARKUP: wild}, "seed": [0, 1]})
    store = Store(bucket)
    store.initialise()
    expect.set_options(timeout=180_000)
    with Dashboard(tmp_path / "dashboard", bucket) as dashboard, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        # Tall enough never to scroll, which closes an open list.
        page = browser.new_page(viewport={"width": 1300, "height": 2400})
        asked = []
        page.on("request", lambda request: asked.append(request.url))

        def choose(label, option):
            box = page.get_by_role("combobox", name=label)
            # A list closes if the page shifts under it, as it does while an earlier choice is drawn.
            for _ in range(5):
                with suppress(TimeoutError):
                    box.click(timeout=10_000)
                    box.fill(option)
                    return page.get_by_role("option", name=option).first.click(timeout=10_000)
            raise AssertionError(f"{label} does not offer {option}")

        page.goto(dashboard.url)
        expect(page.get_by_text("The store has no sweep yet")).to_be_visible()
        sweep, tiles = command("sweep", file), page.locator("svg[aria-label^='Cells by'] g text")
        expect(tiles.filter(has_text="running")).to_have_count(1)
        assert sweep.wait(600) == 1
        expect(tiles).to_have_text(["done", "done", "failed", "failed"])
        table = mansu.results(store=bucket)

        choose("Colour by", "forget_probability_nf4")
        expect(tiles).to_have_text(
            [*(f"{value:.3f}" for value in table["forget_probability_nf4"][:2]), "failed", "failed"]
        )
        for chart in ("forget_accuracy_bf16 by utility_accuracy_bf16", "forget_accuracy_nf4 by forget_accuracy_bf16"):
            expect(page.get_by_role("img", name=chart).locator("circle")).to_have_count(3)
        expect(page.get_by_test_id("stDataFrame")).to_contain_text("seeds")

        choose("Cell", table["cell"][0][:10])
        expect(page.frame_locator("iframe").get_by_role("heading", name="Verdict")).to_contain_text(table["verdict"][0])
        expect(page.get_by_role("link", name="Its Prefect run")).to_have_attribute("href", table["link"][0])
        assert table["link"][0].startswith(prefect.removesuffix("api"))
        choose("Cell", table["cell"][2][:10])
        expect(page.get_by_test_id("stCode")).to_contain_text("not finite")

        crashed = {"state": "crashed", "reason": f"{MARKUP}\n\n```\n{MARKUP}", "link": "javascript:alert(1)"}
        store.write(cell_record(table["cell"][2]), json.dumps(crashed).encode())
        table.attrs["ended"] = False
        store.write("sweeps/grid.parquet", table.to_parquet())
        expect(page.get_by_test_id("stCode")).to_contain_text(f"```\n{MARKUP}")
        expect(page.locator("svg text", has_text=MARKUP)).to_have_count(1)
        expect(page.locator("img[src='x'], a[href='x'], a[href^='javascript'], strong:text('bold')")).to_have_count(0)

        choose("state", "crashed")
        expect(tiles).to_have_text(["crashed"])
        assert page.title() == "mansu" and all(url.startswith((dashboard.url, "data:", "blob:")) for url in asked)
