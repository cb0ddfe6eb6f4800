"""The dashboard's pages, without a server or a browser."""

import html
import re

from starlette.testclient import TestClient

from mansu.dashboard.app import make_app
from mansu_tasks.store.artifacts import Store


def browser_of(store):
    return TestClient(make_app(Store(str(store), patient=False), "127.0.0.1"), "http://localhost")


def text_of(page):
    """What a reader sees of its HTML."""
    page = page.replace("</td>", " ")
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", "", page)).split())


def links_of(page):
    return [html.unescape(each) for each in re.findall(r'(?:href|src|data-from)="(/[^"]*)"', page)]


def every_page(store):
    """Each page that links lead to from the overview, but for those with choices. Every one must open."""
    browser, pages, left = browser_of(store), {}, ["/"]
    while left:
        if (url := left.pop()) not in pages:
            response = browser.get(url)
            assert response.status_code == 200 and "cannot be shown" not in response.text, text_of(response.text)
            pages[url] = response.text
            left += [each for each in links_of(response.text) if not re.search(r"[?&](outcome|where|compare)", each)]
    return pages
