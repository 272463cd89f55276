"""A model file that is checked, warm and ready to serve."""

import math

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.inference.checks import load_checked
from sartor_core.protocol.wire import Buffer
from sartor_server.models.discovery import Slot


class ServedModel:
    """Whoever holds a model can use it, also after it has been withdrawn."""

    origin: tuple[tuple[int, ...], int] = ((), 0)  # its file's stamp, and the CPUs that it may use
    used_at = -math.inf  # by a request that pinned it, on the monotonic clock
    withdrawn_at = math.inf
    # How long its recent runs took, against `seconds_per_image`, which is for its costliest image.
    # It is more on a busy machine, and less where a model of two stages gets easy photos.
    pace = 1.0

    def __init__(self, slot: Slot, content: bytes, cpus: int = 1) -> None:
        self.slot, (self.name, self.version) = slot, slot
        self.runner = runner = load_checked(content, cpus)
        self.card, self.digest = runner.card, runner.digest
        self.seconds_per_image = runner.session.seconds_per_image

    def images_in(self, pixels: Buffer, count: int) -> Pixels:
        return np.ndarray((count, *self.card.shape), np.uint8, pixels)
