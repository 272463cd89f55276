"""Assembles the HTTP server: health, metrics, the two APIs and the web page."""

import asyncio
import re
import ssl
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path

from sartor_server import http_classifier, http_inference, metrics
from sartor_server.engine import Engine
from sartor_server.http_calls import Call, Route, Router, json_response
from sartor_server.http_connection import Connection, Response
from sartor_server.settings import Settings

_SILENCE = 75  # seconds; longer than the minute for which load balancers keep a connection
_PAGE = {
    "/": ("index.html", b"text/html"),
    "/page.js": ("page.js", b"text/javascript"),
    "/drawing.js": ("drawing.js", b"text/javascript"),
    "/page.css": ("page.css", b"text/css"),
}
_PAGE_HEADERS = (
    b"Content-Type: %b; charset=utf-8\r\n"
    b"Content-Security-Policy: default-src 'self'; img-src 'self' data:; frame-ancestors 'none'\r\n"
    b"X-Content-Type-Options: nosniff\r\n"
)


class HttpServer:
    def __init__(self, settings: Settings, engine: Engine, is_ready: Callable[[], bool]) -> None:
        self._settings = settings
        self._router = Router(_routes(engine, is_ready), settings, engine.admission)

    async def start(self, tls: ssl.SSLContext | None) -> None:
        self._listener = await asyncio.get_running_loop().create_server(
            partial(Connection, self._router),
            self._settings.host,
            self._settings.http_port,
            ssl=tls,
            reuse_port=self._settings.workers > 1,
            backlog=1024,
        )

    def drop_silent_connections(self) -> None:
        for connection in list(self._router.connections):
            connection.abort_if_silent(_SILENCE)

    async def stop(self, grace: float) -> None:
        self._listener.close()
        for connection in list(self._router.connections):
            connection.close_when_answered()
        deadline = asyncio.get_running_loop().time() + grace
        while self._router.connections and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)


def _routes(engine: Engine, is_ready: Callable[[], bool]) -> list[Route]:
    async def live(_: Call) -> Response:
        return json_response({"live": True})

    async def ready(_: Call) -> Response:
        status = HTTPStatus.OK if is_ready() else HTTPStatus.SERVICE_UNAVAILABLE
        return json_response({"ready": is_ready()}, status)

    async def scrape(_: Call) -> Response:
        engine.monitor.flush()
        return Response(
            b"Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n", metrics.exposition()
        )

    public = partial(Route, needs_token=False, queued=False)
    return [
        *http_inference.routes(engine, is_ready),
        *http_classifier.routes(engine),
        Route("metrics", "GET /metrics", scrape, queued=False),
        public("v2/health", "GET /v2/health/live", live),
        public("v2/health", "GET /v2/health/ready", ready),
        *(
            public("page", re.escape(f"GET {path}"), partial(_page, *it))
            for path, it in _PAGE.items()
        ),
    ]


async def _page(name: str, content_type: bytes, _: Call) -> Response:
    body = (Path(__file__).with_name("page") / name).read_bytes()
    return Response(_PAGE_HEADERS % content_type, body)
