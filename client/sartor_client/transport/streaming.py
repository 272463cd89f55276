"""Pipelines requests over several streams, and hands back each answer once, in order.

A feeder thread takes requests from the caller's iterator, a bounded distance ahead. Each lane
keeps a stream open and takes requests as it has room; small ones that are waiting share a message.
When a stream breaks, its unanswered requests go back to the front of the line, for any lane to
send again.
"""

import heapq
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field

import grpc

from sartor_client.results import Predictions
from sartor_client.transport import messages
from sartor_client.transport.connection import SERVICE, Connection
from sartor_client.transport.messages import Request
from sartor_client.transport.retries import RetryBudget
from sartor_core.errors import BadInput, SartorError, Unavailable
from sartor_core.limits import MIB

MESSAGE_BYTES = MIB  # of pixels; larger messages only cost both sides more memory and time
_SMALL_ONES_AHEAD = 24  # requests
_DEPTH = 3  # unanswered messages on one stream
_MAX_LANES = 16
_IDLE = 1.0  # seconds, after which a stream with nothing to send is closed
_AGE = 10.0  # seconds, after which a stream is reopened, so that new replicas get their share


@dataclass(order=True)
class _Job:
    number: int
    request: Request = field(compare=False)
    retries: RetryBudget = field(compare=False)
    outcome: Predictions | BaseException | None = field(compare=False, default=None)


@dataclass
class _Parcel:
    """Jobs that are sent together. One stream takes it whole, so one model answers each job."""

    jobs: list[_Job]
    request: Request
    sent_at: float = 0.0


@dataclass(eq=False)
class _Stream:
    unanswered: deque[_Parcel]
    broken: bool = False
    call: grpc.RpcContext | None = None


