"""Photos are scaled as torchvision does it, from files of any kind."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from sartor_core.errors import BlankImage, TooMuchMemory
from sartor_core.imaging.convert import to_pixels
from sartor_core.imaging.preprocessing import Preprocessing, Scaling
from tests.shapes import picture, saved

FORM = Preprocessing.whole((96, 96, 3), Scaling([110], "bicubic", oversampling=4))
TORCHVISION = transforms.Compose([transforms.Resize(110, 3), transforms.CenterCrop(96)])


def difference(file, image):
    return abs(to_pixels(file, FORM) - np.asarray(TORCHVISION(image), int))


@given(st.integers(20, 800), st.integers(20, 800))
def test_any_size_matches_torchvision(width, height):
    image = picture(width, size=(width, height))
    differences = difference(saved(image, "BMP"), image)
    # Pillow clips between its two passes, whose order depends on the sizes.
    assert np.quantile(differences, 0.995) <= 2
    assert differences.max() <= 16


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "angle"), [(1, 0), (6, 90), (3, 180)])
def test_a_large_turned_photo_is_decoded_smaller_to_the_same_result(kind, orientation, angle):
    image, exif = picture(0, "triangle", size=(2003, 1501)), Image.Exif()
    exif[0x0112] = orientation
    assert difference(saved(image.rotate(angle, expand=True), kind, exif=exif), image).mean() < 1.5


def test_every_mode_keeps_its_colours():
    image = picture(0)
    for mode, kind in [("CMYK", "TIFF"), ("RGBA", "PNG"), ("P", "GIF"), ("L", "PNG")]:
        file = saved(image.convert(mode), kind)
        assert difference(file, Image.open(io.BytesIO(file)).convert("RGB")).max() <= 2
    cutout = Image.new("RGBA", (96, 96), (200, 0, 0, 0))
    cutout.paste((200, 0, 0, 255), (30, 30, 60, 60))
    pixels = to_pixels(saved(cutout, "PNG"), FORM)
    assert (pixels[48, 48].tolist(), pixels[0, 0].tolist()) == ([200, 0, 0], [255] * 3)


def test_a_plain_colour_is_a_picture_and_a_plain_grey_is_not():
    assert to_pixels(saved(Image.new("RGB", (9, 9), "red"), "PNG"), FORM)[0, 0].tolist() == [
        255,
        0,
        0,
    ]
    with pytest.raises(BlankImage):
        to_pixels(saved(Image.new("RGB", (9, 9), "grey"), "PNG"), FORM)


def test_a_narrow_strip_is_cheap_and_a_wide_one_is_counted():
    assert to_pixels(saved(picture(0, size=(60_000, 2)), "PNG"), FORM, 4e6).shape == FORM.shape
    with pytest.raises(TooMuchMemory):
        to_pixels(saved(picture(0, size=(6000, 400))), FORM, 30e6)
