"""What a model's input looks like: its size, its channels, and how files become such pixels."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.errors import BadInput
from sartor_core.limits import MAX_FILE_PIXELS
from sartor_core.text import dimensions

Shape = tuple[int, ...]  # of one image: (H, W) in grey, and (H, W, 3) in RGB
LARGEST_SMALL_SIDE = 64  # larger images count as photos

Interpolation = Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
Rounding = Literal["even", "down"]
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
class Scaling:
    """How a whole picture is brought to size: it is resized, and then its middle is cropped."""

    resize: list[int] | None = None  # the shorter side, or height and width; else the model's size
    interpolation: Interpolation = "bicubic"
    # Where the margin is odd, torchvision rounds half of it to even, and transformers down.
    rounding: Rounding = "even"
    # A large file is decoded smaller, down to this many times the size that is needed.
    oversampling: int = 1

    @classmethod
    def faithful(
        cls, resize: list[int], interpolation: Interpolation, rounding: Rounding = "even"
    ) -> Self:
        """For a model that learned from files decoded whole. At this margin its labels stay the
        same; picking single pixels allows none."""
        least = MAX_FILE_PIXELS**0.5 if interpolation == "nearest" else 512
        return cls(resize, interpolation, rounding, max(4, math.ceil(least / max(resize))))


@dataclass(frozen=True)
class Preprocessing:
    height: int
    width: int
    ground: Ground = "dark"
    framing: Framing = "subject"
    # The share of the frame that a subject's longer side spans: 1 for clothes, 0.7 for digits.
    fill: float = 1.0
    white: int = 255  # the pixel value that stands for white
    black: int = 0
    transposed: bool = False  # rows and columns are swapped, as in EMNIST
    # A file of this size is framed anew if its subject lies outside these bounds.
    placement: Placement | None = None
    # Weights that tell an image from its negative, where subjects cover much of the border.
    polarity: list[float] | None = None
    channels: int = 1
    scaling: Scaling | None = None  # if set, it alone converts files; colour always has one
    # The values for black and white in grey files of over 8 bits, if the data set had such files.
    deep_range: list[float] | None = None

    @classmethod
    def whole(cls, shape: Shape, scaling: Scaling) -> Self:
        """For images that are only scaled."""
        return cls(shape[0], shape[1], framing="full", channels=channels_in(shape), scaling=scaling)

    @property
    def shape(self) -> Shape:
        return shape_of(self.height, self.width, self.channels)

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    def as_shown(self, images: Pixels) -> Pixels:
        """The data set's images as a person would save them: upright, and from 0 to 255."""
        images = self.stretched(images)
        return images.swapaxes(-1, -2) if self.transposed else images

    @property
    def has_own_levels(self) -> bool:
        return (self.black, self.white) != (0, 255)

    def stretched(self, images: Pixels) -> Pixels:
        """From the data set's own levels to 0–255."""
        if not self.has_own_levels:
            return images
        levels = (images - np.float32(self.black)) * np.float32(255 / (self.white - self.black))
        return np.asarray(np.rint(levels.clip(0, 255)), np.uint8)


def shape_of(height: int, width: int, channels: int) -> Shape:
    return (height, width, channels) if channels > 1 else (height, width)


def channels_in(shape: Shape) -> int:
    return shape[2] if len(shape) > 2 else 1


def is_large(shape: Shape) -> bool:
    """Whether such images take too much memory to be held by the thousand."""
    return math.prod(shape) > 3 * LARGEST_SMALL_SIDE**2


def described(shape: Shape) -> str:
    return f"{shape[0]}×{shape[1]}{' colour' if channels_in(shape) > 1 else ''}"


def mismatch(model: str, own: Shape, batch: tuple[int, ...], size: int) -> BadInput:
    """Why `size` bytes that are said to have the shape `batch` do not suit the model."""
    count, shape = batch[0], batch[1:]
    if shape != own:
        given = dimensions(shape[:2] if shape[2:] == own[2:] else shape)
        return BadInput(
            f"{model} takes images of {described(own)} pixels, not {given}; an image that is sent "
            "as a file is converted"
        )
    expected, hint = count * math.prod(own), ""
    if size in (4 * expected, 8 * expected):
        hint = "; send one uint8 for each pixel"
    elif size in (3 * expected, expected / 3):
        hint = f"; {model} takes {'RGB' if channels_in(own) > 1 else 'grey'} images"
    return BadInput(
        f"a count of {count} images of {described(own)} needs {expected} bytes, "
        f"but {size} came{hint}"
    )
