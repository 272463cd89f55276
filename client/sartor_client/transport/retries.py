"""When to try a failed call again. Classifying changes nothing, so repeating it is always safe."""

import random
import time

from sartor_core.errors import ModelChanged, Overloaded, SartorError, Unavailable

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5
_RESTART = 5.0  # seconds to wait for a server that has answered before
_FIRST_CONTACT = 1.0  # and for one that never has
_SETTLING = 1.0  # seconds in which all of a server's workers notice a new model


class RetryBudget:
    """Each message has its own."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._pause = _FIRST_PAUSE
        self._unreachable_since: float | None = None
        self._changed_since: float | None = None

    def pause_after(self, error: SartorError, has_answered: bool) -> float:
        """How long to wait before the next try. Raises the error if there is to be none."""
        now, limit = time.monotonic(), self._deadline
        if isinstance(error, Unavailable):
            self._unreachable_since = self._unreachable_since or now
            limit = min(
                limit, self._unreachable_since + (_RESTART if has_answered else _FIRST_CONTACT)
            )
        elif isinstance(error, Overloaded):
            self._unreachable_since = None
        elif isinstance(error, ModelChanged):
            self._changed_since = self._changed_since or now
            limit = min(limit, self._changed_since + _SETTLING + _LONGEST_PAUSE)
        else:
            raise error
        pause = self._pause * random.uniform(0.5, 1)
        if now + pause >= limit:
            raise error
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return pause
