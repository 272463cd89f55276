"""Checks that a model reads its own images as well from ordinary files as from raw pixels."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from sartor_core.arrays import Flags, evenly_spaced
from sartor_core.datasets import Examples
from sartor_core.errors import BadModel
from sartor_core.imaging.formats import as_file
from sartor_core.imaging.placement import fit_polarity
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

    def right(preprocessing: Preprocessing, sets: list[list[bytes]]) -> Flags:
        runner = Runner(session, replace(card, preprocessing=preprocessing))
        answers = (runner.run_files(files).label_ids for files in sets)
        return np.asarray(min((labels == sample.labels for labels in answers), key=sum))

    for preprocessing in _candidates(card.preprocessing, may_change):
        if _keeps_up(as_files := right(preprocessing, saved), as_pixels):
            if preprocessing != card.preprocessing:
                remark(
                    "Cropping loses accuracy on this data, so files will keep their whole frame."
                )
            if may_change and preprocessing.framing != "full":
                on_negatives = partial(right, sets=[[as_file(255 - image) for image in shown]])
                preprocessing = _with_polarity(preprocessing, examples, on_negatives, as_pixels)
            return replace(card, preprocessing=preprocessing)
    raise BadModel(
        f"the model gets {as_pixels.mean():.0%} of {len(sample)} images right as pixels, but only "
        f"{as_files.mean():.0%} as PNG files. Nothing was written."
    )


def _keeps_up(as_files: Flags, as_pixels: Flags) -> bool:
    difference = Difference.between(as_pixels, as_files)
    return -difference.change <= (_MOST_LOST if difference.verdict == "worse" else 3 * _MOST_LOST)


def _with_polarity(
    preprocessing: Preprocessing,
    examples: Examples,
    right: Callable[[Preprocessing], Flags],
    as_pixels: Flags,
) -> Preprocessing:
    """People save dark on light as well as light on dark. Where the border does not tell which
    it is, that is learned from the data."""
    if _keeps_up(negatives := right(preprocessing), as_pixels):
        return preprocessing
    shown = preprocessing.as_shown(evenly_spaced(examples, 10_000).pixels)
    on_dark = shown if preprocessing.ground == "dark" else 255 - shown
    learned = replace(preprocessing, polarity=fit_polarity(on_dark))
    if _keeps_up(right(learned), as_pixels):
        return learned
    remark(
        f"These images are hard to tell from their negatives, of which only {negatives.mean():.0%} "
        f"get the right label. Save files on a {preprocessing.ground} ground, as the data set does."
    )
    return preprocessing


def _candidates(preprocessing: Preprocessing, may_change: bool) -> Iterator[Preprocessing]:
    yield preprocessing
    if may_change and preprocessing.framing == "subject":
        yield replace(preprocessing, framing="in-place")
        yield replace(preprocessing, framing="full")
