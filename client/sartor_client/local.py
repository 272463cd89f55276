"""A model file that runs in this process, and gives the answers that a server would."""

import os
import time
from collections.abc import Generator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeGuard, Unpack

import numpy as np

from sartor_client import inputs
from sartor_client.classifier import Classifier
from sartor_client.inputs import BATCH_SIZE, Batch, Files, Image, Images, Options, Source
from sartor_client.results import (
    Listing,
    ModelInfo,
    ModelRef,
    Prediction,
    Predictions,
    RolloutStatus,
)
from sartor_core import files
from sartor_core.arrays import Pixels
from sartor_core.cpus import usable_cpus
from sartor_core.errors import BadInput, BadModel, ModelChanged
from sartor_core.imaging.preprocessing import described, mismatch
from sartor_core.limits import MAX_IMAGES_PER_REQUEST, MAX_MODEL_BYTES
from sartor_core.text import printable, quoted


class Model(Classifier):
    """Has the methods of a `Client`. It can be pickled, and loads once in each process."""

    def __init__(self, content: bytes, name: str = "model") -> None:
        from sartor_core.inference.checks import load_checked  # loads onnxruntime

        runner = load_checked(content, _cpus(), one_caller=True)
        self.card, self.is_costly = runner.card, runner.session.is_costly
        self._content, self._ref = content, ModelRef(name, 1, runner.digest)
        # A forked child needs a runner of its own, since the parent's threads are not there.
        first = {os.getpid(): runner}
        self._runner_of = cache(lambda process: first.get(process) or load_checked(content))

    @property
    def labels(self) -> list[str]:
        return list(self.card.labels)

    def classify(self, image: Image, **options: Unpack[Options]) -> Prediction:
        if self._are_pixels(image, 0):
            return Prediction(self._answer(image[np.newaxis], options), 0)
        return self._answer(inputs.single(image), options)[0]

    def classify_batch(self, images: Images, **options: Unpack[Options]) -> Predictions:
        if self._are_pixels(images, 1):
            return self._answer(images, options)
        noted, paths = inputs.with_paths(images)
        batches = inputs.batches(noted, MAX_IMAGES_PER_REQUEST)
        answers = Predictions.join([self._answer(batch, options) for batch in batches])
        return answers.with_sources(images, paths)

    def stream(
        self, source: Source, *, batch_size: int = BATCH_SIZE, **options: Unpack[Options]
    ) -> Generator[Predictions, None, None]:
        return (self._answer(batch, options) for batch in inputs.streamed(source, batch_size))

    def models(self, *, loaded_only: bool = False) -> Listing:
        statuses = {self._ref: RolloutStatus("live", 100)}
        return Listing([ModelInfo(self._ref, self.card)], self._ref.name, [], [], statuses)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the ONNX file, which `sartor serve` and `load` take."""
        files.write(Path(path).expanduser(), self._content)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._content, self._ref.name)

    def __repr__(self) -> str:
        card, accuracy = self.card, self.card.metrics.get("test_accuracy")
        tested = "" if accuracy is None else f", {accuracy:.2%} on its test images"
        facts = f"{card.model}, {described(card.shape)}, {len(card.labels):,} classes{tested}"
        return f"<Model {self._ref.name!r}: {facts}>"

    def _are_pixels(self, given: object, first_axis: int) -> TypeGuard[Pixels]:
        """Sorting out all that a caller may pass takes longer than a small model does."""
        return (
            type(given) is np.ndarray
            and given.shape[first_axis:] == self.card.shape
            and given.dtype == np.uint8
            and given.size > 0
        )

    def _answer(self, batch: Batch, options: Options) -> Predictions:
        if options:
            self._check(options)
        runner, started = self._runner_of(os.getpid()), time.perf_counter()
        pictures = options.get("pictures", False)
        if isinstance(batch, Files):
            answers = runner.run_files(batch.contents, pictures).with_reasons(batch.unreadable)
        elif batch.shape[1:] == self.card.shape:
            answers = runner.run(batch)
            answers = answers.with_pictures(batch.copy()) if pictures else answers
        else:
            raise mismatch(self._ref.name, self.card.shape, batch.shape, batch.size)
        return Predictions(self._ref, self.labels, answers, time.perf_counter() - started)

    def _check(self, options: Options) -> None:
        inputs.check_names(options)
        self.models().find(options.get("model", ""), options.get("version", 0))
        if (digest := options.get("digest")) and digest != self._ref.digest:
            raise ModelChanged(f"{self._ref.name} does not have the digest {quoted(digest)}")


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model file, with the checks that a server makes."""
    try:
        content = files.read_at_most(Path(path).expanduser(), MAX_MODEL_BYTES)
        return Model(content, printable(Path(path).stem))
    except (BadInput, BadModel) as error:
        raise type(error)(f"cannot load {os.fspath(path)}: {error}") from error


@lru_cache(maxsize=4)
def _unpickled(content: bytes, name: str) -> Model:
    return Model(content, name)


def _cpus() -> int:
    """Dask and Ray tell each worker its share through this variable."""
    with suppress(KeyError, ValueError):
        return max(1, min(int(os.environ["OMP_NUM_THREADS"]), usable_cpus()))
    return usable_cpus()
