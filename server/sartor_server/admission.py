"""Bounds on the calls and bytes that the server holds at once."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sartor_core.errors import Overloaded
from sartor_core.limits import MIB
from sartor_server.settings import Settings

Message = TypeVar("Message")

_SMALL = 16 * 1024  # bytes; the cap on calls bounds these, so large requests cannot shut them out
_READERS = 16
_SLOW_READ = 0.5  # seconds


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._max_calls = settings.max_calls
        self._max_bytes = settings.max_queued_mb * MIB
        self.calls = 0
        self.bytes = 0
        self._readers = asyncio.Semaphore(_READERS)

    def enter(self) -> None:
        """Count a call before its message is read, while refusing it still costs no memory."""
        if self.calls >= self._max_calls:
            raise Overloaded(f"the server has {self.calls} calls in progress; retry with backoff")
        self.calls += 1

    def leave(self) -> None:
        self.calls -= 1

    def hold(self, size: int, held: int = 0) -> None:
        """Count `size` more bytes for a request that holds `held`. A lone request always fits."""
        if held + size > _SMALL and self.bytes > held + MIB and self.bytes + size > self._max_bytes:
            raise Overloaded("the server's queue is full; retry with backoff")
        self.bytes += size

    def release(self, size: int) -> None:
        self.bytes -= size

    async def read(self, receive: Callable[[], Awaitable[Message]]) -> Message:
        """gRPC tells a message's size only once it holds it, so few are read at a time."""
        await self._readers.acquire()
        turn = [self._readers]

        def give_up_turn() -> None:
            if turn:
                turn.pop().release()

        # A slow sender reads on without its turn, so that it cannot hold up the others.
        timer = asyncio.get_running_loop().call_later(_SLOW_READ, give_up_turn)
        try:
            return await receive()
        finally:
            timer.cancel()
            give_up_turn()
