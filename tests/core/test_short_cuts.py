"""The quick readers give what the general ones do, or step aside."""

import io
import re
import zlib

import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sartor_core.datasets.short_numbers import read_rows
from sartor_core.imaging.plain_png import read_plain
from tests.harness import png
from tests.shapes import saved

CELLS = st.integers(0, 999).map(str) | st.text("0129-. e/:é,", max_size=5)


@settings(max_examples=400)
@given(st.lists(st.lists(CELLS, min_size=2, max_size=3).map(",".join), min_size=1, max_size=3))
def test_short_numbers(rows):
    values = read_rows(rows, ",", 2)
    if all(re.fullmatch("[0-9]{1,3},[0-9]{1,3}", row) for row in rows):
        assert values.tolist() == [[int(cell) for cell in row.split(",")] for row in rows]
    else:
        assert values is None


def test_short_numbers_in_many_rows():
    values = np.random.default_rng(0).integers(0, 1000, (150, 7))
    assert (read_rows([";".join(map(str, row)) for row in values], ";", 7) == values).all()


def with_rows(file, rows):
    data = b"IDAT" + zlib.compress(rows)
    chunk = (len(data) - 4).to_bytes(4) + data + zlib.crc32(data).to_bytes(4)
    return file[:33] + chunk + file[-12:]


def test_plain_png_files_with_every_filter():
    rows = np.random.default_rng(0).integers(0, 256, (50, 5, 8), np.uint8)
    rows[:, :, 0] %= 5
    blank = png(np.zeros((5, 7), np.uint8))
    files = [with_rows(blank, each.tobytes()) for each in rows]
    files += [png(rows[0, :, 1:]), cv2.imencode(".png", rows[1, :, 1:])[1].tobytes()]
    found = read_plain(files, 5, 7)
    assert len(found) == len(files)
    for at, file in enumerate(files):
        assert (found[at] == np.asarray(Image.open(io.BytesIO(file)))).all()


def test_other_png_files_are_left_to_the_decoder(fashion):
    image, good = Image.fromarray(fashion.images[0]), png(fashion.images[0])
    (turned := Image.Exif())[274] = 6
    others = [
        saved(image, "PNG", exif=turned),
        saved(image, "PNG", transparency=0),
        saved(image.convert("P"), "PNG"),
        png(fashion.images[0].reshape(14, 56)),
        with_rows(good, bytes(28 * 29 - 1)),
        with_rows(good, bytes(10**6)),
        with_rows(good, b"\5" * 28 * 29),
        good[:60] + bytes([good[60] ^ 1]) + good[61:],
        *(good[:size] for size in range(len(good))),
    ]
    assert list(read_plain([*others, good], 28, 28)) == [len(others)]
