"""The open streams: which models they hold, and when they have to end."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sartor_core.errors import Overloaded
from sartor_server.catalog import Catalog
from sartor_server.loading import Model

WITHDRAWAL_GRACE = 5.0  # seconds for which a stream may go on using a withdrawn model
_IDLE = 1.0  # seconds of waiting on the client, after which a stream may be cut off


class Stream:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._task = asyncio.current_task()
        self.models: dict[tuple[str, int, str], Model] = {}
        self.reading = False
        self.waiting_since: float | None = None  # for the client to send or to receive
        self.end_reason: str | None = None

    def find(self, name: str = "", version: int = 0, digest: str = "") -> Model:
        """As `Catalog.find`, but the same question always gets the same model."""
        key = name or self._catalog.default_name, version, digest
        if key not in self.models:
            self.models[key] = self._catalog.find(*key)
        return self.models[key]

    def idle_for(self) -> float:
        return time.monotonic() - self.waiting_since if self.waiting_since else 0.0

    def end(self, reason: str) -> None:
        """A message that has been read is still answered, if the client takes the answer."""
        self.end_reason = reason
        if self._task and (self.reading or self.idle_for() > _IDLE):
            self._task.cancel()
            self._task = None


class Streams:
    def __init__(self, catalog: Catalog, limit: int) -> None:
        self._catalog = catalog
        self._limit = limit
        self._open: set[Stream] = set()
        self._stopping = False

    def __len__(self) -> int:
        return len(self._open)

    @contextmanager
    def open(self) -> Iterator[Stream]:
        if len(self._open) >= self._limit:
            idlest = max(self._open, key=Stream.idle_for)
            if idlest.idle_for() <= _IDLE:
                raise Overloaded(f"the server has {self._limit} busy streams; retry with backoff")
            idlest.end("the stream was idle, and another caller needed its place")
            self._open.remove(idlest)
        stream = Stream(self._catalog)
        self._open.add(stream)
        if self._stopping:
            self.end_expired()
        try:
            yield stream
        finally:
            self._open.discard(stream)

    def stop(self) -> None:
        self._stopping = True
        self.end_expired()

    def end_expired(self) -> None:
        cutoff = time.monotonic() - WITHDRAWAL_GRACE
        for stream in self._open:
            if self._stopping:
                stream.end("the server is stopping")
            elif any(it.withdrawn_at and it.withdrawn_at < cutoff for it in stream.models.values()):
                stream.end("the stream's model version was withdrawn")
