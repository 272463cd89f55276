"""Summary statistics of images, by which a change in a model's input shows."""

import numpy as np

from sartor_core.arrays import Images, Pixels
from sartor_core.form import is_photo


def input_statistics(images: Images) -> dict[str, list[float]]:
    """The mean and the spread, between images, of a few traits of each image."""
    wanted = 100 if is_photo(images.shape[1:]) else 5000
    sample = np.asarray(images[:: max(1, len(images) // wanted)])
    each_image = tuple(range(1, sample.ndim))
    traits = {
        "brightness": sample.mean(axis=each_image),
        "peak": sample.max(axis=each_image),
        "top_and_bottom": sample[:, [0, -1]].mean(axis=each_image),
        "sides": sample[:, :, [0, -1]].mean(axis=each_image),
    }
    if sample.ndim == 4:  # it changes its sign when callers send BGR
        traits["red_less_blue"] = sample[..., 0].mean(axis=(1, 2)) - sample[..., 2].mean(
            axis=(1, 2)
        )
    return {
        name: [round(float(values.mean()), 2), round(float(values.std()), 2)]
        for name, values in traits.items()
    }


def drift(expected: dict[str, list[float]], images: Pixels) -> float:
    """How far the trait that moved most has moved, in standard deviations of the training data."""
    least_spread = 16  # grey levels; a trait that never varied must not magnify a small change
    seen = input_statistics(images)
    shifts = (
        abs(seen[name][0] - mean) / max(spread, least_spread)
        for name, (mean, spread) in expected.items()
        if name in seen
    )
    return max(shifts, default=0.0)
