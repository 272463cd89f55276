"""What every HTTP route shares: the token, admission, statuses and metrics."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import orjson
from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from sartor_core.errors import BadInput, DeadlineExceeded, TooLarge
from sartor_core.limits import MAX_MESSAGE_BYTES, MIB
from sartor_server import metrics
from sartor_server.admission import Admission
from sartor_server.faults import explain
from sartor_server.security import SiteGuard, check_token
from sartor_server.settings import Settings

Handler = Callable[[web.Request], Awaitable[web.Response]]

_UPLOAD_SILENCE = 30  # seconds


def json_response(content: Any, status: int = 200) -> web.Response:
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return web.Response(body=body, status=status, content_type="application/json")


class Routes:
    def __init__(self, settings: Settings, admission: Admission) -> None:
        self._token = settings.token
        self._check_site = SiteGuard(settings).check
        self._admission = admission

    def guarded(self, route: str, handler: Handler, queued: bool = True) -> Handler:
        """A route that is not `queued` is answered however busy the server is."""

        async def handle(request: web.Request) -> web.Response:
            started, outcome, headers = time.perf_counter(), "CANCELLED", request.headers
            try:
                self._check_site(headers.get("Host", "localhost"), headers.get("Origin"))
                if self._token:
                    check_token(self._token, headers.get("Authorization", ""))
                if queued:
                    self._admission.enter()
                try:
                    response = await handler(request)
                finally:
                    if queued:
                        self._admission.leave()
                outcome = "OK"
                return response
            except Exception as error:
                status, message = explain(error)
                outcome = status.grpc.name
                return json_response({"error": message}, status.http)
            finally:
                metrics.count_request(route, outcome, time.perf_counter() - started)

        return handle


async def read_body(request: web.Request, admission: Admission) -> bytes:
    """Read a body, counting its bytes against the queue as they arrive."""
    content, chunks, size = request.content, [], 0
    try:
        _check_size(request.content_length or 0)
        while not content.at_eof():
            chunks.append(content.read_nowait() or await _more(content))
            _check_size(size + len(chunks[-1]))
            admission.hold(len(chunks[-1]), held=size)
            size += len(chunks[-1])
        return b"".join(chunks)
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
        raise BadInput("the body is cut short or wrongly encoded") from error
    finally:
        admission.release(size)


async def _more(content: StreamReader) -> bytes:
    try:
        async with asyncio.timeout(_UPLOAD_SILENCE):
            return await content.readany()
    except TimeoutError:
        raise DeadlineExceeded(f"nothing of the body came for {_UPLOAD_SILENCE} s") from None


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise TooLarge(f"the body is larger than the limit of {MAX_MESSAGE_BYTES // MIB} MiB")
