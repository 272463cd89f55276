"""Summary statistics of images, by which a change in a model's input shows."""

from sartor_core.arrays import Pixels


def input_statistics(images: Pixels) -> dict[str, list[float]]:
    """The mean and the spread, between images, of a few traits of each image."""
    sample = images[:: max(1, len(images) // 5000)]
    traits = {
        "brightness": sample.mean(axis=(1, 2)),
        "peak": sample.max(axis=(1, 2)),
        "top_and_bottom": sample[:, [0, -1]].mean(axis=(1, 2)),
        "sides": sample[:, :, [0, -1]].mean(axis=(1, 2)),
    }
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
    )
    return max(shifts, default=0.0)
