"""What a model file must pass before it is written, published or served."""

import base64
from typing import NamedTuple

import numpy as np

from sartor_core import model_file
from sartor_core.arrays import Pixels
from sartor_core.card import Card
from sartor_core.errors import BadModel
from sartor_core.limits import MAX_MODEL_BYTES, MIB
from sartor_core.runtime import INPUT, OUTPUT, Session

_PROBE_TOLERANCE = 0.01


class Checked(NamedTuple):
    card: Card
    digest: str
    session: Session
    probes: Pixels


def check_model(content: bytes) -> Checked:
    if len(content) > MAX_MODEL_BYTES:
        raise BadModel(f"it is larger than the limit of {MAX_MODEL_BYTES // MIB} MiB")
    card, digest = model_file.unseal(content)
    session = Session(content)
    _check_contract(card, session)
    try:
        return Checked(card, digest, session, _replay_probes(card, session))
    except BadModel:
        raise
    except Exception as error:  # onnxruntime's exception types share no other base
        raise BadModel(f"it fails on its card's inputs: {error}") from error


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
