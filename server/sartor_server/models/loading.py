"""Turns a file's bytes into a model that is checked, warm and ready to serve."""

import math
import time
from dataclasses import dataclass

from sartor_core.arrays import Images
from sartor_core.card import Card
from sartor_core.checks import check_model
from sartor_core.runtime import Session
from sartor_core.scores import Scores
from sartor_server.models.discovery import Slot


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
        scores = self.session.scores(images)
        scores.seconds = time.perf_counter() - started
        return scores


def load(slot: Slot, content: bytes, cpus: int = 1) -> Model:
    card, digest, session, seconds_per_image = check_model(content, cpus)
    return Model(*slot, digest, card, session, seconds_per_image)
