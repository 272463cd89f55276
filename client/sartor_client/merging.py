"""Lets concurrent single-image calls share a message. No call ever waits for company."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from sartor_client import inputs, lifetime, messages
from sartor_client.connection import Connection
from sartor_client.messages import Ask, Request
from sartor_client.results import Prediction, Predictions
from sartor_core.errors import SartorError

Outcome = Prediction | SartorError

_SENDERS = 16


class Kind(NamedTuple):
    """Calls of one kind can share a message, and fail or time out for the same reasons."""

    ask: Ask
    shape: tuple[int, ...] | None


def prepare(image: Any, ask: Ask) -> tuple[Kind, Any]:
    """Check an array now, so that its fault is its caller's alone, and copy it."""
    if inputs.shape_of(image) is None:
        return Kind(ask, None), image
    pixels = inputs.as_image(image).copy()
    return Kind(ask, pixels.shape), pixels


def send(connection: Connection, request: Request, timeout: float) -> Predictions:
    reply, seconds = _call(connection, request, timeout)
    return messages.decode([reply], request, seconds)


def send_together(connection: Connection, kind: Kind, images: list[Any]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for batch in inputs.batches(np.array(images) if kind.shape else images):
        request = messages.encode_singles(batch, kind.ask)
        reply, seconds = _call(connection, request, kind.ask.timeout)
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


class Merger:
    """For threads. A lone caller sends for itself; the others join the next message to leave."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._start_afresh()
        lifetime.after_fork(self._start_afresh)

    def _start_afresh(self) -> None:
        """Also in a forked child, which has none of the parent's threads."""
        self._alone = threading.Lock()
        self._lock = threading.Lock()
        self._waiting: dict[Kind, tuple[list[Any], Future[list[Outcome]]]] = {}
        self.senders = ThreadPoolExecutor(_SENDERS, "sartor")

    def classify(self, kind: Kind, image: Any) -> Outcome:
        if self._alone.acquire(blocking=False):
            try:
                return send_together(self._connection, kind, [image])[0]
            finally:
                self._alone.release()
        with self._lock:
            if kind not in self._waiting:
                self._waiting[kind] = [], self.senders.submit(self._send_waiting, kind)
            images, outcomes = self._waiting[kind]
            position = len(images)
            images.append(image)
        try:
            return outcomes.result(kind.ask.timeout)[position]
        except TimeoutError:
            raise self._connection.timed_out() from None

    def _send_waiting(self, kind: Kind) -> list[Outcome]:
        with self._lock:
            images, _ = self._waiting.pop(kind)
        return send_together(self._connection, kind, images)
