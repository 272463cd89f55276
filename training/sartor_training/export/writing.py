"""Checks a graph against the model that it stands for, and writes the model file."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from sartor_core import model_file
from sartor_core.arrays import Floats, Pixels
from sartor_core.card import Card, Probe
from sartor_core.checks import check_model
from sartor_core.datasets import Examples
from sartor_core.errors import BadModel
from sartor_core.files import replacing
from sartor_core.metrics import Outcomes
from sartor_core.runtime import Session


@dataclass(frozen=True)
class Candidate:
    """One way to write a model as a graph, and how closely it has to follow the model."""

    graph: onnx.ModelProto
    agreement: float = 0.999  # the least share of images with the same label
    tolerance: float = 0.005  # the largest error in any probability


def first_faithful(candidates: Iterable[Candidate], images: Pixels, expected: Floats) -> bytes:
    for candidate in candidates:
        onnx.checker.check_model(candidate.graph, full_check=True)
        graph: bytes = candidate.graph.SerializeToString()
        actual = Session(graph).run(images)
        chosen = expected[np.arange(len(images)), actual.argmax(axis=1)]
        agreement = np.mean(chosen >= expected.max(axis=1) - 1e-4)  # either side of a tie agrees
        error = abs(actual - expected).max()
        if agreement >= candidate.agreement and error <= candidate.tolerance:
            return graph
    raise BadModel(
        f"the exported graph agrees with the model on {agreement:.2%} of images, with "
        f"probabilities off by up to {error:.3f}. Nothing was written."
    )


def measure(test: Examples, probabilities: Floats) -> dict[str, float]:
    """The card's metrics. The answers must come from the graph, since that will be served."""
    outcomes = Outcomes.of(test.labels, probabilities)
    return {
        "test_images": len(outcomes),
        "test_accuracy": outcomes.accuracy,
        "log_loss": round(outcomes.log_loss(), 5),
        "calibration_error": round(outcomes.calibration_error(), 5),
    }


def write(path: Path, graph: bytes, card: Card, images: Pixels) -> None:
    """Add probes drawn from `images` to the card, seal the file and move it into place."""
    session = Session(graph)
    # Any caller can read the card, so a probe takes each pixel from a different image.
    donors = np.random.default_rng(0).integers(len(images), size=(64, *card.size))
    mosaics = np.take_along_axis(images, donors, axis=0)
    # Doubtful answers move most under a faulty CPU, and white is where integer sums overflow.
    doubtful = mosaics[session.run(mosaics).max(axis=1).argsort()[:4]]
    inputs = np.concatenate([doubtful, np.full_like(doubtful[:1], 255)])
    probes = [
        Probe(base64.b64encode(pixels.data).decode(), answer.astype(float).round(6).tolist())
        for pixels, answer in zip(inputs, session.run(inputs), strict=True)
    ]
    content = model_file.seal(graph, replace(card, probes=probes))
    try:
        check_model(content)
    except BadModel as error:
        raise BadModel(
            f"no server would accept this model: {error}. Nothing was written."
        ) from error
    with replacing(path) as draft:
        draft.write_bytes(content)
