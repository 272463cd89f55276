"""Pipelines requests over several streams, and hands back each answer once, in order.

A feeder thread takes requests from the caller's iterator, a bounded distance ahead. Each lane
keeps a stream open and takes requests as it has room. When a stream breaks, its unanswered
requests go back to the front of the line, for any lane to send again.
"""

import heapq
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field

import grpc

from sartor_client import messages
from sartor_client.connection import SERVICE, Connection
from sartor_client.messages import Request
from sartor_client.patience import Patience
from sartor_client.results import Predictions
from sartor_core.errors import BadInput, SartorError, Unavailable

_DEPTH = 3  # unanswered requests on one stream
_MAX_LANES = 16
_IDLE = 1.0  # seconds, after which a stream with nothing to send is closed
_AGE = 10.0  # seconds, after which a stream is reopened, so that new replicas get their share


@dataclass(order=True)
class _Job:
    number: int
    request: Request = field(compare=False)
    patience: Patience = field(compare=False)
    sent_at: float = field(compare=False, default=0.0)
    outcome: Predictions | BaseException | None = field(compare=False, default=None)


@dataclass(eq=False)
class _Stream:
    unanswered: deque[_Job]
    broken: bool = False
    call: grpc.RpcContext | None = None


class Pipeline:
    """Use once. `timeout` applies to each answer and `deadline` to all of them."""

    def __init__(
        self, connection: Connection, timeout: float, deadline: float = float("inf")
    ) -> None:
        self._connection = connection
        self._timeout, self._deadline = timeout, deadline
        self._lanes = min(len(connection.links()), _MAX_LANES)
        self._changed = threading.Condition()  # guards all that follows
        self._in_order: deque[_Job] = deque()
        self._unsent: list[_Job] = []
        self._streams: set[_Stream] = set()
        self._input_ended = self._closed = False
        self._input_error: BaseException | None = None

    def run(self, requests: Iterable[Request]) -> Generator[Predictions, None, None]:
        self._connection.on_close.add(self.close)
        threading.Thread(target=self._feed, args=(requests,), daemon=True).start()
        for _ in range(self._lanes):
            threading.Thread(target=self._lane, daemon=True).start()
        try:
            while outcome := self._next_outcome():
                if isinstance(outcome, BaseException):
                    raise outcome
                yield outcome
        finally:
            self.close()

    def close(self) -> None:
        self._connection.on_close.discard(self.close)
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            calls = [stream.call for stream in self._streams if stream.call]
        for call in calls:
            call.cancel()

    def _next_outcome(self) -> Predictions | BaseException | None:
        with self._changed:
            self._changed.wait_for(lambda: self._in_order or self._input_ended or self._closed)
            if self._in_order:
                job = self._in_order[0]
                seconds = min(self._timeout, self._deadline - time.monotonic())
                if not self._changed.wait_for(lambda: job.outcome or self._closed, seconds):
                    return self._connection.timed_out()
            if self._closed:
                return BadInput("the client is closed")
            self._changed.notify_all()
            return self._in_order.popleft().outcome if self._in_order else self._input_error

    def _feed(self, requests: Iterable[Request]) -> None:
        window = self._lanes * _DEPTH
        try:
            for number, request in enumerate(requests):
                job = _Job(number, request, Patience(self._deadline))
                with self._changed:
                    self._in_order.append(job)
                    heapq.heappush(self._unsent, job)
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: len(self._in_order) < window or self._closed)
                    if self._closed:
                        return
        except BaseException as error:  # the caller's own, raised to them after the earlier answers
            self._input_error = error
        finally:
            with self._changed:
                self._input_ended = True
                self._changed.notify_all()

    def _lane(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._closed)
                if self._closed:
                    return
                stream = _Stream(deque([heapq.heappop(self._unsent)]))
                self._streams.add(stream)
            try:
                self._converse(stream)
                error: Exception = Unavailable("the stream ended before every answer had come")
            except Exception as failure:
                error = failure
            self._retire(stream, error)

    def _converse(self, stream: _Stream) -> None:
        link = self._connection.next_link()
        start: grpc.StreamStreamMultiCallable[bytes, bytes]
        start = link.channel.stream_stream(f"{SERVICE}/ClassifyStream")
        stream.call = replies = start(self._payloads(stream), metadata=self._connection.metadata)
        try:
            for reply in replies:
                self._connection.has_answered = True
                job = stream.unanswered[0]
                outcome = messages.decode(reply, job.request, time.monotonic() - job.sent_at)
                with self._changed:
                    stream.unanswered.popleft().outcome = outcome
                    self._changed.notify_all()
        except grpc.RpcError as failure:
            if not self._closed:
                raise self._connection.blame(link, failure) from None
        finally:
            replies.cancel()

    def _payloads(self, stream: _Stream) -> Iterator[bytes]:
        """gRPC's thread iterates this, and may go on doing so after the stream has broken."""

        def is_over() -> bool:
            return stream.broken or self._closed

        def can_send() -> bool:
            return is_over() or (bool(self._unsent) and len(stream.unanswered) < _DEPTH)

        retire_at = time.monotonic() + _AGE
        with self._changed:
            if is_over():
                return
            job = stream.unanswered[0]
        while True:
            job.sent_at = time.monotonic()
            yield job.request.payload
            with self._changed:
                while not self._changed.wait_for(can_send, _IDLE):
                    if not stream.unanswered:
                        return
                if is_over() or time.monotonic() > retire_at:
                    return
                stream.unanswered.append(job := heapq.heappop(self._unsent))

    def _retire(self, stream: _Stream, error: Exception) -> None:
        """The oldest unanswered request bears the error. All are sent again, unless it gives up."""
        with self._changed:
            stream.broken = True
            self._streams.discard(stream)
            self._changed.notify_all()
            if self._closed or not (jobs := stream.unanswered):
                return
            try:
                if not isinstance(error, SartorError):
                    raise error
                pause = jobs[0].patience.pause_after(error, self._connection.has_answered)
            except Exception:
                jobs.popleft().outcome, pause = error, 0.0
        time.sleep(pause)
        with self._changed:
            self._connection.resent += sum(job.sent_at > 0 for job in jobs)
            for job in jobs:
                heapq.heappush(self._unsent, job)
            self._changed.notify_all()
