"""Works out, from a foreign model's input, which images it takes and how files become those."""

import math
from dataclasses import replace

from sartor_core.errors import BadInput, BadModel
from sartor_core.imaging.preprocessing import (
    LARGEST_SMALL_SIDE,
    Framing,
    Scaling,
    Shape,
    described,
    shape_of,
)
from sartor_training.importing.choices import Choices


def find(axes: list[int], choices: Choices) -> tuple[Shape, list[int]]:
    """The images' shape, and the input's `axes` after the batch, with free ones (0) filled in."""
    shown = ["N", *(length or "?" for length in axes)]
    in_colour = len(axes) == 3 and 3 in (axes[0], axes[2]) and 1 not in (axes[0], axes[2])
    if in_colour:
        sides = [1, 2] if axes[0] == 3 else [0, 1]
    else:
        sides = [at for at, length in enumerate(axes) if length != 1]
    if len(axes) > 3 or len(sides) not in (1, 2):
        raise BadModel(
            f"its input has the shape {shown}; expected NCHW or NHWC with one or three "
            "channels, or grey images as NHW or flat"
        )
    lengths = [axes[at] for at in sides]
    stated = (lengths[0], lengths[1]) if len(sides) == 2 else (math.isqrt(lengths[0]),) * 2
    side = choices.crop or (0 if all(stated) else choices.resize)
    height, width = choices.size or ((side, side) if side else stated)
    wanted = [height, width] if len(sides) == 2 else [height * width]
    fits = all(length in (0, want) for length, want in zip(lengths, wanted, strict=True))
    if not fits or min(height, width) < 1 or choices.crop not in (None, height):
        flag = "--crop" if choices.crop else "--size"
        raise BadInput(f"its input has the shape {shown}; give a {flag} that fits it")
    if not in_colour and max(len(choices.mean), len(choices.std)) > 1:
        raise BadInput("it takes grey images, so --mean and --std take one number each")
    if not in_colour and choices.bgr:
        raise BadInput("it takes grey images, so --bgr does not apply")
    filled = dict(zip(sides, wanted, strict=True))
    input_shape = [filled.get(at, length) for at, length in enumerate(axes)]
    return shape_of(height, width, 3 if in_colour else 1), input_shape


def scaling_for(shape: Shape, choices: Choices) -> Scaling | None:
    """None for a model of small grey images that leaves the conversion to Sartor."""
    if choices.scaling:
        return choices.scaling
    side = choices.resize or choices.crop
    is_cut_out = choices.fill or choices.transposed or choices.framing == "subject"
    is_small = max(shape[:2]) <= LARGEST_SMALL_SIDE
    if len(shape) == 2 and (is_small or is_cut_out) and not (side or choices.interpolation):
        return None
    if choices.fill or choices.transposed:
        raise BadInput("--fill and --transposed are for grey models without --resize or --crop")
    if side and side < max(shape[:2]):
        raise BadInput(f"--resize {side} is smaller than the model's {described(shape)} images")
    if choices.framing == "subject" or (side and not choices.framing):
        resize = [side or max(shape[:2])]
    else:
        resize = [side, side] if side else list(shape[:2])
    return Scaling.faithful(resize, choices.interpolation or "bilinear")


def alternatives(shape: Shape, choices: Choices) -> list[Choices]:
    """The ways to feed a colour model that are still open, with the default first."""
    if len(shape) == 2 or choices.scaling:
        return [choices]
    is_framed = choices.framing or choices.resize or choices.crop
    framings: list[Framing | None] = [choices.framing] if is_framed else ["full", "subject"]
    orders = [False, True] if choices.bgr is None else [choices.bgr]
    return [replace(choices, bgr=bgr, framing=framing) for bgr in orders for framing in framings]
