"""Checks a graph against the model that it stands for, and makes the model file."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import onnx

from sartor_core.arrays import Floats, Images, Pixels
from sartor_core.datasets import Examples
from sartor_core.datasets.groups import independent_count
from sartor_core.errors import BadModel
from sartor_core.inference.answers import DISTANCES, Answers
from sartor_core.inference.checks import load_checked
from sartor_core.inference.session import Session
from sartor_core.model import model_file
from sartor_core.model.card import Card, Probe
from sartor_core.statistics import promises
from sartor_core.statistics.drift import answer_statistics
from sartor_core.statistics.metrics import Outcomes
from sartor_core.statistics.record import record_of

_MOST_PROBE_BYTES = 1024  # so that cards stay small


@dataclass(frozen=True)
class Candidate:
    """One way to write a model as a graph, and how closely it has to follow the model."""

    graph: onnx.ModelProto
    agreement: float = 0.999  # the least share of images with the same label
    tolerance: float = 0.005  # the largest error in any probability


def first_faithful(candidates: Iterable[Candidate], images: Images, expected: Floats) -> bytes:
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


def tested(card: Card, test: Examples, answers: Answers) -> Card:
    """The card, with how these images were answered: by the graph, since that will be served."""
    outcomes = Outcomes.of(test.labels, answers.probabilities, answers.label_ids)
    likeliest = answers.probabilities.argmax(axis=1)
    metrics = {
        "test_images": len(outcomes),
        "independent_test_images": round(independent_count(test.group_ids), 1),
        "test_accuracy": outcomes.accuracy,
        "log_loss": round(outcomes.log_loss(), 5),
        "calibration_error": round(outcomes.calibration_error(), 5),
    }
    if card.rule:
        metrics["likeliest_accuracy"] = float(np.mean(likeliest == test.labels))
    # A built-in test set never changes, so the accuracy alone can be compared.
    is_fixed = card.data and card.data.built_in
    return replace(
        card,
        metrics=metrics | card.metrics,
        test_fingerprint=test.unordered_fingerprint(),
        test_record="" if is_fixed else record_of(test.keys(), test.labels, likeliest),
        answer_statistics=answer_statistics(
            answers.labels, len(card.labels), answers.extras.get(DISTANCES)
        ),
    )


def promised(card: Card, test: Examples, answers: Answers) -> promises.Figures:
    uncertain = answers.all_flags["uncertain"]
    return promises.measure(card.rule, card.labels, test.labels, answers.label_ids, uncertain)


def sealed(graph: bytes, card: Card, images: Images) -> bytes:
    """The model file, with probes drawn from `images` in its card."""
    patterns = _patterns(card, images)
    answers = Session(graph).run(np.stack([np.resize(pattern, card.shape) for pattern in patterns]))
    # Doubtful answers move most under a faulty CPU, and white is where integer sums overflow.
    chosen = [*answers[:-1].max(axis=1).argsort()[:4], -1]
    probes = [
        Probe(
            base64.b64encode(patterns[at].data).decode(),
            answers[at].astype(float).round(6).tolist(),
        )
        for at in chosen
    ]
    content = model_file.seal(
        graph, replace(card, probes=probes, format_version=card.oldest_format)
    )
    try:
        load_checked(content)
    except BadModel as error:
        raise BadModel(
            f"no server would accept this model: {error}. Nothing was written."
        ) from error
    return content


def _patterns(card: Card, images: Images) -> Pixels:
    """Inputs for probes, the last of them white. Any caller can read them in the card."""
    random = np.random.default_rng(0)
    if card.image_bytes > _MOST_PROBE_BYTES:
        patterns = random.integers(0, 256, (4, _MOST_PROBE_BYTES // 4 - 1), np.uint8)
    else:  # each pixel is from a different image
        donors = random.integers(len(images), size=(64, *card.shape))
        patterns = np.take_along_axis(np.asarray(images), donors, axis=0)
    return np.concatenate([patterns, np.full_like(patterns[:1], 255)])
