"""One ASGI request's body in and body out, with the caller's progress told to admission."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from sartor_core.errors import Cancelled
from sartor_core.protocol.wire import Buffer
from sartor_server.calls.call import Call

Scope = Mapping[str, Any]
Event = Mapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]

_PROGRESS_STEP = 64 * 1024


class Exchange:
    def __init__(self, receive: Receive, send: Send) -> None:
        self.receive = receive
        self.send = send
        self.has_more = True  # of the request's body
        self.has_started = False  # the response
        self.is_mid_body = False

    def chunk_in(self, event: Event) -> bytes:
        if event["type"] != "http.request":
            raise _gone()
        self.has_more = event.get("more_body", False)
        chunk: bytes = event.get("body", b"")
        return chunk

    async def fill(self, call: Call, first: Buffer, size: int) -> tuple[memoryview, Buffer]:
        """Read on from `first` until there are `size` bytes or the body ends.

        Returns those bytes, and what is left of the last chunk.
        """
        space = np.empty(size, np.uint8).data  # it takes memory only as it is filled
        chunk, at, noted = first, 0, 0
        while (end := at + len(chunk)) < size and self.has_more:
            space[at:end], at, call.has_moved = chunk, end, True
            if at > noted + _PROGRESS_STEP:  # chunks can be small and many
                call.note_progress(at - noted)
                noted = at
                if at > call.held:
                    call.hold(at)
            chunk = self.chunk_in(await self.receive())
        end, last = min(end, size), memoryview(chunk)
        space[at:end] = last[: end - at]
        return space[:end], last[end - at :]

    async def discard_body(self, seconds: float) -> None:
        with suppress(TimeoutError, Cancelled):
            async with asyncio.timeout(seconds):
                while self.has_more:
                    self.chunk_in(await self.receive())

    async def send_body(
        self, call: Call, start: Event, body: bytes, piece: int, is_last: bool
    ) -> None:
        """In pieces, since the server would take any one piece whole, and hold it uncounted."""
        send, at = self.send, 0
        call.begin_sending(len(body))
        self.is_mid_body = True
        try:
            if not self.has_started:
                self.has_started = True
                await send(start)
            while at + piece < len(body):
                part = body[at : at + piece]
                await send({"type": "http.response.body", "body": part, "more_body": True})
                call.note_progress(piece)
                at += piece
            await send({"type": "http.response.body", "body": body[at:], "more_body": not is_last})
        except OSError:
            raise _gone() from None
        self.is_mid_body = False


def _gone() -> Cancelled:
    return Cancelled("the caller has gone")
