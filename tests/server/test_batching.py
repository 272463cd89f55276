"""The batcher and the decoder on their own. The test decides when each piece of work ends."""

import asyncio
import threading
import time

import numpy as np
import pytest

from sartor_core.errors import Overloaded
from sartor_core.inference.runner import answers_from
from sartor_core.limits import MIB
from sartor_server.engine.batching import Batcher
from sartor_server.engine.decoding import Decoder


class Echo:
    """A model of one pixel, which answers with that pixel and notes its runs."""

    pace = 1.0

    def __init__(self, seconds_per_image):
        self.seconds_per_image, self.runner = seconds_per_image, self
        self.runs, self.may_run = [], threading.Event()
        self.may_run.set()

    def images_in(self, pixels, count):
        return np.frombuffer(pixels, np.uint8)

    def run(self, images):
        self.runs.append(images.ravel().tolist())
        assert self.may_run.wait(60)
        if 255 in images:
            raise RuntimeError("a faulty run")
        return answers_from([images.reshape(-1, 1).astype(np.float32)])


def batching(test, threads=1):
    async def main():
        batcher = Batcher(lambda *_: None, threads)

        def ask(model, *pixels, **options):
            return asyncio.ensure_future(batcher.run(model, bytes(pixels), len(pixels), **options))

        await test(ask)

    asyncio.run(main())


async def pixels_of(*answers):
    return [it.probabilities.ravel().tolist() for it in await asyncio.gather(*answers)]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


def test_the_first_of_a_turn_runs_at_once_and_the_others_share_a_run_by_model():
    async def test(ask):
        one, other = Echo(1e-6), Echo(1e-6)
        answers = [ask(one, 1), ask(one, 2, 3), ask(other, 4), ask(one, 5)]
        assert answers[0].done()
        assert await pixels_of(*answers) == [[1], [2, 3], [4], [5]]
        assert (one.runs, other.runs) == ([[1], [2, 3, 5]], [[4]])
        assert ask(one, 6).done()

    batching(test)


def test_a_short_job_overtakes_a_long_one_between_its_slices():
    async def test(ask):
        model = Echo(0.015)  # two images to a slice
        model.may_run.clear()
        long = ask(model, *range(200))
        await until(lambda: model.runs)
        short = ask(model, 250)
        await asyncio.sleep(0)
        model.may_run.set()
        assert await pixels_of(long, short) == [list(range(200)), [250]]
        assert model.runs[:3] == [[0, 1], [250, 2], [3, 4]]

    batching(test)


def test_cancelling_drops_what_has_not_begun_and_a_fault_ends_only_its_run():
    async def test(ask):
        model = Echo(0.03)
        model.may_run.clear()
        dropped = ask(model, 1, 2, 3)
        await until(lambda: model.runs)
        dropped.cancel()
        faulty, sound = ask(model, 255), ask(model, 7, 8)
        model.may_run.set()
        assert await pixels_of(sound) == [[7, 8]]
        assert isinstance(faulty.exception(), RuntimeError)
        assert model.runs == [[1], [255], [7], [8]]

    batching(test)


def test_work_that_would_miss_its_deadline_is_refused_at_once():
    async def test(ask):
        model = Echo(100)
        model.may_run.clear()
        ahead = ask(model, 1, 2)
        await until(lambda: model.runs)
        with pytest.raises(Overloaded, match="deadline"):
            await ask(model, 3, 4, deadline=time.monotonic() + 300)
        patient = ask(model, 5, 6, deadline=time.monotonic() + 500)
        model.may_run.set()
        assert await pixels_of(ahead, patient) == [[1, 2], [5, 6]]

    batching(test)


def test_decoding_stays_within_its_memory_until_each_thread_is_done():
    async def main():
        decoder, begun, gates = Decoder(4, 100 * MIB), [], {}

        async def ask(name, mebibytes):
            gates[name] = threading.Event()
            work = decoder.run(lambda: begun.append(name) or gates[name].wait(60), mebibytes * MIB)
            task = asyncio.create_task(work)
            await asyncio.sleep(0)
            return task

        first, second = await ask("huge", 80), await ask("second", 80)
        await until(lambda: begun)
        small, light = await ask("small", 10), await ask("light", 1)
        await until(lambda: len(begun) == 3)
        first.cancel()
        gates["small"].set(), gates["light"].set()
        await asyncio.gather(small, light)
        assert "second" not in begun
        gates["huge"].set(), gates["second"].set()
        assert await second

    asyncio.run(main())


def test_models_take_turns():
    async def test(ask):
        busy, other = Echo(0.03), Echo(0.03)
        other.runs = busy.runs
        await asyncio.gather(*[ask(busy, 1) for _ in range(50)], ask(other, 2))
        assert busy.runs.index([2]) == 1

    batching(test)


def test_a_model_that_is_mostly_quick_is_not_taken_for_slow_nor_changes_anothers_pace():
    async def test(ask):
        quick, other = Echo(seconds_per_image=10), Echo(seconds_per_image=10)
        await ask(quick, *[1] * 200)
        assert quick.runs == [[1]] * 200  # since any of them might have been a hard one
        for model in (quick, other):
            model.may_run.clear()
        waiting = [ask(quick, *[1] * 50), ask(quick, *[2] * 60, deadline=time.monotonic() + 60)]
        waiting.append(ask(other, 1, 1, 1, 1))
        with pytest.raises(Overloaded):
            await ask(other, 1, 1, 1, 1, deadline=time.monotonic() + 60)
        for model in (quick, other):
            model.may_run.set()
        assert list(map(len, await asyncio.gather(*waiting))) == [50, 60, 4]

    batching(test)
