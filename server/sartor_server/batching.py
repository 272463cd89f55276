"""Decides when, where and with whom each request's images are run.

Cheap work runs on the event loop, because a hop to a thread would cost more than the work.
Small requests that arrive in the same turn of the loop share a run; nothing waits for company.
Costly work runs on threads in short slices, so the loop and small requests never wait long.
"""

import asyncio
import heapq
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sartor_core.arrays import Floats, Pixels
from sartor_core.errors import Overloaded
from sartor_server.loading import Model
from sartor_server.scores import Scores

_INLINE_SECONDS = 0.003
_SLICE_SECONDS = 0.02
_WORTH_SHARING = 64  # images; for more, joining them costs more than a run of their own


@dataclass(order=True)
class _Job:
    # When it would finish on an idle server. Going by this, small jobs overtake large ones,
    # but no job waits for ever.
    due: float
    model: Model = field(compare=False)
    remaining: Pixels = field(compare=False)  # not yet begun
    unfinished: int = field(compare=False)
    probabilities: Floats = field(compare=False)
    answer: asyncio.Future[Scores] = field(compare=False)


class _Part(NamedTuple):
    job: _Job
    images: Pixels
    destination: Floats  # its rows of the job's probabilities


class Batcher:
    def __init__(self, on_run: Callable[[Model, Pixels, Scores], None], threads: int) -> None:
        self._on_run = on_run
        self._loop = asyncio.get_running_loop()
        self._gathered: dict[Model, list[tuple[Pixels, asyncio.Future[Scores]]]] = {}
        self._gathered_seconds = 0.0
        self._queue: list[_Job] = []
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, "model")
        self._workers: list[asyncio.Task[None]] = []
        self._slowdown = 1.0  # how much longer runs take now than when the model was warmed

    async def run(
        self, model: Model, images: Pixels, time_left: float | None, alone: bool
    ) -> Scores:
        """Cancelling this drops whatever part of the work has not begun."""
        seconds = len(images) * model.seconds_per_image
        if self._gathered_seconds + seconds > _INLINE_SECONDS:
            return await self._enqueue(model, images, seconds, time_left)
        if alone or len(images) >= _WORTH_SHARING:
            return self._scored(model, images, model.run(images))
        if not self._gathered:
            self._loop.call_soon(self._run_gathered)
        answer: asyncio.Future[Scores] = self._loop.create_future()
        self._gathered.setdefault(model, []).append((images, answer))
        self._gathered_seconds += seconds
        return await answer

    def _scored(self, model: Model, images: Pixels, probabilities: Floats) -> Scores:
        scores = Scores(probabilities)
        self._on_run(model, images, scores)
        return scores

    def _run_gathered(self) -> None:
        gathered, self._gathered, self._gathered_seconds = self._gathered, {}, 0.0
        for model, requests in gathered.items():
            try:
                together = _joined([images for images, _ in requests])
                self._scored(model, together, probabilities := model.run(together))
            except Exception as error:
                _fail([answer for _, answer in requests], error)
                continue
            stop = 0
            for images, answer in requests:
                start, stop = stop, stop + len(images)
                if not answer.done():
                    answer.set_result(Scores(probabilities[start:stop]))

    async def _enqueue(
        self, model: Model, images: Pixels, seconds: float, time_left: float | None
    ) -> Scores:
        due = time.monotonic() + seconds
        if time_left is not None:
            # Work that misses its deadline is wasted, and makes the work behind it miss too.
            ahead = (job for job in self._queue if job.due < due)
            wait = sum(len(job.remaining) * job.model.seconds_per_image for job in ahead)
            if wait and (2 * wait + seconds) * self._slowdown / self._threads > time_left:
                raise Overloaded("the server is too busy to answer within the deadline")
        probabilities = np.empty((len(images), len(model.card.labels)), np.float32)
        job = _Job(due, model, images, len(images), probabilities, self._loop.create_future())
        heapq.heappush(self._queue, job)
        self._workers = [worker for worker in self._workers if not worker.done()]
        while len(self._workers) < self._threads:
            self._workers.append(self._loop.create_task(self._work()))
        try:
            return await job.answer
        finally:
            job.remaining = np.empty(0, np.uint8)  # frees the pixels of a caller who has gone

    async def _work(self) -> None:
        while parts := self._next_slice():
            model, together = parts[0].job.model, _joined([part.images for part in parts])
            started = time.monotonic()
            try:
                probabilities = await self._loop.run_in_executor(self._pool, model.run, together)
            except Exception as error:
                _fail([part.job.answer for part in parts], error)
                continue
            expected = max(len(together) * model.seconds_per_image, _INLINE_SECONDS)
            self._slowdown += 0.1 * ((time.monotonic() - started) / expected - self._slowdown)

            self._scored(model, together, probabilities)
            for job, images, destination in parts:
                destination[:], probabilities = np.split(probabilities, [len(images)])
                job.unfinished -= len(images)
                if not job.unfinished and not job.answer.done():
                    job.answer.set_result(Scores(job.probabilities))

    def _next_slice(self) -> list[_Part]:
        """Images from the most urgent jobs, as long as they are for one model."""
        parts: list[_Part] = []
        seconds = _SLICE_SECONDS
        while self._queue and seconds > 0:
            job = self._queue[0]
            if not job.answer.done():
                if parts and job.model is not parts[0].job.model:
                    break
                count = int(seconds / job.model.seconds_per_image) + 1
                destination = job.probabilities[-len(job.remaining) :][:count]
                parts.append(_Part(job, job.remaining[:count], destination))
                job.remaining = job.remaining[count:]
                seconds -= len(destination) * job.model.seconds_per_image
            if job.answer.done() or not len(job.remaining):
                heapq.heappop(self._queue)
        return parts


def _joined(batches: list[Pixels]) -> Pixels:
    return batches[0] if len(batches) == 1 else np.concatenate(batches)


def _fail(answers: list[asyncio.Future[Scores]], error: Exception) -> None:
    for answer in answers:
        if not answer.done():
            answer.set_exception(error)
