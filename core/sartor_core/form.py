"""What a data set's images look like, so that files can be converted to match."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sartor_core.arrays import Pixels

Ground = Literal["dark", "light"]
Framing = Literal["subject", "full"]


@dataclass(frozen=True)
class ImageForm:
    height: int
    width: int
    ground: Ground = "dark"
    # "subject": one cropped subject on a plain ground. "full": the whole frame is the picture.
    framing: Framing = "subject"
    # The share of the frame that a subject's longer side spans: 1 for clothes, 0.7 for digits.
    fill: float = 1.0

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


def describe(images: Pixels) -> ImageForm:
    """Infer the form from the images' borders, which show the ground if there is one."""
    sample = images[:: max(1, len(images) // 2000)]
    _, height, width = sample.shape
    border = np.hstack([sample[:, 0], sample[:, -1], sample[:, :, 0], sample[:, :, -1]])
    grounds: dict[Ground, int] = {"dark": 0, "light": 255}
    for ground, level in grounds.items():
        if np.mean(abs(border.astype(int) - level) <= 16) >= 0.6:
            subject = abs(sample.astype(int) - level) > 16
            spans = np.maximum(_span(subject.any(axis=2)), _span(subject.any(axis=1)))
            return ImageForm(height, width, ground, "subject", round(float(np.median(spans)), 2))
    return ImageForm(height, width, framing="full")


def _span(occupied: np.ndarray) -> np.ndarray:
    """For each row, the share of it between its first and last true value."""
    margins = occupied.argmax(axis=1) + occupied[:, ::-1].argmax(axis=1)
    return np.asarray(1 - margins / occupied.shape[1])
