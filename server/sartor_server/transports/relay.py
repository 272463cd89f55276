"""Lets proxies that speak HTTP/1.0 reach h2corn, which refuses it. nginx did so until 1.29.7.

The relay stands on the HTTP port and passes every byte on. If a connection's first request is
HTTP/1.0, it is renamed to HTTP/1.1 with `Connection: close`, which means the same.
"""

import asyncio
import re
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from sartor_server.settings import SILENCE
from sartor_server.transports.asgi import h2corn

_OLD_REQUEST_LINE = re.compile(rb"([^\r\n]* HTTP/1\.)0\r\n")
_MAX_HEAD = 64 * 1024


class Relay:
    """A port in front of `inner`, which listens privately on `address`."""

    def __init__(
        self,
        listeners: Sequence[socket.socket],
        inner: h2corn.Port,
        address: tuple[str, int],
        max_connections: int,
    ) -> None:
        self._listeners = listeners
        self._inner = inner
        self._address = address
        self._max_connections = max_connections
        self._callers: set[_Caller] = set()

    async def start(self) -> None:
        await self._inner.start()
        self._accepting = [
            asyncio.create_task(self._accept(listener)) for listener in self._listeners
        ]

    async def tend(self) -> None:
        await self._inner.tend()
        cutoff = time.monotonic() - SILENCE
        for caller in [
            caller for caller in self._callers if caller.heard_at < cutoff and caller.is_abandoned
        ]:
            caller.transport.abort()

    async def stop(self) -> None:
        for task in self._accepting:
            task.cancel()
        await asyncio.wait(self._accepting)
        for listener in self._listeners:
            listener.close()
        await self._inner.stop()
        while any(caller.transport.get_write_buffer_size() for caller in self._callers):
            await asyncio.sleep(0.02)

    async def _accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                link, _ = await loop.sock_accept(listener)
                if len(self._callers) >= self._max_connections:
                    min(self._callers, key=lambda caller: caller.heard_at).transport.abort()
                await loop.connect_accepted_socket(
                    lambda: _Caller(self._callers, self._address), link
                )
            except OSError:
                await asyncio.sleep(0.01)


class _Side(asyncio.Protocol):
    """One of two joined connections. Each is read only as fast as the other can be written."""

    transport: asyncio.Transport
    other: "_Side | None" = None
    has_ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.heard_at = cast(asyncio.Transport, transport), time.monotonic()

    def data_received(self, data: bytes) -> None:
        if self.other and not self.other.transport.is_closing():
            self.heard_at = time.monotonic()
            self.other.transport.write(data)

    def eof_received(self) -> bool:
        self.has_ended = True
        if not self.other or self.other.has_ended or self.other.transport.is_closing():
            return False
        self.other.transport.write_eof()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        if self.other:
            self.other.transport.close()

    def pause_writing(self) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.resume_reading()


class _Caller(_Side):
    """Is joined to h2corn once the head of its first request has come."""

    def __init__(self, callers: set["_Caller"], address: tuple[str, int]) -> None:
        self._callers = callers
        self._address = address
        self._head = b""

    @property
    def is_abandoned(self) -> bool:
        """Otherwise h2corn's own timeouts apply."""
        return not self.other or self.other.has_ended

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._callers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._callers.discard(self)

    def data_received(self, data: bytes) -> None:
        if self.other:
            super().data_received(data)
            return
        self._head += data
        if b"\r\n\r\n" in self._head or len(self._head) > _MAX_HEAD:
            self.transport.pause_reading()
            self._joining = asyncio.create_task(self._join())

    async def _join(self) -> None:
        with suppress(OSError):
            _, self.other = await asyncio.get_running_loop().create_connection(
                _Side, *self._address
            )
        if not self.other or self.transport.is_closing():
            self.transport.close()
            self.connection_lost(None)
            return
        self.other.other = self
        self.transport.resume_reading()
        self.other.transport.write(_as_http_1_1(self._head))
        self._head = b""


def _as_http_1_1(start: bytes) -> bytes:
    if not (line := _OLD_REQUEST_LINE.match(start)):
        return start
    has_host = b"\nhost:" in start.partition(b"\r\n\r\n")[0].lower()
    added = b"Connection: close\r\n" if has_host else b"Connection: close\r\nHost: localhost\r\n"
    return line[1] + b"1\r\n" + added + start[line.end() :]
