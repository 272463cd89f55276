import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sartor_core.arrays import Pixels
from sartor_core.errors import BadInput, BlankImage, TooLarge
from sartor_core.imaging.convert import to_pixels
from sartor_core.imaging.decode import read_picture, read_small
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.imaging.resize import resize
from sartor_core.limits import MAX_FILE_BYTES

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")
# pytest discards the filter that silences Pillow; a test below checks it in a process of its own.
pytestmark = pytest.mark.filterwarnings("ignore:::PIL.Image", "ignore:::PIL.TiffImagePlugin")

FORM = Preprocessing(28, 28)
RAMP = np.add.outer(np.arange(24) * 6, np.arange(32) * 3).astype(np.uint8)
FORMATS = ["PNG", "JPEG", "HEIF", "WEBP", "BMP", "GIF", "TIFF"]


def saved(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, kind, **options)
    return file.getvalue()


def distance(data: bytes, expected: Pixels) -> float:
    grey = read_small(data, 64).grey
    assert grey is not None
    return float(abs(grey.astype(int) - expected).mean())


def png_claiming(width: int, height: int) -> bytes:
    data = saved(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def run_python(code: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_is_read(kind: str) -> None:
    assert distance(saved(Image.fromarray(RAMP).convert("RGB"), kind, quality=95), RAMP) < 2


@pytest.mark.parametrize("kind", ["EPS", "PPM", "ICO", "TGA"])
def test_other_formats_are_refused(kind: str) -> None:
    with pytest.raises(BadInput, match="not a PNG, JPEG"):
        read_small(saved(Image.fromarray(RAMP), kind), 64)


@pytest.mark.parametrize(
    ("image", "kind"),
    [
        (Image.fromarray(RAMP.astype(np.uint16) * 257), "PNG"),
        (Image.fromarray(RAMP.astype(np.uint16) * 257), "TIFF"),
        (Image.fromarray((RAMP.astype(np.uint16) * 257).astype(">u2")), "TIFF"),
        (Image.fromarray(RAMP / np.float32(255)), "TIFF"),
        (Image.fromarray(RAMP).convert("P").remap_palette(list(range(255, -1, -1))), "PNG"),
        (Image.fromarray(RAMP).convert("CMYK"), "TIFF"),
        (Image.fromarray(RAMP).convert("RGBA"), "PNG"),
    ],
)
def test_depths_and_colour_spaces_give_the_same_grey(image: Image.Image, kind: str) -> None:
    assert distance(saved(image, kind), RAMP) == 0


@pytest.mark.parametrize(("ink", "expected"), [("black", 255 - RAMP), ("white", RAMP)])
def test_an_image_may_live_in_its_alpha_channel(ink: str, expected: Pixels) -> None:
    image = Image.new("RGB", (32, 24), ink)
    image.putalpha(Image.fromarray(RAMP))
    assert distance(saved(image), expected) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_orientation_is_applied_once(kind: str) -> None:
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.fromarray(np.rot90(RAMP)).convert("RGB")
    assert distance(saved(sideways, kind, exif=exif.tobytes(), quality=95), RAMP) < 2


@needs_data
def test_the_eight_orientations_give_one_upright_picture() -> None:
    files = sorted((DATA / "exif-orientation").glob("*.jpg"))
    pictures = [
        to_pixels(file.read_bytes(), Preprocessing(28, 28, framing="full")) for file in files
    ]
    assert len(pictures) == 8
    assert max(abs(picture.astype(int) - pictures[0]).mean() for picture in pictures) < 1.5


@needs_data
def test_pngsuite_converts_or_is_blank() -> None:
    files, blank = sorted((DATA / "pngsuite").rglob("*.png")), []
    for file in files:
        try:
            assert to_pixels(file.read_bytes(), FORM).max() == 255
        except BlankImage:
            blank.append(file.name)
    assert len(files) > 150
    assert len(blank) < 20, blank


def test_a_large_image_is_left_undecoded() -> None:
    assert read_small(png_claiming(65, 10), 64) is None


@pytest.mark.parametrize("size", [(15_000, 15_000), (60_000, 60_000), (1, 100_000_000)])
def test_too_many_pixels_are_refused_from_the_header(size: tuple[int, int]) -> None:
    with pytest.raises(TooLarge, match="scale it down"):
        to_pixels(png_claiming(*size), FORM)


def test_too_many_bytes_are_refused() -> None:
    with pytest.raises(TooLarge, match="64 MiB"):
        to_pixels(bytes(MAX_FILE_BYTES + 1), FORM)


def test_a_truncated_file_names_the_cause() -> None:
    with pytest.raises(BadInput, match="truncated"):
        to_pixels(saved(Image.fromarray(RAMP), "BMP")[:-100], FORM)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_large_photo_is_reduced_as_it_is_read(kind: str) -> None:
    picture = read_picture(saved(Image.fromarray(RAMP).resize((3200, 2400)), kind), 400)
    assert picture.image.size == (400, 300)
    assert abs(resize(picture.grey[None], RAMP.shape)[0].astype(int) - RAMP).mean() < 1


_SOUND_FILES = [
    *(saved(Image.fromarray(RAMP).convert("RGB"), kind) for kind in FORMATS),
    saved(Image.fromarray(np.dstack([RAMP, RAMP[::-1]]))),
    saved(Image.fromarray(RAMP), "TIFF", compression="tiff_lzw"),
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(_SOUND_FILES),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=4),
    st.none() | st.integers(0, 400),
)
def test_damage_gives_pixels_or_bad_input(
    sound: bytes, changes: list[tuple[int, int]], length: int | None
) -> None:
    data = bytearray(sound)
    for at, value in changes:
        data[at % len(data)] = value
    try:
        assert to_pixels(bytes(data[:length]), FORM).shape == (28, 28)
    except BadInput as error:
        assert len(str(error)) > 10


def test_damaged_files_leave_standard_error_alone(tmp_path: Path) -> None:
    generator = np.random.default_rng(0)
    for number in range(200):
        data = np.frombuffer(_SOUND_FILES[-1 if number % 2 else number % 7], np.uint8).copy()
        data[generator.integers(8, len(data), 3)] = 255
        (tmp_path / str(number)).write_bytes(data.tobytes())
    code = """
import contextlib, pathlib, sys
from sartor_core.errors import BadInput
from sartor_core.imaging.decode import read_small
for file in pathlib.Path(sys.argv[1]).iterdir():
    with contextlib.suppress(BadInput):
        read_small(file.read_bytes(), 64)
"""
    assert run_python(code, tmp_path).stderr == ""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_hundred_megapixel_jpeg_takes_little_memory(tmp_path: Path) -> None:
    image = Image.new("L", (12_000, 9_000), 255)
    image.paste(0, (3000, 2000, 9000, 5000))
    image.save(tmp_path / "large.jpg")
    code = """
import pathlib, sys
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.imaging.convert import to_pixels
print(to_pixels(pathlib.Path(sys.argv[1]).read_bytes(), Preprocessing(28, 28)).any(axis=1).sum())
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
    result = run_python(code, tmp_path / "large.jpg")
    rows, peak_kilobytes = map(int, result.stdout.split())
    assert (rows, result.stderr) == (14, "")
    assert peak_kilobytes < 130_000


def test_a_file_in_the_form_does_not_load_opencv(tmp_path: Path) -> None:
    Image.fromarray(np.pad(RAMP[:20, :20], 4)).save(tmp_path / "small.png")
    code = """
import pathlib, sys
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.imaging.convert import to_pixels
to_pixels(pathlib.Path(sys.argv[1]).read_bytes(), Preprocessing(28, 28))
print("cv2" in sys.modules, "pillow_heif" in sys.modules)
"""
    assert run_python(code, tmp_path / "small.png").stdout == "False False\n"


def test_shrinking_averages_and_enlarging_interpolates() -> None:
    checks = (np.indices((3, 8, 8)).sum(axis=0) % 2 * 200).astype(np.uint8)
    assert (resize(checks, (4, 2)) == 100).all()
    assert resize(np.array([[[0, 200]]], np.uint8), (1, 4)).tolist() == [[[0, 50, 150, 200]]]