class Pipeline:
    """Use once. `timeout` applies to each answer and `deadline` to all of them."""

    def __init__(
        self,
        connection: Connection,
        requests: Iterable[Request],
        most_images: Callable[[], int],  # in one message
        timeout: float,
        deadline: float = float("inf"),
    ) -> None:
        self._connection, self._requests = connection, requests
        self._timeout, self._deadline = timeout, deadline
        self._ask_most_images = most_images
        self._lock = threading.RLock()  # guards all that follows
        # Each kind of thread has its own condition, since waking the others costs time.
        self._for_caller, self._for_feeder, self._for_lanes = (
            threading.Condition(self._lock) for _ in range(3)
        )
        self._in_order: deque[_Job] = deque()
        self._unsent: list[_Job] = []
        self._streams: set[_Stream] = set()
        self._threads: list[threading.Thread] = []  # of the lanes
        self._input_ended = self._closed = False
        self._input_error: BaseException | None = None

    def run(self) -> Generator[Predictions, None, None]:
        self._lanes = min(len(self._connection.links(self._next_deadline())), _MAX_LANES)
        self._connection.on_close.add(self.close)
        threading.Thread(target=self._feed, daemon=True).start()
        for _ in range(self._lanes):
            self._threads.append(thread := threading.Thread(target=self._lane, daemon=True))
            thread.start()
        try:
            while outcome := self._next_outcome():
                if isinstance(outcome, BaseException):
                    raise outcome
                yield outcome
        finally:
            self.close()

    def close(self) -> None:
        self._connection.on_close.discard(self.close)
        with self._lock:
            self._closed = True
            for waiting in (self._for_caller, self._for_feeder, self._for_lanes):
                waiting.notify_all()
            # An idle stream ends by itself now, and the server has no cancellation to log.
            busy = [stream.call for stream in self._streams if stream.call and stream.unanswered]
        for call in busy:
            call.cancel()
        self._connection.let_finish(self._threads)

    def _next_deadline(self) -> float:
        return min(time.monotonic() + self._timeout, self._deadline)

    def _next_outcome(self) -> Predictions | BaseException | None:
        with self._lock:
            self._for_caller.wait_for(lambda: self._in_order or self._input_ended or self._closed)
            if self._in_order:
                job = self._in_order[0]
                seconds = self._next_deadline() - time.monotonic()
                if not self._for_caller.wait_for(lambda: job.outcome or self._closed, seconds):
                    return self._connection.timed_out()
            if self._closed:
                return BadInput("the client is closed")
            self._for_feeder.notify()
            return self._in_order.popleft().outcome if self._in_order else self._input_error

    def _feed(self) -> None:
        def has_room() -> bool:
            return len(self._in_order) < window or self._closed

        try:
            self._most_images = self._ask_most_images()
            for number, request in enumerate(self._requests):
                job = _Job(number, request, RetryBudget(self._deadline))
                is_small_pixels = len(request.shape) > 1 and request.size < MESSAGE_BYTES / 2
                window = max(self._lanes * _DEPTH, _SMALL_ONES_AHEAD if is_small_pixels else 0)
                with self._lock:
                    self._in_order.append(job)
                    heapq.heappush(self._unsent, job)
                    self._for_lanes.notify_all()
                    if len(self._in_order) == 1:
                        self._for_caller.notify()
                    self._for_feeder.wait_for(has_room)
                    if self._closed:
                        return
        except BaseException as error:  # the caller's own, raised to them after the earlier answers
            self._input_error = error
        finally:
            with self._lock:
                self._input_ended = True
                self._for_caller.notify()

    def _next_parcel(self) -> _Parcel:
        jobs = [first := heapq.heappop(self._unsent)]
        size, count = first.request.size, first.request.shape[0]
        while self._unsent and messages.can_merge(first.request, self._unsent[0].request):
            size += self._unsent[0].request.size
            count += self._unsent[0].request.shape[0]
            if size > MESSAGE_BYTES or count > self._most_images:
                break
            jobs.append(heapq.heappop(self._unsent))
        return _Parcel(jobs, messages.merge([job.request for job in jobs]))

    def _lane(self) -> None:
        while True:
            with self._lock:
                self._for_lanes.wait_for(lambda: self._unsent or self._closed)
                if self._closed:
                    return
                stream = _Stream(deque([self._next_parcel()]))
                self._streams.add(stream)
            try:
                self._converse(stream)
                error: Exception = Unavailable("the stream ended before every answer had come")
            except Exception as failure:
                error = failure
            self._retire(stream, error)

    def _converse(self, stream: _Stream) -> None:
        link = self._connection.next_link(self._next_deadline())
        start: grpc.StreamStreamMultiCallable[bytes, bytes]
        start = link.channel.stream_stream(f"{SERVICE}/ClassifyStream")
        stream.call = call = start(self._payloads(stream), metadata=self._connection.metadata)
        replies: list[bytes] = []
        try:
            for reply in call:
                self._connection.has_answered = True
                replies.append(reply)
                if len(replies) == len(stream.unanswered[0].request.payloads):
                    self._deliver(stream, replies)
                    replies.clear()
        except grpc.RpcError as failure:
            if not self._closed:
                raise self._connection.translate_error(link, failure) from None
        finally:
            call.cancel()

    def _deliver(self, stream: _Stream, replies: list[bytes]) -> None:
        parcel = stream.unanswered[0]
        answers = messages.decode(replies, parcel.request, time.monotonic() - parcel.sent_at)
        shares = answers.split([job.request.shape[0] for job in parcel.jobs])
        with self._lock:
            for job, share in zip(stream.unanswered.popleft().jobs, shares, strict=True):
                job.outcome = share
            self._for_caller.notify()
            if self._unsent:
                self._for_lanes.notify_all()

    def _payloads(self, stream: _Stream) -> Iterator[bytes]:
        """gRPC's thread iterates this, and may go on doing so after the stream has broken."""

        def is_over() -> bool:
            return stream.broken or self._closed

        def can_send() -> bool:
            return is_over() or (bool(self._unsent) and len(stream.unanswered) < _DEPTH)

        retire_at = time.monotonic() + _AGE
        with self._lock:
            if is_over():
                return
            parcel = stream.unanswered[0]
        while True:
            parcel.sent_at = time.monotonic()
            yield from parcel.request.payloads
            with self._lock:
                while not self._for_lanes.wait_for(can_send, _IDLE):
                    if not stream.unanswered:
                        return
                if is_over() or time.monotonic() > retire_at:
                    return
                stream.unanswered.append(parcel := self._next_parcel())

    def _retire(self, stream: _Stream, error: Exception) -> None:
        """The oldest unanswered request bears the error. All are sent again, unless it gives up."""
        with self._lock:
            stream.broken = True
            self._streams.discard(stream)
            self._for_lanes.notify_all()
            jobs = deque(job for parcel in stream.unanswered for job in parcel.jobs)
            if self._closed or not jobs:
                return
            try:
                if not isinstance(error, SartorError):
                    raise error
                pause = jobs[0].retries.pause_after(error, self._connection.has_answered)
            except Exception:
                jobs.popleft().outcome, pause = error, 0.0
                self._for_caller.notify()
        time.sleep(pause)
        with self._lock:
            self._connection.resent += sum(
                len(parcel.jobs) for parcel in stream.unanswered if parcel.sent_at
            )
            for job in jobs:
                heapq.heappush(self._unsent, job)
            self._for_lanes.notify_all()
