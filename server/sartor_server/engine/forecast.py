"""Refuses image files that would miss their deadline, before any time is spent on them."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sartor_core.errors import Overloaded
from sartor_core.protocol.wire import Buffer
from sartor_server.calls.call import Call

_USUAL_RATE = 2e-8  # seconds to decode a byte, until a model's own files have been timed
_OVERHEAD = 20_000  # bytes that take as long as opening a file does
_MARGIN = 1.7  # for forecasts that are too low, since late work also delays the work behind it
_LEARNING = 0.1


def too_busy() -> Overloaded:
    return Overloaded("the server is too busy to answer within the deadline")


class Forecast:
    def __init__(self) -> None:
        self._costs: dict[Call, float] = {}  # in seconds of work, for the calls under way
        self._rates: dict[str, float] = {}  # by model
        self._pace = 1.0  # how long a second of work takes: less on several cores, more if busy

    @contextmanager
    def admitted(self, call: Call, files: Sequence[Buffer]) -> Iterator[None]:
        model, size = call.model, sum(map(len, files)) + _OVERHEAD * len(files)
        rate, started = self._rates.get(model.name, _USUAL_RATE), time.monotonic()
        cost = size * rate + len(files) * model.seconds_per_image * min(model.pace, 1)
        ahead = 0.0
        if call.deadline < math.inf:
            # Calls take turns, so none holds this one up by much more than this one's own cost.
            ahead = sum(min(other, 2 * cost) for other in self._costs.values())
            if ahead and _MARGIN * self._pace * (ahead + cost) > call.deadline - started:
                raise too_busy()
        self._costs[call] = cost
        try:
            yield
            self._rates[model.name] = _towards(
                self._rates.get(model.name, rate), call.decode_seconds / size
            )
        finally:
            del self._costs[call]
            pace = (time.monotonic() - started) / (ahead + cost)
            if ahead and (pace > self._pace or not call.interruption):
                self._pace = _towards(self._pace, pace)


def _towards(estimate: float, seen: float) -> float:
    """One stall must not move it far."""
    return float(estimate * min(max(seen / estimate, 0.25), 4) ** _LEARNING)
