"""Checks that a model reads its own images as well from ordinary files as from raw pixels."""

import io
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sartor_core.arrays import Pixels, evenly_spaced
from sartor_core.card import Card
from sartor_core.datasets import Examples
from sartor_core.errors import BadModel, BlankImage
from sartor_core.form import ImageForm
from sartor_core.metrics import mcnemar
from sartor_core.runtime import Session
from sartor_core.terminal import say

_SAMPLE = 100
_ENLARGED_SIDE = 112
_MOST_LOST = 0.1  # of the images
_CHANCE = 0.05


def with_working_form(card: Card, graph: bytes, examples: Examples) -> Card:
    """The card, with the first form under which files keep the accuracy.

    `examples` have the size of the card's form.
    """
    if examples.from_photos and card.form.scaling:
        return card  # the model has seen nothing but files that were converted in this way
    session, sample = Session(graph), evenly_spaced(examples, _SAMPLE)
    # A blank file gets no label.
    sample = sample[np.ptp(sample.pixels.reshape(len(sample), -1), axis=1) > 0]
    if not len(sample):
        return card
    as_pixels = session.run(card.resized(sample.images)).argmax(axis=1) == sample.labels
    shown = card.form.as_shown(sample.pixels)
    # Photos were converted once already, and an enlarged result is nothing like them.
    may_change = not examples.from_photos
    scales = [1, max(2, _ENLARGED_SIDE // max(card.form.size))] if may_change else [1]

    for form in _forms(card.form, may_change):
        candidate = replace(card, form=form)
        as_files = min(
            (_labels(candidate, session, shown, scale) == sample.labels for scale in scales),
            key=sum,
        )
        if not _is_worse(as_files, as_pixels):
            if form != card.form:
                say("Cropping loses accuracy on this data, so files will keep their whole frame.")
            return candidate
    raise BadModel(
        f"the model gets {as_pixels.mean():.0%} of {len(sample)} images right as pixels, but only "
        f"{as_files.mean():.0%} as PNG files. Nothing was written."
    )


def _forms(form: ImageForm, may_change: bool) -> Iterator[ImageForm]:
    yield form
    if may_change and form.framing == "subject":
        yield replace(form, framing="in-place")
        yield replace(form, framing="full")


def _labels(card: Card, session: Session, images: Pixels, scale: int) -> NDArray[np.integer]:
    converted, is_blank = np.zeros((len(images), *card.shape), np.uint8), []
    for at, image in enumerate(images):
        enlarged = image.repeat(scale, axis=0).repeat(scale, axis=1)
        Image.fromarray(enlarged).save(file := io.BytesIO(), "PNG", compress_level=0)
        try:
            converted[at] = card.pixels_of(file.getvalue())
        except BlankImage:
            is_blank.append(at)
    labels: NDArray[np.integer] = session.run(converted).argmax(axis=1)
    labels[is_blank] = -1
    return labels


def _is_worse(as_files: NDArray[np.bool_], as_pixels: NDArray[np.bool_]) -> bool:
    gained, lost = int(np.sum(as_files & ~as_pixels)), int(np.sum(as_pixels & ~as_files))
    share = (lost - gained) / len(as_files)
    return share > _MOST_LOST and (share > 3 * _MOST_LOST or mcnemar(gained, lost) < _CHANCE)
