"""What a model file must pass before it is written, published or served."""

import base64
from typing import NamedTuple

import numpy as np

from sartor_core import model_file
from sartor_core.arrays import Pixels
from sartor_core.card import Card
from sartor_core.errors import BadModel
from sartor_core.form import is_photo
from sartor_core.limits import MAX_MODEL_BYTES, MIB
from sartor_core.runtime import DISTANCES, INPUT, OUTPUT, Session


class Checked(NamedTuple):
    card: Card
    digest: str
    session: Session
    seconds_per_image: float


def check_model(content: bytes, cpus: int = 1, one_caller: bool = False) -> Checked:
    if len(content) > MAX_MODEL_BYTES:
        raise BadModel(f"it is larger than the limit of {MAX_MODEL_BYTES // MIB} MiB")
    card, digest = model_file.unseal(content)
    # A photo is worth spreading over the CPUs. Many callers' small images are not.
    if is_photo(card.shape):
        session = Session(content, cpus)
    else:
        session = Session(content, cpus, spin=True) if one_caller else Session(content)
    _check_contract(card, session)
    try:
        return Checked(card, digest, session, session.warm_up(_replay_probes(card, session)))
    except BadModel:
        raise
    except Exception as error:  # onnxruntime's exception types share no other base
        raise BadModel(f"it fails on its card's inputs: {error}") from error


def _check_contract(card: Card, session: Session) -> None:
    expected = [
        (INPUT, "tensor(uint8)", list(card.shape)),
        (OUTPUT, "tensor(float)", [len(card.labels)]),
    ]
    if card.marks_unfamiliar:
        expected.append((DISTANCES, "tensor(float)", []))
    if session.signature() != expected:
        raise BadModel(f"its tensors are {session.signature()}, but its card calls for {expected}")
    if not card.probes:
        raise BadModel("its card has no inputs to replay")


def _replay_probes(card: Card, session: Session) -> Pixels:
    """Run the card's inputs together and alone, and return them."""
    patterns = (np.frombuffer(base64.b64decode(probe.pixels), np.uint8) for probe in card.probes)
    images = np.stack([np.resize(pattern, card.shape) for pattern in patterns])
    expected = np.array([probe.probabilities for probe in card.probes])
    for chunk in [1] if is_photo(card.shape) else [len(images), 1]:  # photos never run together
        actual = session.run(images, chunk)
        if (
            actual.shape != expected.shape
            or not abs(actual - expected).max() <= card.probe_tolerance
        ):
            raise BadModel("on this machine it does not give the answers that its card records")
    return images
