"""Turns pixels or image files into answers: for the server, a local model, gates and training."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from sartor_core.arrays import Floats, Images, Pixels
from sartor_core.cpus import in_parallel
from sartor_core.errors import BadInput, without_traceback
from sartor_core.inference.answers import DISTANCES, Answers
from sartor_core.inference.session import Session
from sartor_core.model.card import Card
from sartor_core.protocol.wire import Buffer

_LARGE_FILE = 8 * 1024  # bytes; for smaller ones most of the work holds the GIL


class Converted(NamedTuple):
    pixels: Pixels  # of the files that did not fail
    failures: dict[int, BadInput]  # by position

    def answered(self, answers: Answers, with_pictures: bool) -> Answers:
        """The answers for all the files, from those for `pixels`."""
        answers = answers.with_pictures(self.pixels) if with_pictures else answers
        return answers.around(self.failures) if self.failures else answers


class Runner:
    """It may be used from several threads at once."""

    def __init__(self, session: Session, card: Card, digest: str = "", cpus: int = 1) -> None:
        self.session, self.card, self.digest, self._cpus = session, card, digest, cpus

    def run(self, images: Images) -> Answers:
        started = time.perf_counter()
        outputs = self.session.outputs(images) if len(images) else self._no_outputs()
        answers = answers_from(outputs, time.perf_counter() - started)
        return answers.decided_by(self.card.rule) if self.card.rule else answers

    def run_files(self, files: Sequence[Buffer], with_pictures: bool = False) -> Answers:
        outcomes: Iterable[Pixels | BadInput] = self.convert(files)
        if self._cpus > 1 and sum(map(len, files)) > _LARGE_FILE * len(files):
            outcomes = chain(*in_parallel(lambda file: list(self.convert([file])), files))
        converted = self.collect(list(outcomes))
        return converted.answered(self.run(converted.pixels), with_pictures)

    def convert(
        self, files: Iterable[Buffer], max_memory: float = math.inf
    ) -> Iterator[Pixels | BadInput]:
        """Each file as the model should see it, or why it cannot. A server does this in turns."""
        from sartor_core.imaging.ready_made import with_ready_made  # loads Pillow

        for file, pixels in with_ready_made(files, self.card.preprocessing, self.card.shape):
            try:
                yield self.card.pixels_of(bytes(file), max_memory) if pixels is None else pixels
            except BadInput as error:
                yield without_traceback(error)

    def collect(self, outcomes: Sequence[Pixels | BadInput]) -> Converted:
        usable = [pixels for pixels in outcomes if not isinstance(pixels, BadInput)]
        failures = {at: error for at, error in enumerate(outcomes) if isinstance(error, BadInput)}
        return Converted(np.array(usable, np.uint8).reshape(-1, *self.card.shape), failures)

    def _no_outputs(self) -> list[Floats]:
        """Not every graph can run on no images."""
        return [np.empty((0, *shape), np.float32) for *_, shape in self.session.signature()[1:]]


def answers_from(outputs: Sequence[Floats], seconds: float = 0.0) -> Answers:
    """Reads a graph's outputs."""
    extras = {DISTANCES: outputs[1], "unfamiliar": outputs[1] > 1} if len(outputs) > 1 else {}
    return Answers(outputs[0], extras, {}, seconds)
