"""Lets concurrent single-image calls share a message. This adds no delay.

Each caller has a future and a deadline of its own, and is answered as soon as its message is.
"""

import asyncio
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from sartor_client import inputs
from sartor_client.results import Prediction, Predictions
from sartor_client.transport import lifetime, messages
from sartor_client.transport.connection import Connection
from sartor_client.transport.costs import Costs
from sartor_client.transport.messages import CallOptions

_SENDERS = 16
_MOST_IMAGES, _MOST_SECONDS = 64, 0.05  # of the model's work, in one message


class _Kind(NamedTuple):
    """Calls of one kind can share a message."""

    options: CallOptions
    shape: tuple[int, ...] | None  # None for files


class _Caller(NamedTuple):
    image: Any
    deadline: float
    answer: Future[Prediction] | asyncio.Future[Prediction]  # done, if the caller has left


def send(
    connection: Connection, batch: inputs.Batch, options: CallOptions, timeout: float
) -> Predictions:
    request, started = messages.encode(batch, options), time.monotonic()
    reply = connection.call("Classify", request.payloads[0], timeout)
    return messages.decode([reply], request, time.monotonic() - started)


class Merger:
    def __init__(self, connection: Connection, costs: Costs) -> None:
        self._connection, self._costs = connection, costs
        self._start_afresh()
        lifetime.after_fork(self._start_afresh)

    def _start_afresh(self) -> None:
        """Also in a forked child, which has none of the parent's threads."""
        self._alone = threading.Lock()
        self._lock = threading.Lock()
        self._waiting: dict[_Kind, list[_Caller]] = {}
        self._senders = ThreadPoolExecutor(_SENDERS, "sartor")

    def classify(self, image: Any, options: CallOptions) -> Prediction:
        """For threads. A lone caller sends for itself, which saves two changes of thread."""
        if self._alone.acquire(blocking=False):
            try:
                return send(self._connection, inputs.single(image), options, options.timeout)[0]
            finally:
                self._alone.release()
        if kind := self._join(image, options, answer := Future[Prediction]()):
            self._senders.submit(self._dispatch, kind)
        try:
            return answer.result(options.timeout)
        except TimeoutError:
            raise self._connection.timed_out() from None
        finally:
            answer.cancel()

    async def classify_async(self, image: Any, options: CallOptions) -> Prediction:
        """Calls that are made in the same turn of the event loop can share a message."""
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Prediction] = loop.create_future()
        if kind := self._join(image, options, answer):
            loop.call_soon(self._senders.submit, self._dispatch, kind)
        timer = loop.call_later(options.timeout, self._expire, answer)
        try:
            return await answer
        finally:
            timer.cancel()

    def _expire(self, answer: asyncio.Future[Prediction]) -> None:
        if not answer.done():
            answer.set_exception(self._connection.timed_out())

    def _join(self, image: Any, options: CallOptions, answer: Any) -> _Kind | None:
        """Returns the call's kind if it is the first of those that are waiting."""
        if (shape := inputs.shape_of(image)) is not None:
            image = inputs.as_image(image).copy()  # now, so that its fault is its caller's alone
        kind = _Kind(options, shape)
        with self._lock:
            callers = self._waiting.setdefault(kind, [])
            callers.append(_Caller(image, time.monotonic() + options.timeout, answer))
            return kind if len(callers) == 1 else None

    def _dispatch(self, kind: _Kind) -> None:
        with self._lock:
            callers = self._waiting.pop(kind)
        size = _MOST_IMAGES
        if len(callers) > 1:
            with suppress(Exception):  # sending will meet the same fault, and report it
                size = self._costs.batch_size(kind.options, size, _MOST_SECONDS)
        for start in range(size, len(callers), size):
            self._senders.submit(self._send, kind, callers[start : start + size])
        self._send(kind, callers[:size])

    def _send(self, kind: _Kind, callers: list[_Caller]) -> None:
        if not (callers := [caller for caller in callers if not caller.answer.done()]):
            return
        images, deadline = [caller.image for caller in callers], callers[-1].deadline
        try:
            for batch in inputs.batches(np.array(images) if kind.shape else images):
                answers = send(self._connection, batch, kind.options, deadline - time.monotonic())
                errors, count = answers.errors, len(answers)
                _settle(callers, [errors.get(at) or Prediction(answers, at) for at in range(count)])
                callers = callers[count:]
        except Exception as error:
            _settle(callers, repeat(error))


def _settle(callers: list[_Caller], outcomes: Iterable[Prediction | Exception]) -> None:
    def settle() -> None:
        for (_, _, answer), outcome in zip(callers, outcomes, strict=False):
            try:
                if isinstance(outcome, Exception):
                    answer.set_exception(outcome)
                else:
                    answer.set_result(outcome)
            except (InvalidStateError, asyncio.InvalidStateError):
                pass  # that caller has left

    if isinstance(first := callers[0].answer, asyncio.Future):
        with suppress(RuntimeError):  # its loop has closed
            first.get_loop().call_soon_threadsafe(settle)
    else:
        settle()
