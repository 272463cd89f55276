"""The open streams: which models they hold, and when they have to end."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from sartor_core.errors import Overloaded, Unavailable
from sartor_server.calls.admission import SLOW_AFTER
from sartor_server.calls.call import Call, Choices, Route

WITHDRAWAL_GRACE = 5.0  # seconds for which a stream may go on using a withdrawn model
_IDLE = 1.0  # seconds of waiting on the caller, after which a stream may be cut off


class Stream(Call):
    """The call that reads and writes a stream. Each message is answered by a call of its own."""

    is_stream = True
    choices: Choices
    messages = 0  # being answered
    ending: Unavailable | None = None

    def begin_reading(self) -> None:
        if self.ending:
            raise self.ending
        self.messages = 0
        self.end_sending()

    def begin_answering(self, messages: int) -> None:
        self.messages, self.slow_at = messages, math.inf

    def idle_for(self) -> float:
        return self.admission.clock() - self.slow_at + SLOW_AFTER

    def end(self, reason: str) -> None:
        """A message that has been read is still answered, if the caller takes the answer."""
        self.ending = Unavailable(f"{reason}; resend on a new stream")
        if not self.messages or self.idle_for() > _IDLE:
            self.interrupt(self.ending)


class StreamMessage(Call):
    """Its stream has been let in already, but it is answered and counted by itself."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(_route_within(stream.route.name, stream.route.path), stream.metadata)
        self.id, self.slow_at, self.working_since = stream.id, math.inf, self.started
        self.held, stream.held, self.choices = stream.held, 0, stream.choices


@cache
def _route_within(name: str, path: str) -> Route:
    return Route(name, needs_token=False, can_be_refused=False, path=path)


class Streams:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: set[Stream] = set()
        self._stopping = False

    @property
    def messages(self) -> int:
        return sum(stream.messages for stream in self._open if not stream.is_sending)

    @contextmanager
    def opened(self, stream: Stream) -> Iterator[None]:
        if self._stopping:
            raise Unavailable("the server is stopping; resend on a new stream")
        if len(self._open) >= self._limit:
            idlest = max(self._open, key=Stream.idle_for)
            if idlest.idle_for() <= _IDLE:
                raise Overloaded(f"the server has {self._limit} busy streams; retry with backoff")
            idlest.end("the stream was idle, and another caller needed its place")
            self._open.remove(idlest)
        stream.choices = Choices()
        self._open.add(stream)
        try:
            yield
        finally:
            self._open.discard(stream)

    def stop(self) -> None:
        self._stopping = True

    def end_expired(self, now: float) -> None:
        cutoff = now - WITHDRAWAL_GRACE
        for stream in self._open:
            if self._stopping:
                stream.end("the server is stopping")
            elif any(model.withdrawn_at < cutoff for model in stream.choices.models()):
                stream.end("the stream's model version was withdrawn")
