"""Turns a file's bytes into a model that is checked, warm and ready to serve."""

import base64
import time
from dataclasses import dataclass

import numpy as np

from sartor_core import model_file
from sartor_core.arrays import Floats, Pixels
from sartor_core.card import Card
from sartor_core.errors import BadModel
from sartor_core.runtime import INPUT, OUTPUT, Session
from sartor_server.models.discovery import Slot

_PROBE_TOLERANCE = 0.01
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
    withdrawn_at: float | None = None  # on the monotonic clock

    def run(self, images: Pixels) -> Floats:
        return self.session.run(images, chunk=32 if self.seconds_per_image > _HEAVY else 4096)


def load(slot: Slot, content: bytes) -> Model:
    card, digest = model_file.unseal(content)
    session = Session(content)
    _check_contract(card, session)
    try:
        cost = _seconds_per_image(session, _replay_probes(card, session))
    except BadModel:
        raise
    except Exception as error:  # onnxruntime's exception types share no other base
        raise BadModel(f"it fails on its card's inputs: {error}") from error
    return Model(*slot, digest, card, session, cost)


def _check_contract(card: Card, session: Session) -> None:
    expected = [
        (INPUT, "tensor(uint8)", [card.height, card.width]),
        (OUTPUT, "tensor(float)", [len(card.labels)]),
    ]
    if session.signature() != expected:
        raise BadModel(f"its tensors are {session.signature()}, but its card calls for {expected}")
    if not card.probes:
        raise BadModel("its card has no inputs to replay")


def _replay_probes(card: Card, session: Session) -> Pixels:
    """Run the card's inputs together and alone, and return them."""
    pixels = b"".join(base64.b64decode(probe.pixels) for probe in card.probes)
    images = np.frombuffer(pixels, np.uint8).reshape(-1, *card.size)
    expected = np.array([probe.probabilities for probe in card.probes])
    for actual in (session.run(images), session.run(images, chunk=1)):
        if actual.shape != expected.shape or not abs(actual - expected).max() <= _PROBE_TOLERANCE:
            raise BadModel("on this machine it does not give the answers that its card records")
    return images


def _seconds_per_image(session: Session, probes: Pixels) -> float:
    images, timings = np.resize(probes, (64, *probes.shape[1:])), []
    for _ in range(3):
        started = time.perf_counter()
        session.run(images)
        timings.append(time.perf_counter() - started)
    return min(timings) / len(images)
