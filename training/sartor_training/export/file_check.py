"""Checks that a model reads its own images as well from ordinary files as from raw pixels."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sartor_core.arrays import evenly_spaced
from sartor_core.datasets import Examples
from sartor_core.errors import BadModel
from sartor_core.imaging.formats import as_file
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.inference.runner import Runner
from sartor_core.inference.session import Session
from sartor_core.model.card import Card
from sartor_core.progress import remark
from sartor_core.statistics.metrics import Difference

_SAMPLE = 100
_ENLARGED_SIDE = 112
_MOST_LOST = 0.1  # of the images


def with_working_preprocessing(card: Card, graph: bytes, examples: Examples) -> Card:
    """The card, with the first preprocessing under which files keep the accuracy.

    `examples` have the size of the card's preprocessing.
    """
    if examples.from_photos and card.preprocessing.scaling:
        return card  # the model has seen nothing but files that were converted in this way
    session, sample = Session(graph), evenly_spaced(examples, _SAMPLE)
    # A blank file gets no label.
    sample = sample[np.ptp(sample.pixels.reshape(len(sample), -1), axis=1) > 0]
    if not len(sample):
        return card
    as_pixels = Runner(session, card).run(card.resized(sample.images)).label_ids == sample.labels
    shown = card.preprocessing.as_shown(sample.pixels)
    # Photos were converted once already, and an enlarged result is nothing like them.
    may_change = not examples.from_photos
    scales = [1, max(2, _ENLARGED_SIDE // max(card.preprocessing.size))] if may_change else [1]
    saved = [
        [as_file(image.repeat(scale, 0).repeat(scale, 1)) for image in shown] for scale in scales
    ]

    for preprocessing in _candidates(card.preprocessing, may_change):
        runner = Runner(session, replace(card, preprocessing=preprocessing))
        as_files = min(
            (runner.run_files(files).label_ids == sample.labels for files in saved), key=sum
        )
        difference = Difference.between(as_pixels, as_files)
        if -difference.change <= (_MOST_LOST if difference.verdict == "worse" else 3 * _MOST_LOST):
            if preprocessing != card.preprocessing:
                remark(
                    "Cropping loses accuracy on this data, so files will keep their whole frame."
                )
            return runner.card
    raise BadModel(
        f"the model gets {as_pixels.mean():.0%} of {len(sample)} images right as pixels, but only "
        f"{as_files.mean():.0%} as PNG files. Nothing was written."
    )


def _candidates(preprocessing: Preprocessing, may_change: bool) -> Iterator[Preprocessing]:
    yield preprocessing
    if may_change and preprocessing.framing == "subject":
        yield replace(preprocessing, framing="in-place")
        yield replace(preprocessing, framing="full")
