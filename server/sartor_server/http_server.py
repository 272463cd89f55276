"""Assembles the HTTP server: health, metrics, the two APIs and the web page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from aiohttp import web

from sartor_core.errors import ModelNotFound
from sartor_core.limits import MIB
from sartor_server import http_classifier, http_inference, metrics
from sartor_server.engine import Engine
from sartor_server.http_calls import Routes, json_response
from sartor_server.settings import Settings

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/drawing.js": ("drawing.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def runner(settings: Settings, engine: Engine, is_ready: Callable[[], bool]) -> web.AppRunner:
    async def live(_: web.Request) -> web.Response:
        return json_response({"live": True})

    async def ready(_: web.Request) -> web.Response:
        return json_response({"ready": is_ready()}, 200 if is_ready() else 503)

    async def scrape(_: web.Request) -> web.Response:
        engine.monitor.flush()
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=metrics.exposition(), headers=headers)

    async def unknown(request: web.Request) -> web.Response:
        raise ModelNotFound(f"there is no such route for {request.method}; try POST /v1/classify")

    guard, app = Routes(settings, engine.admission), web.Application()
    app.add_routes(
        [
            *http_inference.routes(engine, guard, is_ready),
            *http_classifier.routes(engine, guard),
            web.get("/v2/health/live", live),
            web.get("/v2/health/ready", ready),
            web.get("/metrics", guard.guarded("metrics", scrape, queued=False)),
            *(web.get(path, partial(_page_file, *file)) for path, file in _PAGE.items()),
            web.route("*", "/{path:.*}", guard.guarded("unknown", unknown)),
        ]
    )
    return web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,  # so that work is dropped when its caller goes
        shutdown_timeout=settings.grace,
        read_bufsize=MIB // 4,
    )


async def _page_file(name: str, content_type: str, _: web.Request) -> web.Response:
    body = (Path(__file__).with_name("page") / name).read_bytes()
    return web.Response(
        body=body, content_type=content_type, charset="utf-8", headers=_PAGE_HEADERS
    )
