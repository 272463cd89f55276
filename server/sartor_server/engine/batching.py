"""Decides when, where and with whom each request's images are run.

Cheap work runs on the event loop, because a hop to a thread would cost more than the work. The
first small request in a turn of the loop runs at once, and the others of that turn share a run.
Costly work runs on threads in short slices, so the loop and small requests never wait long. The
models take turns at those.
"""

import asyncio
import heapq
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.inference.answers import Answers, joined
from sartor_core.limits import MIB
from sartor_core.protocol.wire import Buffer
from sartor_server.engine.forecast import too_busy
from sartor_server.models.served_model import ServedModel

_INLINE_SECONDS = 0.003  # in one turn of the loop
_SLICE_SECONDS = 0.02
_WORTH_SHARING = 64  # images; for more, joining them costs more than a run of their own
_MOST_JOINED = MIB
_LEARNING = 0.05  # slow enough to even out photos that differ twentyfold


@dataclass(order=True)
class _Job:
    # When it would finish on an idle server. Going by this, small jobs overtake large ones,
    # but no job waits for ever.
    due: float
    model: ServedModel = field(compare=False)
    remaining: Pixels = field(compare=False)  # not yet begun
    answer: asyncio.Future[Answers] = field(compare=False)
    slices: list[Answers | None] = field(compare=False, default_factory=list)  # None while running


class _Part(NamedTuple):
    job: _Job
    images: Pixels
    position: int  # among the job's slices


class Batcher:
    def __init__(
        self, on_run: Callable[[ServedModel, Pixels, Answers], None], threads: int
    ) -> None:
        self._on_run = on_run
        self._loop = asyncio.get_running_loop()
        self._gathered: dict[ServedModel, list[tuple[Buffer, int, asyncio.Future[Answers]]]] = {}
        self._inline_seconds = 0.0  # in this turn of the loop
        self._queues: dict[ServedModel, list[_Job]] = {}  # the first has the next turn
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, "model")
        self._workers: list[asyncio.Task[None]] = []

    def run(
        self, model: ServedModel, pixels: Buffer, count: int, deadline: float = math.inf
    ) -> Awaitable[Answers]:
        """Cancelling this drops whatever part of the work has not begun."""
        seconds, earlier = count * model.seconds_per_image, self._inline_seconds
        if earlier + seconds > _INLINE_SECONDS:
            return self._enqueue(model, model.images_in(pixels, count), seconds, deadline)
        self._inline_seconds += seconds
        answer: asyncio.Future[Answers] = self._loop.create_future()
        if not earlier:
            self._loop.call_soon(self._end_turn)
        if not earlier or count >= _WORTH_SHARING:
            answer.set_result(self._run_inline(model, pixels, count))
        elif model in self._gathered:
            self._gathered[model].append((pixels, count, answer))
        else:
            self._gathered[model] = [(pixels, count, answer)]
        return answer

    def _run_inline(self, model: ServedModel, pixels: Buffer, count: int) -> Answers:
        images = model.images_in(pixels, count)
        self._on_run(model, images, answers := model.runner.run(images))
        return answers

    def _end_turn(self) -> None:
        self._inline_seconds = 0.0
        while self._gathered:
            model, requests = self._gathered.popitem()
            pixels, counts, futures = zip(*requests, strict=True)
            try:
                answers = self._run_inline(model, b"".join(pixels), sum(counts))
            except Exception as error:
                _fail(futures, error)
                continue
            stop = 0
            for _, count, future in requests:
                stop += count
                if not future.done():
                    future.set_result(answers.rows(slice(stop - count, stop)))

    async def _enqueue(
        self, model: ServedModel, images: Pixels, seconds: float, deadline: float
    ) -> Answers:
        due, time_left = time.monotonic() + seconds, deadline - time.monotonic()
        if deadline < math.inf:
            # Work that misses its deadline is wasted, and makes the work behind it miss too.
            own = max(seconds * model.pace, model.seconds_per_image)  # any image may be a hard one
            wait = self._wait_for(model, due, own)
            if wait and (2 * wait + own) / self._threads > time_left:
                raise too_busy()
        job = _Job(due, model, images, self._loop.create_future())
        heapq.heappush(self._queues.setdefault(model, []), job)
        self._workers = [worker for worker in self._workers if not worker.done()]
        while len(self._workers) < self._threads:
            self._workers.append(self._loop.create_task(self._work()))
        try:
            return await job.answer
        finally:
            job.remaining = np.empty(0, np.uint8)  # frees the pixels of a caller who has gone

    def _wait_for(self, model: ServedModel, due: float, seconds: float) -> float:
        def owed(jobs: Iterable[_Job]) -> float:
            return sum(
                len(job.remaining) * job.model.seconds_per_image * job.model.pace for job in jobs
            )

        own = owed(job for job in self._queues.get(model, []) if job.due < due)
        others = (jobs for other, jobs in self._queues.items() if other is not model)
        return own + sum(min(owed(jobs), own + seconds) for jobs in others)

    async def _work(self) -> None:
        while parts := self._next_slice():
            model, batches = parts[0].job.model, [part.images for part in parts]
            together = batches[0] if len(batches) == 1 else np.concatenate(batches)
            started = time.monotonic()
            try:
                answers = await self._loop.run_in_executor(self._pool, model.runner.run, together)
            except Exception as error:
                _fail([part.job.answer for part in parts], error)
                continue
            expected = max(len(together) * model.seconds_per_image, _INLINE_SECONDS)
            model.pace += _LEARNING * ((time.monotonic() - started) / expected - model.pace)

            self._on_run(model, together, answers)
            stop = 0
            for job, images, position in parts:
                job.slices[position] = answers.rows(slice(stop, stop := stop + len(images)))
                if not len(job.remaining) and all(job.slices) and not job.answer.done():
                    job.answer.set_result(joined(list(filter(None, job.slices))))

    def _next_slice(self) -> list[_Part]:
        parts: list[_Part] = []
        while self._queues and not parts:
            queue = self._queues.pop(model := next(iter(self._queues)))
            parts = _slice_of(queue)
            if queue:
                self._queues[model] = queue
        return parts


def _slice_of(queue: list[_Job]) -> list[_Part]:
    """Takes images from the most urgent jobs."""
    parts: list[_Part] = []
    seconds, size = _SLICE_SECONDS, 0
    while queue and seconds > 0:
        job = queue[0]
        if not job.answer.done():
            size += job.remaining.size
            if parts and size > _MOST_JOINED:
                break
            count = int(seconds / job.model.seconds_per_image) + 1
            parts.append(_Part(job, job.remaining[:count], len(job.slices)))
            job.slices.append(None)
            job.remaining = job.remaining[count:]
            seconds -= len(parts[-1].images) * job.model.seconds_per_image
        if job.answer.done() or not len(job.remaining):
            heapq.heappop(queue)
    return parts


def _fail(answers: Iterable[asyncio.Future[Answers]], error: Exception) -> None:
    for answer in answers:
        if not answer.done():
            answer.set_exception(error)
