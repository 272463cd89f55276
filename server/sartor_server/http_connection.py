"""One HTTP/1.1 connection. llhttp does the parsing, and this keeps the order of things.

The HTTP servers for Python that we measured spend three to four times as long on a request as
this does, which for one image is most of the cost.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple, Protocol, cast

import httptools

from sartor_core.errors import BadInput, SartorError, TooLarge
from sartor_core.limits import MIB
from sartor_core.wire import Buffer

_MAX_HEAD = 64 * 1024
_LINGER = 2  # seconds
_STATUS_LINES = {it: f"HTTP/1.1 {it.value} {it.phrase}\r\n".encode() for it in HTTPStatus}
_INBOX = memoryview(bytearray(MIB))  # shared, since what arrives is parsed at once


@dataclass(slots=True)
class Request:
    url: bytes
    headers: dict[bytes, bytes]  # by lower-case name
    chunks: list[bytes]
    method: bytes = b""
    size: int = 0  # of the body so far
    route: object = None  # the application's to set
    counted: bool = False  # likewise
    refusal: Exception | None = None  # once this is set, the rest of the body is discarded
    keep_alive: bool = True


class Response(NamedTuple):
    headers: bytes  # whole lines
    body: Buffer
    status: HTTPStatus = HTTPStatus.OK


class Application(Protocol):
    connections: set["Connection"]

    def admit(self, request: Request) -> None:
        """Look at a request's head. Raises to refuse it."""

    def take(self, request: Request, chunk: bytes) -> None:
        """Add to the body. Raises to refuse it."""

    def accept(self, request: Request) -> None:
        """Give a whole request its place. Raises to refuse it."""

    async def respond(self, request: Request) -> Response: ...

    def release(self, request: Request) -> None:
        """Called at least once for each request, however it ends."""


class Connection(asyncio.BufferedProtocol):
    def __init__(self, application: Application) -> None:
        self._application = application
        self._parser = httptools.HttpRequestParser(self)
        self._incoming = Request(b"", {}, [])
        self._unaccounted = 0  # bytes since the last piece of a body, or the last whole request
        self._complete: deque[Request] = deque()
        self._answering: asyncio.Task[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._closing = False
        self._active_at = time.monotonic()

    def close_when_answered(self) -> None:
        self._closing = True
        if not self._complete and not self._incoming.method:
            self._transport.close()

    def abort_if_silent(self, seconds: float) -> None:
        working = self._complete and self._writable.is_set()
        if not working and time.monotonic() - self._active_at >= seconds:
            self._transport.abort()

    # The event loop calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._application.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._application.connections.discard(self)
        if self._answering:
            self._answering.cancel()  # which drops its work
        for request in (*self._complete, self._incoming):
            self._application.release(request)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _INBOX

    def buffer_updated(self, nbytes: int) -> None:
        self._active_at = time.monotonic()
        self._unaccounted += nbytes
        try:
            self._feed(_INBOX[:nbytes])
            if self._unaccounted > _MAX_HEAD:
                raise BadInput("its headers are too long")
        except (httptools.HttpParserError, BadInput) as error:
            self._transport.pause_reading()
            self._incoming.refusal = BadInput(f"the request is not valid HTTP/1.1: {error}")
            self._enqueue(keep_alive=False)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    # The parser calls these.

    def on_url(self, part: bytes) -> None:
        self._incoming.url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._incoming.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        request = self._incoming
        request.method = self._parser.get_method()
        if self._parser.should_upgrade():
            return
        self._offer(self._application.admit)
        waits_to_be_told = b"expect" in request.headers and not self._complete
        if request.refusal and (waits_to_be_told or isinstance(request.refusal, TooLarge)):
            self._enqueue(keep_alive=False)
            self._incoming.refusal = request.refusal
        elif waits_to_be_told:
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, chunk: bytes) -> None:
        self._unaccounted = 0
        self._offer(self._application.take, chunk)

    def on_message_complete(self) -> None:
        self._unaccounted = 0
        if not self._parser.should_upgrade():
            self._offer(self._application.accept)
            self._enqueue(self._parser.should_keep_alive())

    def _offer(self, step: Callable[..., None], *arguments: bytes) -> None:
        if not self._incoming.refusal:
            try:
                step(self._incoming, *arguments)
            except SartorError as error:
                self._incoming.refusal = error
                self._application.release(self._incoming)  # to make room for the others

    def _feed(self, data: Buffer) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # Java's client offers HTTP/2 by default. Decline, by parsing again without the offer.
            request, self._incoming = self._incoming, Request(b"", {}, [])
            if request.headers.pop(b"upgrade", None) is None:
                raise BadInput("this server is not a proxy") from None
            lines = [b"%b %b HTTP/1.1" % (request.method, request.url)]
            lines += map(b": ".join, request.headers.items())
            self._parser = httptools.HttpRequestParser(self)
            self._feed(b"\r\n".join([*lines, b"", data[upgrade.args[0] :]]))

    def _enqueue(self, keep_alive: bool) -> None:
        self._incoming.keep_alive = keep_alive
        self._complete.append(self._incoming)
        self._incoming = Request(b"", {}, [])
        if len(self._complete) == 1:
            self._answering = asyncio.create_task(self._answer_in_order())
        else:
            self._transport.pause_reading()  # the client is ahead of its answers

    async def _answer_in_order(self) -> None:
        while self._complete:
            request = self._complete[0]
            headers, body, status = await self._application.respond(request)
            last = self._closing or not request.keep_alive
            head = b"%b%bContent-Length: %d\r\n%b\r\n" % (
                _STATUS_LINES[status],
                headers,
                len(body),
                b"Connection: close\r\n" if last else b"Connection: keep-alive\r\n",
            )
            if self._transport.is_closing():
                return
            self._transport.write(head if request.method == b"HEAD" else head + body)
            self._active_at = time.monotonic()
            if last:
                # A client that is still sending would get a reset in place of the answer.
                delay = _LINGER if self._incoming.refusal else 0
                asyncio.get_running_loop().call_later(delay, self._transport.close)
                return
            if not self._writable.is_set():
                await self._writable.wait()
            self._complete.popleft()
        self._answering = None
        self._transport.resume_reading()
