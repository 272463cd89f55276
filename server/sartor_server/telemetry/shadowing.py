"""Runs shadow models on copies of answered requests, and counts where they disagree.

Requests that come while the backlog is full are not copied.
"""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sartor_core.arrays import Integers, Pixels
from sartor_core.errors import TooMuchMemory
from sartor_core.inference.answers import Answers
from sartor_core.limits import MIB
from sartor_core.protocol.wire import Buffer
from sartor_server import metrics
from sartor_server.models.served_model import ServedModel
from sartor_server.telemetry.backlog import Backlog

_TURN = 0.01  # seconds
_LARGEST_FILE, _DECODE_MEMORY = 16 * MIB, 64 * MIB


class _Copy(NamedTuple):
    shadow: ServedModel
    content: Pixels | bytes  # images, or one file, which the shadow converts in its own way
    label_ids: Integers  # the live model's


class Shadows(Backlog[_Copy]):
    def __init__(self) -> None:
        super().__init__(_compare_some, items=64, size=8 * MIB, rest=30)

    def offer_pixels(self, shadow: ServedModel, pixels: Buffer, answers: Answers) -> None:
        most = min(_TURN / shadow.seconds_per_image, MIB / shadow.card.image_bytes)
        step = -(-len(answers) // max(1, int(most)))
        sample = shadow.images_in(pixels, len(answers))[::step].copy()
        self.add(_Copy(shadow, sample, answers.label_ids[::step].copy()), sample.nbytes)

    def offer_files(self, shadow: ServedModel, files: Sequence[Buffer], answers: Answers) -> None:
        for at, file in enumerate(files):
            if at not in answers.failures and self.has_room and len(file) <= _LARGEST_FILE:
                self.add(_Copy(shadow, bytes(file), answers.label_ids[[at]]), len(file))


def _compare_some(copies: Iterator[_Copy]) -> None:
    until = time.thread_time() + _TURN
    for shadow, images, expected in copies:
        try:
            if isinstance(images, bytes):
                images = shadow.card.pixels_of(images, _DECODE_MEMORY)[np.newaxis]
            agreed = int((shadow.runner.run(images).label_ids == expected).sum())
            metrics.SHADOW.add(agreed, "agreed", of=shadow.slot)
            metrics.SHADOW.add(len(expected) - agreed, "disagreed", of=shadow.slot)
        except TooMuchMemory:
            pass
        except Exception:  # whatever a shadow does, nobody else may notice
            metrics.SHADOW.add(len(expected), "failed", of=shadow.slot)
        if time.thread_time() > until:
            return
