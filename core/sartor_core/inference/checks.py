"""What a model file must pass before it is written, published or served."""

import base64

import numpy as np

from sartor_core.errors import BadModel
from sartor_core.inference.answers import DISTANCES, PROBABILITIES
from sartor_core.inference.runner import Runner
from sartor_core.inference.session import INPUT, Session
from sartor_core.limits import MAX_MODEL_BYTES, MIB
from sartor_core.model import model_file
from sartor_core.model.card import Card


def load_checked(content: bytes, cpus: int = 1, one_caller: bool = False) -> Runner:
    if len(content) > MAX_MODEL_BYTES:
        raise BadModel(f"it is larger than the limit of {MAX_MODEL_BYTES // MIB} MiB")
    card, digest = model_file.unseal(content)
    session = Session(content, cpus, one_caller)
    _check_contract(card, session)
    try:
        is_faithful = _repeats_probes(card, session)
    except Exception as error:  # onnxruntime's exception types share no other base
        raise BadModel(f"it fails on its card's inputs: {error}") from error
    if not is_faithful:
        raise BadModel("on this machine it does not give the answers that its card records")
    return Runner(session, card, digest, cpus)


def _check_contract(card: Card, session: Session) -> None:
    expected = [
        (INPUT, "tensor(uint8)", list(card.shape)),
        (PROBABILITIES, "tensor(float)", [len(card.labels)]),
    ]
    if card.marks_unfamiliar:
        expected.append((DISTANCES, "tensor(float)", []))
    if session.signature() != expected:
        raise BadModel(f"its tensors are {session.signature()}, but its card calls for {expected}")
    if not card.probes:
        raise BadModel("its card has no inputs to replay")


def _repeats_probes(card: Card, session: Session) -> bool:
    """The card's inputs are run alone and, if this model's images ever share a run, together."""
    patterns = (np.frombuffer(base64.b64decode(probe.pixels), np.uint8) for probe in card.probes)
    images = np.stack([np.resize(pattern, card.shape) for pattern in patterns])
    expected = np.array([probe.probabilities for probe in card.probes])
    alone = np.concatenate([session.run(image[np.newaxis]) for image in images])
    return all(
        actual.shape == expected.shape and abs(actual - expected).max() <= card.probe_tolerance
        for actual in ([alone, session.run(images)] if session.chunk > 1 else [alone])
    )
