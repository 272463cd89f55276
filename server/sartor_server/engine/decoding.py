"""Runs decoding on threads, within a budget of memory: image files, JSON and compressed bodies.

Light work has threads of its own, so that it never waits behind a huge file.
"""

import asyncio
import bisect
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from sartor_core.arrays import Pixels
from sartor_core.errors import BadInput, Malformed, MessageTooLarge, TooLarge, TooMuchMemory
from sartor_core.inference.runner import Converted, Runner
from sartor_core.limits import MAX_MESSAGE_BYTES, MIB
from sartor_core.protocol.wire import Buffer

Result = TypeVar("Result")

_LIGHT = 2 * MIB
_MOST_THREADS = 8
_TURN = 0.02  # seconds for which one request's light files keep a thread
_AGEING = 10 * MIB  # a second of waiting counts for as much as needing this much less
_GZIP_OR_DEFLATE = zlib.MAX_WBITS | 32
_MOST_INFLATION = 1032  # deflate's greatest ratio


@dataclass(order=True)
class _Job:
    rank: float
    memory: int = field(compare=False)
    turn: asyncio.Future[None] = field(compare=False)


class Decoder:
    def __init__(self, cpus: int, max_memory: int) -> None:
        self._free_threads = min(max(2, cpus), _MOST_THREADS)
        self._light = ThreadPoolExecutor(self._free_threads, "decode")
        self._heavy = ThreadPoolExecutor(self._free_threads, "decode-heavy")
        self._max_memory = self._free_memory = max_memory
        self._line: list[_Job] = []

    async def run(self, work: Callable[[], Result], memory: int) -> Result:
        """Run `work`, which needs that many bytes. Cancelling drops it unless it has begun."""
        loop = asyncio.get_running_loop()
        if memory <= _LIGHT:
            return await loop.run_in_executor(self._light, work)
        job = _Job(
            time.monotonic() + memory / _AGEING, min(memory, self._max_memory), loop.create_future()
        )
        bisect.insort(self._line, job)
        self._start_jobs()
        try:
            await job.turn
        except asyncio.CancelledError:
            if not job.turn.cancelled():
                self._release(job)
            raise

        def release(_: object) -> None:  # only when the thread is done, even if the caller has gone
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(self._release, job)

        running = self._heavy.submit(work)
        running.add_done_callback(release)
        return await asyncio.wrap_future(running)

    async def convert(self, runner: Runner, files: Sequence[Buffer]) -> tuple[Converted, float]:
        """What the model should see, and the seconds of work that it took."""
        outcomes: list[Pixels | BadInput] = []
        seconds = 0.0

        def take_turn(conversions: Iterator[Pixels | BadInput]) -> list[Pixels | BadInput]:
            nonlocal seconds
            done, started = [], time.perf_counter()
            for outcome in conversions:
                done.append(outcome)
                if time.perf_counter() > started + _TURN:
                    break
            seconds += time.perf_counter() - started
            return done

        light = partial(take_turn, runner.convert(files, _LIGHT))
        while len(outcomes) < len(files):
            outcomes += await self.run(light, _LIGHT)
        for at, outcome in enumerate(outcomes):
            if isinstance(outcome, TooMuchMemory) and outcome.needed > self._max_memory:
                outcomes[at] = self._refusal(outcome)
            elif isinstance(outcome, TooMuchMemory):
                heavy = partial(take_turn, runner.convert([files[at]]))
                [outcomes[at]] = await self.run(heavy, outcome.needed)
        return runner.collect(outcomes), seconds

    def _refusal(self, error: TooMuchMemory) -> TooLarge:
        return TooLarge(
            f"{error} needs {error.needed // MIB:,} MiB to decode, and the server's "
            f"--max-decode-mb is {self._max_memory // MIB}; scale it down or save it as a "
            "baseline JPEG"
        )

    async def inflate(self, compressed: Buffer, limit: int) -> bytes:
        largest = min(_MOST_INFLATION * len(compressed), limit)
        return await self.run(partial(_inflated, compressed, limit), 2 * largest)

    def _release(self, job: _Job) -> None:
        self._free_memory += job.memory
        self._free_threads += 1
        self._start_jobs()

    def _start_jobs(self) -> None:
        """A job may pass one that does not fit yet, if it leaves room for that one."""
        kept, most = list[_Job](), self._max_memory
        for job in self._line:
            if job.turn.cancelled():
                continue
            if self._free_threads and job.memory <= min(self._free_memory, most):
                self._free_memory -= job.memory
                self._free_threads -= 1
                job.turn.set_result(None)
            else:
                most = most if kept else most - job.memory
                kept.append(job)
        self._line = kept


def _inflated(compressed: Buffer, limit: int) -> bytes:
    inflater = zlib.decompressobj(_GZIP_OR_DEFLATE)
    try:
        content = inflater.decompress(compressed, limit + 1)
    except zlib.error as error:
        raise Malformed(
            "the request is marked as compressed, but is not gzip or deflate"
        ) from error
    check_size(len(content), limit)
    if not inflater.eof or inflater.unused_data:
        raise Malformed("the compressed request is cut short, or has more after its end")
    return content


def check_size(size: int, limit: int = MAX_MESSAGE_BYTES) -> None:
    if size > limit:
        shown = f"{limit // MIB} MiB" if limit >= MIB else f"{limit:,} bytes"
        raise MessageTooLarge(f"the request is larger than the limit of {shown}")
