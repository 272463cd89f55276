"""Decides when, where and with whom each request's images are run.

Cheap work runs on the event loop, because a hop to a thread would cost more than the work.
Small requests that arrive in the same turn of the loop share a run; nothing waits for company.
Costly work runs on one thread in short slices, so the loop and small requests never wait long.
"""

import asyncio
import heapq
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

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
    remaining: Pixels = field(compare=False)
    answer: asyncio.Future[Scores] = field(compare=False)
    finished: list[Floats] = field(compare=False, default_factory=list)


class Batcher:
    def __init__(self, on_run: Callable[[Model, Pixels, Scores], None]) -> None:
        self._on_run = on_run
        self._loop = asyncio.get_running_loop()
        self._gathered: dict[Model, list[tuple[Pixels, asyncio.Future[Scores]]]] = {}
        self._gathered_seconds = 0.0
        self._queue: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "model")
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
        job = _Job(time.monotonic() + seconds, model, images, self._loop.create_future())
        if time_left is not None:
            # Work that misses its deadline is wasted, and makes the work behind it miss too.
            ahead = (other for other in self._queue if other < job)
            wait = sum(len(other.remaining) * other.model.seconds_per_image for other in ahead)
            if wait and (2 * wait + seconds) * self._slowdown > time_left:
                raise Overloaded("the server is too busy to answer within the deadline")
        heapq.heappush(self._queue, job)
        if not self._worker or self._worker.done():
            self._worker = self._loop.create_task(self._work())
        try:
            return await job.answer
        finally:
            job.remaining = np.empty(0, np.uint8)  # frees the pixels of a caller who has gone

    async def _work(self) -> None:
        while parts := self._next_slice():
            model, together = parts[0][0].model, _joined([images for _, images in parts])
            started = time.monotonic()
            try:
                probabilities = await self._loop.run_in_executor(self._thread, model.run, together)
            except Exception as error:
                _fail([job.answer for job, _ in parts], error)
                continue
            expected = max(len(together) * model.seconds_per_image, _INLINE_SECONDS)
            self._slowdown += 0.1 * ((time.monotonic() - started) / expected - self._slowdown)

            self._scored(model, together, probabilities)
            for job, images in parts:
                own, probabilities = np.split(probabilities, [len(images)])
                job.finished.append(own)
                if not len(job.remaining) and not job.answer.done():
                    job.answer.set_result(Scores(np.concatenate(job.finished)))

    def _next_slice(self) -> list[tuple[_Job, Pixels]]:
        """Images from the most urgent jobs, as long as they are for one model."""
        parts: list[tuple[_Job, Pixels]] = []
        seconds = _SLICE_SECONDS
        while self._queue and seconds > 0:
            job = self._queue[0]
            if not job.answer.done():
                if parts and job.model is not parts[0][0].model:
                    break
                count = int(seconds / job.model.seconds_per_image) + 1
                images, job.remaining = job.remaining[:count], job.remaining[count:]
                parts.append((job, images))
                seconds -= len(images) * job.model.seconds_per_image
            if job.answer.done() or not len(job.remaining):
                heapq.heappop(self._queue)
        return parts


def _joined(batches: list[Pixels]) -> Pixels:
    return batches[0] if len(batches) == 1 else np.concatenate(batches)


def _fail(answers: list[asyncio.Future[Scores]], error: Exception) -> None:
    for answer in answers:
        if not answer.done():
            answer.set_exception(error)
