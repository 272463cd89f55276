"""The one path that every request takes: validate, queue, run, answer. It knows no transport."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.errors import BadInput, TooLarge
from sartor_core.limits import MAX_FILE_BYTES, MAX_FILES_PER_REQUEST, MAX_IMAGES_PER_REQUEST
from sartor_core.text import dimensions
from sartor_core.wire import Buffer
from sartor_server.admission import Admission
from sartor_server.batching import Batcher
from sartor_server.catalog import Catalog
from sartor_server.loading import Model
from sartor_server.monitor import Monitor
from sartor_server.scores import Scores

_MOST_DECODERS = 8  # and at least two, so that one huge file does not hold up all other photos
_DECODING_TURN = 0.02  # seconds


class Answer(NamedTuple):
    scores: Scores
    pictures: Pixels  # what the model saw
    failures: dict[int, BadInput]  # by position; their label_id is -1 and their scores are zero


class Engine:
    def __init__(self, catalog: Catalog, admission: Admission, cpus: int) -> None:
        self.catalog = catalog
        self.admission = admission
        self.monitor = Monitor(admission)
        self._batcher = Batcher(self.monitor.observe, max(1, cpus - 1))  # one is the event loop's
        self._decoders = ThreadPoolExecutor(min(max(2, cpus), _MOST_DECODERS), "decode")

    async def classify_pixels(
        self, model: Model, pixels: Buffer, shape: Sequence[int], time_left: float | None = None
    ) -> Answer:
        images = _validated(model, pixels, shape)
        self.admission.hold(images.size)
        try:
            alone = self.admission.calls == 1
            return Answer(await self._batcher.run(model, images, time_left, alone), images, {})
        finally:
            self.admission.release(images.size)

    async def classify_files(
        self, model: Model, files: Sequence[Buffer], time_left: float | None = None
    ) -> Answer:
        _check_count(model, len(files), MAX_FILES_PER_REQUEST)
        size = sum(map(len, files))
        self.admission.hold(size)
        try:
            pictures, failures = await self._decode(model, files)
        finally:
            self.admission.release(size)

        probabilities = np.zeros((len(files), len(model.card.labels)), np.float32)
        if usable := [at for at in range(len(files)) if at not in failures]:
            scores = await self._batcher.run(model, pictures[usable], time_left, alone=False)
            probabilities[usable] = scores.probabilities
        scores = Scores(probabilities)
        scores.best()[0][list(failures)] = -1
        return Answer(scores, pictures, failures)

    async def _decode(
        self, model: Model, files: Sequence[Buffer]
    ) -> tuple[Pixels, dict[int, BadInput]]:
        pictures = np.zeros((len(files), *model.card.size), np.uint8)
        failures: dict[int, BadInput] = {}

        def take_turn(at: int) -> int:
            """Convert files for a moment, and then let other callers' files go first."""
            until = time.monotonic() + _DECODING_TURN
            while at < len(files) and time.monotonic() < until:
                try:
                    pictures[at] = model.card.pixels_of(bytes(files[at]))
                except BadInput as error:
                    failures[at] = type(error)(str(error))  # a traceback would keep the image alive
                at += 1
            return at

        done = 0
        while done < len(files):
            done = await asyncio.get_running_loop().run_in_executor(self._decoders, take_turn, done)
        return pictures, failures


def _validated(model: Model, pixels: Buffer, shape: Sequence[int]) -> Pixels:
    count, height, width = shape
    _check_count(model, count, MAX_IMAGES_PER_REQUEST)
    if (height, width) != model.card.size:
        raise BadInput(
            f"{model.name} takes images of {dimensions(model.card.size)} pixels, "
            f"not {height}×{width}"
        )
    if len(pixels) != (expected := count * height * width):
        hint = "; send one uint8 for each pixel" * (len(pixels) in (4 * expected, 8 * expected))
        raise BadInput(
            f"a count of {count} images of {height}×{width} needs {expected} bytes, "
            f"but {len(pixels)} came{hint}"
        )
    return np.ndarray((count, height, width), np.uint8, pixels)


def _check_count(model: Model, count: int, limit: int) -> None:
    if count < 1:
        raise BadInput(f"the batch is empty: its count is {count}, and must be at least 1")
    limit = min(limit, MAX_FILE_BYTES // (8 * len(model.card.labels)))  # the answer must fit too
    if count > limit:
        raise TooLarge(f"the batch has {count} images and the limit is {limit}; split it")
