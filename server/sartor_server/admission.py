"""Bounds on the calls and bytes that the server holds at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sartor_core.errors import Overloaded
from sartor_core.limits import MIB
from sartor_server.settings import Settings

Message = TypeVar("Message")

_SMALL = 16 * 1024  # bytes; such requests always fit, so that large ones cannot shut them out
_READERS = 16
_SLOW_READ = 0.25  # seconds


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._max_calls = settings.max_calls
        self._max_bytes = settings.max_queued_mb * MIB
        self.calls = 0
        self.bytes = 0
        self._turns = asyncio.Semaphore(_READERS)
        self._readers: dict[object, float] = {}

    def enter(self) -> None:
        """Count a call. gRPC does so before reading, while a refusal still costs no memory."""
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
        await self._turns.acquire()
        self._readers[receive] = time.monotonic()
        try:
            return await receive()
        finally:
            if self._readers.pop(receive, None):
                self._turns.release()

    def excuse_slow_readers(self) -> None:
        """A slow sender reads on without its turn, so that it cannot hold up the others."""
        cutoff = time.monotonic() - _SLOW_READ
        for receive in [it for it, since in self._readers.items() if since < cutoff]:
            del self._readers[receive]
            self._turns.release()
