"""Work that gives way to real traffic: one thread of low priority, which rests after each turn."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Generic, TypeVar

Item = TypeVar("Item")

_LEAST_REST = 0.05  # seconds
_BUSY = 0.1  # of a core, used by the rest of this process
_NICENESS = 10


class Backlog(Generic[Item]):
    """`take_turn` handles as many of the waiting items as it likes. While the server is busy, the
    thread then rests `rest` times as long as that took."""

    def __init__(
        self, take_turn: Callable[[Iterator[Item]], None], items: int, size: int, rest: float
    ) -> None:
        self._take_turn, self._most_items, self._most_bytes = take_turn, items, size
        self._rest_when_busy = rest
        self._queue: deque[tuple[Item, int]] = deque()
        self._offered_bytes = self._taken_bytes = 0  # each is written by one thread
        self._has_work, self._turn = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._work, daemon=True)

    @property
    def has_room(self) -> bool:
        waiting = self._offered_bytes - self._taken_bytes
        return len(self._queue) < self._most_items and waiting < self._most_bytes

    def add(self, item: Item, size: int) -> None:
        self._queue.append((item, size))
        self._offered_bytes += size
        if not self._has_work.is_set():
            self._has_work.set()
            if not self._thread.ident:
                self._thread.start()

    def close(self, seconds: float = 0) -> None:
        """Allow that long for what is waiting. Python cannot end cleanly during a turn."""
        until, self._rest_when_busy = time.monotonic() + seconds, 1
        while self._queue and time.monotonic() < until:
            time.sleep(_LEAST_REST)
        self._turn.acquire(timeout=seconds or -1)

    def _waiting(self) -> Iterator[Item]:
        for _ in range(len(self._queue)):
            item, size = self._queue.popleft()
            self._taken_bytes += size
            yield item

    def _work(self) -> None:
        if sys.platform == "linux":  # where this applies to the thread alone
            with suppress(OSError):
                os.nice(_NICENESS)
        while self._has_work.wait():
            started = time.thread_time()
            with self._turn:
                self._take_turn(self._waiting())
            self._rest(time.thread_time() - started)
            self._has_work.clear()
            if self._queue:
                self._has_work.set()

    def _rest(self, owed: float) -> None:
        while owed > 0:
            before = time.process_time()
            time.sleep(_LEAST_REST)
            is_busy = time.process_time() - before > _BUSY * _LEAST_REST
            owed -= _LEAST_REST / self._rest_when_busy if is_busy else _LEAST_REST
