"""A digit is found whatever is printed round it, and wherever it stands."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from sartor_core.imaging.convert import to_pixels
from sartor_core.imaging.preprocessing import Preprocessing
from tests.harness import card_of, labels_of_files, outside_data, png, sartor

DIGITS = Preprocessing(28, 28, fill=0.71)
RULES = [(-99, y, 500, y) for y in range(-40, 400, 55)]
PRINTED = {
    "rules": RULES,
    "tilted rules": [(-99, y, 500, y + 40) for _, y, _, _ in RULES],
    "grid": RULES + [(x, 0, x, 300) for x in range(20, 400, 55)],
    "frame": [(110, 50, 290, 50, 290, 250, 110, 250, 110, 50)],
    "open frame": [(110, 50, 110, 250, 290, 250, 290, 50)],
    "frame at the edge": [(1, 1, 398, 1, 398, 298, 1, 298, 1, 1)],
    "underline": [(90, 225, 310, 225)],
    "cell": [(0, 50, 400, 50), (0, 250, 400, 250), (120, 50, 120, 250), (280, 50, 280, 250)],
}


def written(digit, lines=(), shade=0):
    draw = ImageDraw.Draw(page := Image.new("L", (400, 300), 235))
    for line in lines:
        draw.line(line, shade, 3)
    draw.text((200, 150), digit, 20, ImageFont.load_default(150), anchor="mm")
    return png(np.asarray(page))


@pytest.mark.parametrize("shade", [20, 170])
@pytest.mark.parametrize("kind", PRINTED)
def test_what_is_printed_on_a_form_is_no_part_of_the_digit(kind, shade):
    for digit in "0123456789":
        alone = to_pixels(written(digit), DIGITS).astype(int)
        assert abs(to_pixels(written(digit, PRINTED[kind], shade), DIGITS) - alone).mean() < 7


@pytest.mark.parametrize(
    "strokes",
    [
        [(0, 1, 199, 1, 60, 299)],
        [(0, 1, 199, 1), (100, 0, 100, 299)],
        [(60, 40, 40, 170, 130, 170), (150, 30, 150, 270)],
        [(40, 40, 160, 40, 160, 260, 40, 260, 40, 40), (40, 150, 160, 150)],
        [(40, 260, 40, 40, 160, 260, 160, 40)],
        [(40, 40, 40, 260, 160, 260, 160, 40)],
    ],
    ids=["tight 7", "tight T", "4 in two strokes", "square 8", "N", "square U"],
)
def test_a_subjects_own_straight_strokes_stay(strokes):
    from sartor_core.imaging.ruling import without_ruling

    draw = ImageDraw.Draw(page := Image.new("L", (200, 300), 255))
    for stroke in strokes:
        draw.line(stroke, 0, 3)
    assert without_ruling(np.array(page)) is None


def test_a_small_garment_is_framed_at_any_canvas_size_and_own_images_are_not(models, fashion):
    card = card_of(models / "softmax.onnx")
    for image in fashion.images[:30]:
        small = np.asarray(Image.fromarray(image).resize((14, 14), Image.Resampling.BOX))
        native, larger = (card.pixels_of(png(np.pad(small, (1, rest)))) for rest in (13, 14))
        assert np.array_equal(native, larger)
    assert np.mean([np.array_equal(card.pixels_of(png(it)), it) for it in fashion.images]) >= 0.999


def test_an_imported_digit_model_reads_digits_in_a_corner(tmp_path):
    zoo, out = outside_data("onnx-mnist-8") / "model.onnx", tmp_path / "digits.onnx"
    sartor("import", zoo, "--input-max", 255, "--out", out)
    files = []
    for digit in "0123457":
        draw = ImageDraw.Draw(page := Image.new("L", (28, 28), 255))
        draw.text((20, 19), digit, 0, ImageFont.load_default(18), anchor="mm")
        files.append(png(np.asarray(page)))
    assert "".join(labels_of_files(out, files)) == "0123457"


def test_avif_is_read():
    Image.open(io.BytesIO(written("3"))).save(avif := io.BytesIO(), "AVIF")
    expected = to_pixels(written("3"), DIGITS).astype(int)
    assert abs(to_pixels(avif.getvalue(), DIGITS) - expected).mean() < 3
