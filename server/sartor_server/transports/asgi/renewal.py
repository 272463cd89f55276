"""When gRPC clients are asked to reconnect, so that they find new replicas.

h2corn ends a connection in one step, which refuses the calls that are already on their way. gRPC
libraries send those again, but only up to 256 KiB. So while a client sends more than that, nobody
is asked to go, unless the server is turning work away in any case.
"""

import math
import time
from collections.abc import Callable

from sartor_server.calls.call import Call

RESENT = 200 * 1024  # bytes of a message, with some left for its metadata
IDLE_AGES = 10  # a connection that is silent for so many ages is closed


class Renewal:
    def __init__(self, max_age: float, is_overloaded: Callable[[], bool]) -> None:
        self.callers: set[object] = set()  # the connections that have called since `is_due`
        self._max_age, self._is_overloaded = max_age, is_overloaded
        self._first_seen: dict[object, float] = {}
        self._large_at = -math.inf

    def note_large(self, call: Call) -> None:
        if not call.metadata.get(b"user-agent", b"").startswith(b"sartor"):  # which does resend
            self._large_at = time.monotonic()

    def is_due(self) -> bool:
        """Whether a connection that is still in use has grown old."""
        now, first_seen, idle = time.monotonic(), self._first_seen, IDLE_AGES * self._max_age
        ages = [now - first_seen.setdefault(caller, now) for caller in self.callers]
        self.callers.clear()
        while first_seen and now - first_seen[oldest := next(iter(first_seen))] > idle:
            del first_seen[oldest]
        is_safe = now > self._large_at + idle
        return max(ages, default=0) > self._max_age and (is_safe or self._is_overloaded())

    def restart(self) -> None:
        self._first_seen = {}
