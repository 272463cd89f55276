"""Lets concurrent single-image calls share a message. This adds no delay."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from sartor_client import inputs
from sartor_client.results import Prediction, Predictions
from sartor_client.transport import lifetime, messages
from sartor_client.transport.connection import Connection
from sartor_client.transport.messages import CallOptions, Request
from sartor_core.errors import SartorError

Outcome = Prediction | Exception
Signal = TypeVar("Signal")  # the event on which a group's callers wait

_SENDERS = 16


class Kind(NamedTuple):
    """Calls of one kind can share a message, and fail or time out for the same reasons."""

    call_options: CallOptions
    shape: tuple[int, ...] | None


def prepare(image: Any, call_options: CallOptions) -> tuple[Kind, Any]:
    """Check an array now, so that its fault is its caller's alone, and copy it."""
    if inputs.shape_of(image) is None:
        return Kind(call_options, None), image
    pixels = inputs.as_image(image).copy()
    return Kind(call_options, pixels.shape), pixels


def send(connection: Connection, request: Request, timeout: float) -> Predictions:
    reply, seconds = _call(connection, request, timeout)
    return messages.decode([reply], request, seconds)


def send_together(connection: Connection, kind: Kind, images: list[Any]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for batch in inputs.batches(np.array(images) if kind.shape else images):
        request = messages.encode_singles(batch, kind.call_options)
        reply, seconds = _call(connection, request, kind.call_options.timeout)
        found: dict[int, Outcome] = {}
        for positions, answers in messages.decode_merged(reply, request, seconds):
            if isinstance(answers, SartorError):
                found |= dict.fromkeys(positions, answers)
                continue
            for at, position in enumerate(positions):
                found[position] = answers.errors.get(at) or Prediction(answers, at)
        found |= request.unreadable
        outcomes += map(found.__getitem__, range(len(found)))
    return outcomes


def _call(connection: Connection, request: Request, timeout: float) -> tuple[bytes, float]:
    started, [payload] = time.monotonic(), request.payloads
    return connection.call("Classify", payload, timeout), time.monotonic() - started


class Group(Generic[Signal]):
    """Calls that will share a message."""

    def __init__(self, kind: Kind, signal: Signal) -> None:
        self.kind, self.signal = kind, signal
        self.images: list[Any] = []
        self.outcomes: list[Outcome] = []  # once they have come


class Merger:
    """A call joins the group of its kind that has not left yet, or else starts one."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._start_afresh()
        lifetime.after_fork(self._start_afresh)

    def _start_afresh(self) -> None:
        """Also in a forked child, which has none of the parent's threads."""
        self._alone = threading.Lock()
        self._lock = threading.Lock()
        self._waiting: dict[Kind, Group[Any]] = {}
        self._senders = ThreadPoolExecutor(_SENDERS, "sartor")

    def classify(self, kind: Kind, image: Any) -> Prediction:
        """For threads. A lone caller sends for itself, which saves two changes of thread."""
        if self._alone.acquire(blocking=False):
            try:
                return _raised(send_together(self._connection, kind, [image])[0])
            finally:
                self._alone.release()
        group, position = self._join(kind, image, self._group_for_threads)
        group.signal.wait(kind.call_options.timeout)
        return self._outcome(group, position)

    async def classify_async(self, kind: Kind, image: Any) -> Prediction:
        """Calls made in the same turn of the event loop share a message."""
        group, position = self._join(kind, image, self._group_for_tasks)
        await group.signal.wait()
        return self._outcome(group, position)

    def _join(
        self, kind: Kind, image: Any, start: Callable[[Kind], Group[Signal]]
    ) -> tuple[Group[Signal], int]:
        with self._lock:
            if not (group := self._waiting.get(kind)):
                group = self._waiting[kind] = start(kind)
            group.images.append(image)
            return group, len(group.images) - 1

    def _group_for_threads(self, kind: Kind) -> Group[threading.Event]:
        group = Group(kind, threading.Event())
        self._senders.submit(self._send, group).add_done_callback(lambda _: group.signal.set())
        return group

    def _group_for_tasks(self, kind: Kind) -> Group[asyncio.Event]:
        group, loop = Group(kind, asyncio.Event()), asyncio.get_running_loop()

        def leave() -> None:
            timer = loop.call_later(kind.call_options.timeout, group.signal.set)
            sending = loop.run_in_executor(self._senders, self._send, group)
            sending.add_done_callback(lambda _: timer.cancel())
            sending.add_done_callback(lambda _: group.signal.set())

        loop.call_soon(leave)
        return group

    def _send(self, group: Group[Any]) -> None:
        with self._lock:
            del self._waiting[group.kind]
        try:
            group.outcomes = send_together(self._connection, group.kind, group.images)
        except Exception as error:
            group.outcomes = [error] * len(group.images)

    def _outcome(self, group: Group[Any], position: int) -> Prediction:
        return _raised(group.outcomes[position] if group.outcomes else self._connection.timed_out())


def _raised(outcome: Outcome) -> Prediction:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
