"""Works out the form of a data set's images."""

from dataclasses import replace

import numpy as np

from sartor_core.arrays import Pixels, evenly_spaced
from sartor_core.imaging import placement
from sartor_core.imaging.placement import GROUND_TOLERANCE, borders
from sartor_core.imaging.preprocessing import Ground, Preprocessing, Scaling

_SAMPLE = 10_000
_BARE_BORDER = 0.6  # the least share of it that is ground; subjects may touch the rest
_TWO_TONE = 0.6  # the least share of a figure's pixels that are nearly black or nearly white
_MOST_MISTAKEN = 0.1
_LEAST_TINT = 3  # levels; JPEG leaves less than this
_DIM = 127  # images that never get brighter than this have a scale of their own, such as 0–16


def describe(images: Pixels, transposed: bool = False) -> Preprocessing:
    if images.ndim == 4:
        return Preprocessing.whole(images.shape[1:], Scaling())
    brightest = int(images.max())
    white = brightest if 0 < brightest <= _DIM else 255
    _, height, width = images.shape
    preprocessing = Preprocessing(height, width, framing="full", white=white, transposed=transposed)
    sample = evenly_spaced(images, _SAMPLE)
    return (
        _with_ground(preprocessing, sample)
        or _on_grey_paper(preprocessing, sample)
        or preprocessing
    )


def _with_ground(preprocessing: Preprocessing, sample: Pixels) -> Preprocessing | None:
    shown = preprocessing.as_shown(sample)
    on_dark: dict[Ground, Pixels] = {"dark": shown, "light": 255 - shown}
    for test in (_is_bordered, _is_cropped_tightly, _differs_from_its_negatives):
        for ground, candidates in on_dark.items():
            if test(candidates) and candidates.max() > GROUND_TOLERANCE:
                return _with_subjects(replace(preprocessing, ground=ground), candidates)
    return None


def _on_grey_paper(preprocessing: Preprocessing, sample: Pixels) -> Preprocessing | None:
    """If all the ink is on one side of a plain ground's shade, that shade is white or black."""
    paper = int(np.median(borders(sample)))
    darkest, lightest = map(int, np.quantile(sample, [0.001, 0.999]))
    if np.mean(abs(borders(sample) - np.int16(paper)) <= GROUND_TOLERANCE) < _BARE_BORDER:
        return None
    if lightest - paper <= GROUND_TOLERANCE < (paper - darkest) / 2:
        return _with_ground(replace(preprocessing, black=darkest, white=paper), sample)
    if paper - darkest <= GROUND_TOLERANCE < (lightest - paper) / 2:
        return _with_ground(replace(preprocessing, black=paper, white=lightest), sample)
    return None


def has_colours(images: Pixels) -> bool:
    """Whether RGB images hold more than shades between two colours, as ink on paper does."""
    colours = evenly_spaced(images, 500).reshape(-1, 3)
    colours = evenly_spaced(colours, 500_000).astype(np.float32)
    colours -= colours.mean(axis=0)
    _, second, first = np.linalg.eigvalsh(colours.T @ colours / len(colours))
    return bool(second > max(_LEAST_TINT**2, first / 400))


def _is_bordered(on_dark: Pixels) -> bool:
    return bool(np.mean(borders(on_dark) <= GROUND_TOLERANCE) >= _BARE_BORDER)


def _is_cropped_tightly(on_dark: Pixels) -> bool:
    """Bold letters cover much of the border, but they cover still more of what it encloses."""
    ground = on_dark <= GROUND_TOLERANCE
    outside = borders(ground.view(np.uint8)).mean()
    return bool(
        min(ground.shape[1:]) > 2 and outside >= max(0.2, 1.2 * ground[:, 1:-1, 1:-1].mean())
    )


def _differs_from_its_negatives(on_dark: Pixels) -> bool:
    """Whether these are figures on black that fill the frame, and still show which way round they
    are: weights that are learned from half of them must tell the others from their negatives."""
    ground, ink = on_dark <= GROUND_TOLERANCE, on_dark >= 255 - GROUND_TOLERANCE
    is_two_tone = np.mean(ground | ink) > _TWO_TONE and borders(ground.view(np.uint8)).mean() > 0.5
    if not is_two_tone or len(on_dark) < 20:
        return False
    mistaken = placement.are_negatives(placement.fit_polarity(on_dark[::2]), on_dark[1::2])
    return bool(mistaken.mean() <= _MOST_MISTAKEN)


def _with_subjects(preprocessing: Preprocessing, on_dark: Pixels) -> Preprocessing:
    spans, _ = placement.spans_and_shifts(on_dark)
    border_misleads = np.mean(placement.light_ground(on_dark) > 0) > 0.005
    return replace(
        preprocessing,
        framing="subject",
        fill=round(float(np.median(spans)), 2),
        placement=placement.placement_of(on_dark),
        polarity=placement.fit_polarity(on_dark) if border_misleads else None,
    )
