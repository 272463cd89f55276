"""What every HTTP route shares: routing, the token, admission, statuses and metrics."""

import re
import time
import zlib
from collections.abc import Awaitable, Callable
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple, cast
from urllib.parse import parse_qsl, unquote

import orjson

from sartor_core.errors import BadInput, ModelNotFound, TooLarge
from sartor_core.limits import MAX_MESSAGE_BYTES, MIB
from sartor_server import metrics
from sartor_server.admission import Admission
from sartor_server.faults import explain
from sartor_server.http_connection import Connection, Request, Response
from sartor_server.security import SiteGuard, check_token
from sartor_server.settings import Settings

JSON = b"Content-Type: application/json\r\n"


class Call(NamedTuple):
    arguments: dict[str, str]  # from the path and the query
    headers: dict[bytes, bytes]
    body: bytes


class Route(NamedTuple):
    name: str  # in the metrics
    pattern: str  # for "METHOD /path"; its named groups become arguments
    handler: Callable[[Call], Awaitable[Response]]
    needs_token: bool = True
    queued: bool = True  # otherwise it is answered however busy the server is


class _Match(NamedTuple):
    route: Route
    arguments: dict[str, str]


def json_response(content: Any, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(JSON, orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), status)


class Router:
    """The application that each `Connection` serves."""

    def __init__(self, routes: list[Route], settings: Settings, admission: Admission) -> None:
        self.connections: set[Connection] = set()
        self._routes = routes
        self._token = settings.token
        self._admission = admission
        self._site = SiteGuard(settings)
        self._match = lru_cache(maxsize=64)(self._find_route)

    def admit(self, request: Request) -> None:
        headers = request.headers
        match = self._match(
            request.method, request.url, headers.get(b"host"), headers.get(b"origin")
        )
        if self._token and (not match or match.route.needs_token):
            check_token(self._token, headers.get(b"authorization", b"").decode("latin-1"))
        if not match:
            raise ModelNotFound("there is no such route; try POST /v1/classify")
        _check_size(int(headers.get(b"content-length", 0)))
        request.route = match

    def take(self, request: Request, chunk: bytes) -> None:
        _check_size(request.size + len(chunk))
        if request.method == b"POST":  # no other route reads a body, and some need no token
            self._admission.hold(len(chunk), held=request.size)
            request.size += len(chunk)
            request.chunks.append(chunk)

    def accept(self, request: Request) -> None:
        """Only now does it count as a call, so stalled uploads cannot use up the places."""
        if cast(_Match, request.route).route.queued:
            self._admission.enter()
            request.counted = True

    async def respond(self, request: Request) -> Response:
        started, outcome = time.perf_counter(), "CANCELLED"
        match = cast(_Match | None, request.route)
        try:
            if request.refusal or not match:
                raise request.refusal or BadInput("the request was not admitted")
            body = self._take_body(request)
            response = await match.route.handler(Call(match.arguments, request.headers, body))
            outcome = "OK"
            return response
        except Exception as error:
            status, message = explain(error)
            outcome, request.refusal = status.grpc.name, None
            return json_response({"error": message}, status.http)
        finally:
            self.release(request)
            route = match.route.name if match else "http"
            metrics.count_request(route, outcome, time.perf_counter() - started)

    def release(self, request: Request) -> None:
        if request.counted:
            self._admission.leave()
        self._admission.release(request.size)
        request.counted, request.size, request.chunks = False, 0, []

    def _take_body(self, request: Request) -> bytes:
        """From here on, the engine counts these bytes."""
        body = b"".join(request.chunks)
        self._admission.release(request.size)
        request.size, request.chunks = 0, []
        encoding = request.headers.get(b"content-encoding")
        return _decompressed(body) if encoding and encoding != b"identity" else body

    def _find_route(
        self, method: bytes, url: bytes, host: bytes | None, origin: bytes | None
    ) -> _Match | None:
        path, _, query = url.decode(errors="replace").partition("?")
        line = f"{'GET' if method == b'HEAD' else method.decode()} {path}"
        for route in self._routes:
            if found := re.fullmatch(route.pattern, line):
                if route.needs_token:
                    self._site.check(host, origin)
                named = {name: unquote(text) for name, text in found.groupdict("").items()}
                return _Match(route, dict(parse_qsl(query)) | named)
        return None


def _decompressed(body: bytes) -> bytes:
    gzip_or_deflate = zlib.MAX_WBITS | 32
    try:
        body = zlib.decompressobj(gzip_or_deflate).decompress(body, MAX_MESSAGE_BYTES + 1)
    except zlib.error as error:
        raise BadInput("the body has a Content-Encoding, but is not gzip or deflate") from error
    _check_size(len(body))
    return body


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise TooLarge(f"the body is larger than the limit of {MAX_MESSAGE_BYTES // MIB} MiB")
