"""gRPC on ASGI, as gRPC's "PROTOCOL-HTTP2" document lays it down."""

import re
from collections.abc import Awaitable, Mapping
from functools import lru_cache
from http import HTTPStatus
from struct import Struct
from typing import Any
from urllib.parse import quote

from sartor_core.errors import Malformed, Unimplemented
from sartor_core.protocol.statuses import number_of
from sartor_core.protocol.wire import Buffer
from sartor_core.text import quoted
from sartor_server.calls.admission import SMALL
from sartor_server.calls.call import REQUEST_ID, Call
from sartor_server.calls.failures import Failure
from sartor_server.engine.decoding import check_size
from sartor_server.engine.engine import Engine
from sartor_server.protocols import rpc
from sartor_server.protocols.http import Headers
from sartor_server.protocols.services import UNKNOWN_METHOD
from sartor_server.transports.asgi.exchange import Event, Exchange, Receive, Scope, Send
from sartor_server.transports.asgi.renewal import RESENT, Renewal

_PREFIX = Struct(">BI")  # before each message: whether it is compressed, and its size
_PREFIX_SIZE, _read_prefix, _make_prefix = _PREFIX.size, _PREFIX.unpack_from, _PREFIX.pack
_CONTENT_TYPES = {b"application/grpc", b"application/grpc+proto"}
_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_TIMEOUT = re.compile(rb"(\d{1,12})([HMSmun])")
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_MOST_TOGETHER = 64  # messages
_PIECE = 256 * 1024

_HEADERS = [(b"content-type", b"application/grpc"), (b"grpc-accept-encoding", b"gzip,deflate")]
_END_OF_BODY = {"type": "http.response.body"}
_OK: Headers = [(b"grpc-status", b"0")]


async def answer(
    engine: Engine,
    methods: Mapping[str, rpc.Method],
    renewal: Renewal,
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    metadata = dict(scope["headers"])
    if scope["method"] != "POST" or metadata.get(b"content-type") not in _CONTENT_TYPES:
        await _refuse_other_protocol(send)
        return
    method = methods.get(scope["path"], UNKNOWN_METHOD)
    timeout = _seconds(metadata[b"grpc-timeout"]) if b"grpc-timeout" in metadata else None
    call = method.call_type(method.route, metadata, timeout, scope.get("client"))
    renewal.callers.add(call.connection)
    channel = _Channel(engine, renewal, receive, send, type(method) is rpc.Unary)
    failure = await engine.serve(call, method.run, channel)

    trailers = _trailers(failure) if failure else _OK
    if not channel.has_started:  # "trailers only": the status goes in the headers
        start = _start(call)
        await send(start | {"headers": [*start["headers"], *trailers], "trailers": False})
        await send(_END_OF_BODY)
    elif not channel.is_mid_body:  # otherwise returning now resets the stream
        if not channel.is_unary:
            await send(_END_OF_BODY)
        await send({"type": "http.response.trailers", "headers": trailers})


class _Channel(Exchange):
    """Messages are framed without regard to chunks: one may span many, or many share one."""

    has_ended = False

    def __init__(
        self, engine: Engine, renewal: Renewal, receive: Receive, send: Send, is_unary: bool
    ) -> None:
        Exchange.__init__(self, receive, send)
        self.is_unary = is_unary
        self._engine, self._renewal = engine, renewal
        self._unread: Buffer = b""

    async def read(self, call: Call) -> list[Buffer]:
        unread = self._unread
        while len(unread) < _PREFIX_SIZE:
            if self.has_more:
                chunk = self.chunk_in(await self.receive())
                unread = bytes(unread) + chunk if unread else chunk
            elif unread:
                raise _cut_short()
            else:
                return []
        is_compressed, size = _read_prefix(unread)
        end = _PREFIX_SIZE + size
        if size <= SMALL and not is_compressed and end <= len(unread):
            self._unread = unread[end:]
            self.has_ended = not (self.has_more or self._unread)
            messages = [unread[_PREFIX_SIZE:end]]
            return self._with_further_small_ones(messages) if self._unread else messages

        check_size(size, call.route.max_bytes)
        if size > RESENT:
            self._renewal.note_large(call)
        if is_compressed:
            _check_encoding(call, is_compressed)
        await call.reserve(size)
        message, self._unread = memoryview(unread)[_PREFIX_SIZE:end], memoryview(unread)[end:]
        if len(message) < size:
            message, self._unread = await self.fill(call, message, size)
        if len(message) < size:
            raise _cut_short()
        return [await self._engine.inflate(call, message) if is_compressed else message]

    async def ends(self) -> bool:
        while self.has_more and not self._unread:
            self._unread = self.chunk_in(await self.receive())
        return not self._unread

    def _with_further_small_ones(self, messages: list[Buffer]) -> list[Buffer]:
        unread = memoryview(self._unread)
        while len(unread) >= _PREFIX_SIZE and len(messages) < _MOST_TOGETHER:
            is_compressed, size = _read_prefix(unread)
            end = _PREFIX_SIZE + size
            if size > SMALL or is_compressed or end > len(unread):
                break
            messages.append(bytes(unread[_PREFIX_SIZE:end]))
            unread = unread[end:]
        self._unread = unread
        return messages

    def write(self, call: Call, replies: list[bytes]) -> Awaitable[None]:
        if len(replies) == 1:
            body = _make_prefix(False, len(replies[0])) + replies[0]
        else:
            body = b"".join([_make_prefix(False, len(reply)) + reply for reply in replies])
        replies.clear()
        return self.send_body(call, _start(call), body, _PIECE, self.is_unary)


def _start(call: Call) -> dict[str, Any]:
    headers = [*_HEADERS, (REQUEST_ID, call.id)]
    return {"type": "http.response.start", "status": 200, "headers": headers, "trailers": True}


def _check_encoding(call: Call, flag: int) -> None:
    encoding = call.metadata.get(b"grpc-encoding", b"identity")
    if flag != 1 or encoding == b"identity":
        raise Malformed("the message is marked as compressed, but the call has no `grpc-encoding`")
    if encoding not in (b"gzip", b"deflate"):
        raise Unimplemented(f"messages may be gzip or deflate, but not {quoted(encoding)}")


def _cut_short() -> Malformed:
    return Malformed("the call ended in the middle of a message")


@lru_cache(maxsize=256)
def _seconds(timeout: bytes) -> float | None:
    found = _TIMEOUT.fullmatch(timeout)
    return int(found[1]) * _SECONDS[found[2]] if found else None


def _trailers(failure: Failure) -> Headers:
    message = quote(failure.message.strip(), _UNESCAPED).encode()
    return [(b"grpc-status", b"%d" % number_of(failure.status.grpc)), (b"grpc-message", message)]


async def _refuse_other_protocol(send: Send) -> None:
    start: Event = {
        "type": "http.response.start",
        "status": HTTPStatus.UNSUPPORTED_MEDIA_TYPE.value,
    }
    await send(start)
    await send(_END_OF_BODY | {"body": b"This port takes gRPC with protobuf messages.\n"})
