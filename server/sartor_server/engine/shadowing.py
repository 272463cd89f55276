"""Runs shadow models on copies of answered requests, and counts where they disagree.

A shadow gives way to real traffic. It has one thread of low priority, which rests after each
short turn, and requests that come while its queue is full are not copied.
"""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sartor_core.arrays import Integers, Pixels
from sartor_core.errors import TooMuchMemory
from sartor_core.limits import MIB
from sartor_core.scores import Scores
from sartor_core.wire import Buffer
from sartor_server.models.loading import Model
from sartor_server.telemetry import metrics

_MOST_COPIES, _MOST_BYTES = 64, 8 * MIB
_TURN = 0.01  # seconds
_LEAST_REST = 0.05  # seconds
_REST_WHEN_BUSY = 30  # times as long as the turn took
_BUSY = 0.1  # of a core, used by the rest of this process
_DECODE_MEMORY = 64 * MIB
_NICENESS = 10


class _Copy(NamedTuple):
    shadow: Model
    content: Pixels | bytes  # images, or one file, which the shadow converts in its own way
    label_ids: Integers  # the live model's
    size: int


class Shadows:
    def __init__(self) -> None:
        self._queue: deque[_Copy] = deque()
        self._offered_bytes = self._taken_bytes = 0  # each is written by one thread
        self._has_work = threading.Event()
        self._thread = threading.Thread(target=self._work, name="shadow", daemon=True)
        self._turn = threading.Lock()

    @property
    def has_room(self) -> bool:
        waiting = self._offered_bytes - self._taken_bytes
        return len(self._queue) < _MOST_COPIES and waiting < _MOST_BYTES

    def offer_pixels(self, shadow: Model, pixels: Buffer, scores: Scores) -> None:
        label_ids = scores.best()[0]
        images = np.ndarray((len(label_ids), *shadow.card.shape), np.uint8, pixels)
        most = min(_TURN / shadow.seconds_per_image, MIB / shadow.card.image_bytes)
        step = -(-len(images) // max(1, int(most)))
        sample = images[::step].copy()
        self._add(_Copy(shadow, sample, label_ids[::step].copy(), sample.nbytes))

    def offer_files(self, shadow: Model, files: Sequence[Buffer], scores: Scores) -> None:
        label_ids = scores.best()[0]
        for at, file in enumerate(files):
            if label_ids[at] >= 0 and self.has_room and len(file) <= 2 * _MOST_BYTES:
                self._add(_Copy(shadow, bytes(file), label_ids[at : at + 1].copy(), len(file)))

    def close(self) -> None:
        """Python cannot end cleanly while a thread is inside onnxruntime."""
        self._turn.acquire()

    def _add(self, copy: _Copy) -> None:
        self._queue.append(copy)
        self._offered_bytes += copy.size
        if not self._has_work.is_set():
            self._has_work.set()
            if not self._thread.is_alive():
                self._thread.start()

    def _work(self) -> None:
        if sys.platform == "linux":  # where this applies to the thread alone
            with suppress(OSError):
                os.nice(_NICENESS)
        while self._has_work.wait():
            started = time.thread_time()
            with self._turn:
                while self._queue and time.thread_time() - started < _TURN:
                    self._compare(self._take())
            self._rest(time.thread_time() - started)
            self._has_work.clear()
            if self._queue:
                self._has_work.set()

    def _rest(self, worked: float) -> None:
        """Briefly while the server is nearly idle, and for long while it is not."""
        owed = worked
        while owed > 0:
            before = time.process_time()
            time.sleep(_LEAST_REST)
            is_busy = time.process_time() - before > _BUSY * _LEAST_REST
            owed -= _LEAST_REST / _REST_WHEN_BUSY if is_busy else _LEAST_REST

    def _take(self) -> _Copy:
        copy = self._queue.popleft()
        self._taken_bytes += copy.size
        return copy

    def _compare(self, copy: _Copy) -> None:
        shadow, images, expected, _ = copy
        try:
            if isinstance(images, bytes):
                images = shadow.card.pixels_of(images, _DECODE_MEMORY)[np.newaxis]
            agreed = int((shadow.run(images).best()[0] == expected).sum())
            counts = {"agreed": agreed, "disagreed": len(expected) - agreed}
        except TooMuchMemory:
            return
        except Exception:  # whatever a shadow does, nobody else may notice
            counts = {"failed": len(expected)}
        for outcome, count in counts.items():
            metrics.SHADOW.labels(shadow.name, shadow.version, outcome).inc(count)
