"""Where the subject lies in small images, and whether it is light or dark. Needs NumPy alone."""

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Flags, Pixels
from sartor_core.imaging.preprocessing import Placement
from sartor_core.imaging.resize import resize

GROUND_TOLERANCE = 16  # levels
_MARGIN = 1.6  # pixels beyond what the data set shows, for its images that were not looked at
_POLARITY_SIZE = (10, 10)
_RIDGE = 0.01

Shares = NDArray[np.float64]


def borders(images: Pixels) -> Pixels:
    """[N, H, W] to each image's outermost pixels."""
    return np.hstack([images[:, 0], images[:, -1], images[:, 1:-1, 0], images[:, 1:-1, -1]])


def light_ground(images: Pixels) -> Shares:
    """Each border's share of white less its share of black: 1 on white, and −1 on black."""
    border = borders(images)
    light, dark = border >= 255 - GROUND_TOLERANCE, border <= GROUND_TOLERANCE
    return np.asarray(light.mean(axis=1) - dark.mean(axis=1))


def spans_and_shifts(on_dark: Pixels) -> tuple[Shares, Shares]:
    """For each image that has a subject: its longer side, and its distance from the centre."""
    subject = on_dark > GROUND_TOLERANCE
    subject = subject[subject.any(axis=(1, 2))]
    down, across = (_along(subject.sum(axis, np.uint16)) for axis in (2, 1))
    span, box_shift, mass_shift = np.maximum(down, across)
    # Fashion-MNIST centres the subject's box, and MNIST its mass.
    return span, np.minimum(box_shift, mass_shift)


def _along(counts: NDArray[np.uint16]) -> Shares:
    """From the subject's pixels in each row: its length, and the shifts of its box and mass."""
    length, occupied = counts.shape[1], counts > 0
    before, after = occupied.argmax(axis=1), occupied[:, ::-1].argmax(axis=1)
    mass_shift = counts @ (np.arange(length) - (length - 1) / 2) / counts.sum(axis=1)
    pixels = [length - before - after, abs(before - after) / 2, abs(mass_shift)]
    return np.asarray(np.divide(pixels, length))


def placement_of(on_dark: Pixels) -> Placement:
    spans, shifts = spans_and_shifts(on_dark)
    margin = _MARGIN / min(on_dark.shape[1:])
    bounds = spans.min() - margin, spans.max() + margin, shifts.max() + margin
    return Placement(*(round(float(bound), 3) for bound in bounds))


def are_within(placement: Placement, on_dark: Pixels) -> Flags:
    """An image without a subject counts as within."""
    spans, shifts = spans_and_shifts(on_dark)
    sized = (placement.least_span <= spans) & (spans <= placement.most_span)
    within = np.asarray(on_dark.max(axis=(1, 2)) <= GROUND_TOLERANCE)
    within[~within] = sized & (shifts <= placement.most_shift)
    return within


def fit_polarity(on_dark: Pixels) -> list[float]:
    """Least squares: weights that score these images 1, and so their negatives −1."""
    X = _thumbnails(on_dark)
    weights = np.linalg.solve(X.T @ X / len(X) + _RIDGE * np.eye(X.shape[1]), X.mean(axis=0))
    return [round(float(weight), 4) for weight in weights]


def are_negatives(polarity: list[float], images: Pixels) -> Flags:
    return np.asarray(_thumbnails(images) @ polarity < 0)


def _thumbnails(images: Pixels) -> Shares:
    return np.asarray(resize(images, _POLARITY_SIZE).reshape(len(images), -1) / 127.5 - 1)
