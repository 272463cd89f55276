"""A model file that runs in this process, and gives the answers that a server would."""

import os
import time
from collections.abc import Generator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sartor_client import inputs
from sartor_client.classifier import Classifier, Options, Source, check_names
from sartor_client.inputs import Batch, Files, Image, Images
from sartor_client.results import Listing, ModelInfo, ModelRef, Prediction, Predictions, Standing
from sartor_core import files
from sartor_core.arrays import Pixels
from sartor_core.card import Card
from sartor_core.cpus import in_parallel, usable_cpus
from sartor_core.errors import BadInput, BadModel, ModelChanged
from sartor_core.form import described, mismatch
from sartor_core.limits import MAX_IMAGES_PER_REQUEST, MAX_MODEL_BYTES
from sartor_core.scores import Scores
from sartor_core.text import printable, quoted

if TYPE_CHECKING:
    from sartor_core.runtime import Session

_WORTH_THREADS = 8 * 1024  # bytes a file; for smaller ones, most of the work holds the GIL


class Model(Classifier):
    """Has the methods of a `Client`. It can be pickled, and loads once in each process."""

    def __init__(self, content: bytes, name: str = "model") -> None:
        self._local = Local(content, name)
        super().__init__(self._local)

    @property
    def card(self) -> Card:
        return self._local.card

    @property
    def labels(self) -> list[str]:
        return list(self.card.labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the ONNX file, which `sartor serve` and `load` take."""
        files.write(Path(path).expanduser(), self._local.content)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._local.content, self._local.ref.name)

    def __repr__(self) -> str:
        card, accuracy = self.card, self.card.metrics.get("test_accuracy")
        tested = "" if accuracy is None else f", {accuracy:.2%} on its test images"
        facts = f"{card.model}, {described(card.shape)}, {len(card.labels):,} classes{tested}"
        return f"<Model {self._local.ref.name!r}: {facts}>"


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


class Local:
    resent = 0

    def __init__(self, content: bytes, name: str) -> None:
        from sartor_core.checks import check_model

        self.content = content
        self.card, digest, session, _ = check_model(content, _cpus(), one_caller=True)
        self.ref = ModelRef(name, 1, digest)
        self._sessions = {os.getpid(): session}

    def classify(self, image: Image, options: Options) -> Prediction:
        is_pixels = inputs.shape_of(image) is not None
        return self.classify_batch(
            inputs.as_image(image)[np.newaxis] if is_pixels else [image], options
        )[0]

    def classify_batch(self, images: Images, options: Options) -> Predictions:
        return Predictions.join([*self.stream([images], MAX_IMAGES_PER_REQUEST, options)])

    def stream(
        self, source: Source, size: int, options: Options
    ) -> Generator[Predictions, None, None]:
        self._check(options)
        for batch in inputs.streamed(source, size):
            yield self._answer(batch, options.get("pictures", False))

    def models(self, loaded_only: bool) -> Listing:
        standings = {self.ref: Standing("live", 100)}
        return Listing([ModelInfo(self.ref, self.card)], self.ref.name, [], [], standings)

    def is_healthy(self) -> bool:
        return True

    def close(self) -> None:
        pass

    def _check(self, options: Options) -> None:
        if not options:
            return
        check_names(options)
        self.models(True).find(options.get("model", ""), options.get("version", 0))
        if (digest := options.get("digest")) and digest != self.ref.digest:
            raise ModelChanged(f"{self.ref.name} does not have the digest {quoted(digest)}")

    def _answer(self, batch: Batch, with_pictures: bool) -> Predictions:
        started = time.perf_counter()
        pixels, errors = self._converted(batch) if isinstance(batch, Files) else (batch, {})
        if pixels.shape[1:] != self.card.shape:
            raise mismatch(self.ref.name, self.card.shape, pixels.shape, pixels.size)
        if errors:
            scores = Scores.zeros(len(pixels), self.card)
            if usable := [at for at in range(len(pixels)) if at not in errors]:
                scores.put(usable, self._session().scores(pixels[usable]))
            scores.best()[0][list(errors)] = -1
        else:
            scores = self._session().scores(pixels)
        return Predictions(
            self.ref,
            list(self.card.labels),
            *scores.best(),
            scores.probabilities,
            np.zeros(len(pixels), bool) if scores.unfamiliar is None else scores.unfamiliar,
            pixels.copy() if with_pictures else None,
            errors,
            time.perf_counter() - started,
        )

    def _converted(self, batch: Files) -> tuple[Pixels, dict[int, BadInput]]:
        contents, errors = batch.contents, dict(batch.unreadable)
        pixels = np.zeros((len(contents), *self.card.shape), np.uint8)
        ready = self.card.ready_made(contents)

        def convert(at: int) -> None:
            try:
                pixels[at] = ready[at] if at in ready else self.card.pixels_of(contents[at])
            except BadInput as error:
                errors.setdefault(at, type(error)(str(error)))  # a traceback would keep the image

        is_worth_it = _cpus() > 1 and sum(map(len, contents)) > _WORTH_THREADS * len(contents)
        list((in_parallel if is_worth_it else map)(convert, range(len(contents))))
        return pixels, dict(sorted(errors.items()))

    def _session(self) -> "Session":
        """A forked child needs its own, since the parent's threads are not there."""
        if (process := os.getpid()) not in self._sessions:
            from sartor_core.checks import check_model

            self._sessions[process] = check_model(self.content).session
        return self._sessions[process]


def _cpus() -> int:
    """Dask and Ray tell each worker its share through this variable."""
    with suppress(KeyError, ValueError):
        return max(1, min(int(os.environ["OMP_NUM_THREADS"]), usable_cpus()))
    return usable_cpus()
