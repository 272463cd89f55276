"""Works out the form of a data set's images."""

from dataclasses import replace

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.form import Ground, ImageForm
from sartor_core.imaging import placement
from sartor_core.imaging.placement import GROUND_TOLERANCE, borders

_SAMPLE = 10_000
_DIM = 127  # images that never get brighter than this have a scale of their own, such as 0–16


def describe(images: Pixels, transposed: bool = False) -> ImageForm:
    brightest = int(images.max())
    white = brightest if 0 < brightest <= _DIM else 255
    _, height, width = images.shape
    form = ImageForm(height, width, framing="full", white=white, transposed=transposed)
    sample = form.as_shown(images[:: max(1, len(images) // _SAMPLE)])
    on_dark: dict[Ground, Pixels] = {"dark": sample, "light": 255 - sample}
    for test in (_is_bordered, _is_cropped_tightly):
        for ground, candidates in on_dark.items():
            if test(candidates) and candidates.max() > GROUND_TOLERANCE:
                return _with_subjects(replace(form, ground=ground), candidates)
    return form


def _is_bordered(on_dark: Pixels) -> bool:
    return bool(np.mean(borders(on_dark) <= GROUND_TOLERANCE) >= 0.6)


def _is_cropped_tightly(on_dark: Pixels) -> bool:
    """Bold letters cover much of the border, but they cover still more of what it encloses."""
    ground = on_dark <= GROUND_TOLERANCE
    outside = borders(ground.view(np.uint8)).mean()
    return bool(
        min(ground.shape[1:]) > 2 and outside >= max(0.2, 1.2 * ground[:, 1:-1, 1:-1].mean())
    )


def _with_subjects(form: ImageForm, on_dark: Pixels) -> ImageForm:
    spans, _ = placement.spans_and_shifts(on_dark)
    border_misleads = np.mean(placement.light_ground(on_dark) > 0) > 0.005
    return replace(
        form,
        framing="subject",
        fill=round(float(np.median(spans)), 2),
        placement=placement.placement_of(on_dark),
        polarity=placement.fit_polarity(on_dark) if border_misleads else None,
    )
