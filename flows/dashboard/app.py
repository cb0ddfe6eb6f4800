"""The web application: its addresses, its headers, and what it shows when a page cannot be drawn."""

import logging
from collections.abc import Callable
from functools import partial
from ipaddress import ip_address
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from mansu.dashboard import comparison, grid, history, leaderboard, overview, run_page
from mansu.dashboard.view import View, message_for
from mansu_core.errors import InputError, MansuError
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import StoreError

PAGES: dict[str, Callable[..., Response]] = {
    "/": overview.page,
    "/runs": overview.single_runs,
    "/runs/{id}": run_page.page,
    "/runs/{id}/report": run_page.report,
    "/compare": comparison.page,
    "/sweeps/{name}": grid.page,
    "/sweeps/{name}/leaderboard": leaderboard.page,
    "/sweeps/{name}/leaderboard.csv": leaderboard.download,
    "/sweeps/{name}/history": history.page,
    "/sweeps/{name}/trend": history.trend,
}
POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; frame-ancestors 'self'"


def respond(store: Store, page: Callable[..., Response], request: Request) -> Response:
    view = View(store, request.url.path, dict(request.query_params))
    try:
        if (described := store.get("store.json")) is None:
            store.check_vacant(store.names(""))
            response: Response = view.render("waiting")
        else:
            store.check_format(described)
            response = page(view, **request.path_params)
    except Exception as error:
        if not isinstance(error, MansuError):
            logging.getLogger(__name__).exception("The page %r could not be drawn.", view.path)
        status = 503 if isinstance(error, StoreError) else 404 if isinstance(error, InputError) else 500
        response = HTMLResponse(view.render("problem", message=message_for(error)).body, status)
    headers: dict[str, Any] = {"Content-Security-Policy": POLICY, "X-Content-Type-Options": "nosniff"}
    for name, value in (headers | {"Referrer-Policy": "no-referrer", "Cache-Control": "no-store"}).items():
        response.headers.setdefault(name, value)
    return response


def make_app(store: Store, address: str) -> Starlette:
    """On loopback it answers only to this machine's own names, or any web site could read it by rebinding its own."""
    hosts = ["localhost", "127.0.0.1", "[::1]", address] if ip_address(address).is_loopback else ["*"]
    routes = [Route(path, partial(respond, store, page)) for path, page in PAGES.items()]
    return Starlette(
        routes=[*routes, Mount("/static", StaticFiles(packages=[("mansu.dashboard", "static")]))],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=hosts)],
    )
