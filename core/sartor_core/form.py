"""What a data set's images look like, so that files can be converted to match."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sartor_core.arrays import Pixels

Ground = Literal["dark", "light"]
# "subject": one subject on a plain ground, cropped and centred.
# "in-place": a subject on a plain ground, whose size and place in the frame matter.
# "full": the whole frame is the picture.
Framing = Literal["subject", "in-place", "full"]


@dataclass(frozen=True)
class Placement:
    """How the data set's subjects vary, in shares of the frame."""

    least_span: float
    most_span: float
    most_shift: float  # from the centre


@dataclass(frozen=True)
class ImageForm:
    height: int
    width: int
    ground: Ground = "dark"
    framing: Framing = "subject"
    # The share of the frame that a subject's longer side spans: 1 for clothes, 0.7 for digits.
    fill: float = 1.0
    white: int = 255  # the pixel value that stands for white
    transposed: bool = False  # rows and columns are swapped, as in EMNIST
    # A file of the form's size is framed anew if its subject lies outside these bounds.
    placement: Placement | None = None
    # Weights that tell an image from its negative, where subjects cover much of the border.
    polarity: list[float] | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    def as_shown(self, images: Pixels) -> Pixels:
        """The data set's images as a person would save them: upright, and from 0 to 255."""
        if self.white != 255:
            images = np.rint(np.minimum(images * np.float32(255 / self.white), 255))
        return (images.swapaxes(-1, -2) if self.transposed else images).astype(np.uint8, copy=False)
