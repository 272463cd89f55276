"""The web page's files."""

from functools import partial
from pathlib import Path

from sartor_server.calls.call import Call, Route
from sartor_server.engine.engine import Engine
from sartor_server.protocols.http import Endpoint, Request, Response

_ROUTE = Route("page", needs_token=False, can_be_refused=False)
_TYPES = {".html": b"text/html", ".js": b"text/javascript", ".css": b"text/css"}
_POLICY = b"default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"


async def _send(file: Path, _engine: Engine, _call: Call, _request: Request) -> Response:
    headers = [
        (b"content-type", _TYPES[file.suffix] + b"; charset=utf-8"),
        (b"content-security-policy", _POLICY),
        (b"x-content-type-options", b"nosniff"),
        (b"cache-control", b"no-cache"),
    ]
    return Response(headers, file.read_bytes())


ENDPOINTS = [
    Endpoint(_ROUTE, "GET", f"/{file.name}".removesuffix("index.html"), partial(_send, file), None)
    for file in Path(__file__).parent.iterdir()
    if file.suffix in _TYPES
]
