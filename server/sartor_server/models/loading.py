"""Turns a file's bytes into a model that is checked, warm and ready to serve."""

import math
import time
from dataclasses import dataclass

import numpy as np

from sartor_core.arrays import Images, Pixels
from sartor_core.card import Card
from sartor_core.checks import check_model
from sartor_core.errors import BadModel
from sartor_core.form import is_photo
from sartor_core.runtime import Session
from sartor_core.scores import Scores
from sartor_server.models.discovery import Slot

_HEAVY = 5e-6  # seconds per image, above which activations crowd the cache


@dataclass(eq=False)
class Model:
    """Whoever holds a model can use it, also after it has been withdrawn."""

    name: str
    version: int
    digest: str
    card: Card
    session: Session
    seconds_per_image: float
    origin: tuple[tuple[int, ...], int] = ((), 0)  # its file's stamp, and the CPUs that it may use
    # On the monotonic clock:
    used_at: float = -math.inf  # by a request that pinned it
    withdrawn_at: float | None = None

    @property
    def slot(self) -> Slot:
        return Slot(self.name, self.version)

    def run(self, images: Images) -> Scores:
        started = time.perf_counter()
        scores = self.session.scores(images, chunk=32 if self.seconds_per_image > _HEAVY else 4096)
        scores.seconds = time.perf_counter() - started
        return scores


def load(slot: Slot, content: bytes, cpus: int = 1) -> Model:
    card, digest, session, probes = check_model(content, cpus)
    return Model(*slot, digest, card, session, _seconds_per_image(session, probes))


def _seconds_per_image(session: Session, probes: Pixels) -> float:
    shape = probes.shape[1:]
    images, timings = np.resize(probes, (1 if is_photo(shape) else 64, *shape)), []
    for _ in range(3):
        started = time.perf_counter()
        try:
            session.run(images)
        except Exception as error:  # onnxruntime's exception types share no other base
            raise BadModel(f"it fails on a batch of its card's inputs: {error}") from error
        timings.append(time.perf_counter() - started)
    return min(timings) / len(images)
