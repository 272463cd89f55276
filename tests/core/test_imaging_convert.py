import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from sartor_core import datasets
from sartor_core.arrays import Pixels
from sartor_core.errors import BadInput, BlankImage
from sartor_core.imaging.convert import stay_unchanged, to_pixels
from sartor_core.imaging.describe import describe
from sartor_core.imaging.preprocessing import Preprocessing
from tests.harness import png

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")

CLOTHES, DIGITS = Preprocessing(28, 28), Preprocessing(28, 28, fill=0.71)
_RIGHT_HALF = [(30, 0), (100, 50), (80, 80), (55, 60), (55, 200)]
T_SHIRT = [(200 + x, 80 + y) for x, y in _RIGHT_HALF + [(-x, y) for x, y in _RIGHT_HALF[::-1]]]


def saved(image: Image.Image | Pixels, kind: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    picture = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    picture.save(file, kind, **options)
    return file.getvalue()


def t_shirt_on(ground: Image.Image, colour: Any) -> Image.Image:
    draw = ImageDraw.Draw(ground)
    draw.polygon(T_SHIRT, colour)
    draw.rectangle((185, 130, 215, 160), "maroon")
    return ground


def floor(seed: int = 0) -> Image.Image:
    """Grainy boards, lit from one side."""
    generator = np.random.default_rng(seed)
    boards = generator.normal(0, 8, 12).repeat(30)[:, None] + generator.normal(0, 6, (360, 420))
    light = np.linspace(0.6, 1.1, 420)[:, None]
    return Image.fromarray(((boards[..., None] + [170, 120, 70]) * light).astype(np.uint8))


def overlap_with_t_shirt(pixels: Pixels) -> float:
    outline = Image.new("L", (420, 360))
    ImageDraw.Draw(outline).polygon(T_SHIRT, 255)
    expected = np.asarray(outline.resize((28, 28), Image.Resampling.BOX, (100, 80, 301, 281))) > 64
    return float((expected & (pixels > 40)).sum() / (expected | (pixels > 40)).sum())


@pytest.fixture(scope="module")
def garments() -> Pixels:
    try:
        return datasets.load("fashion-mnist", "test").images
    except BadInput as error:
        pytest.skip(str(error))


def test_the_test_set_passes_through_unchanged(garments: Pixels) -> None:
    same = [np.array_equal(to_pixels(saved(image), CLOTHES), image) for image in garments]
    assert np.mean(same) >= 0.999


def test_inverted_images_are_turned_back(garments: Pixels) -> None:
    same = [np.array_equal(to_pixels(saved(255 - it), CLOTHES), it) for it in garments[:1000]]
    assert np.mean(same) >= 0.995


@pytest.mark.parametrize("tile", ["blended", "white", "black"])
def test_enlarged_images_are_found_on_a_light_canvas(garments: Pixels, tile: str) -> None:
    errors = []
    for image in garments[:40]:
        large = np.asarray(Image.fromarray(image).resize((280, 280), Image.Resampling.BICUBIC))
        canvas = np.full((480, 640), 235, np.uint8)
        pasted = {"blended": 235 - large * (235 / 255), "white": 255 - large, "black": large}
        canvas[40:320, 310:590] = pasted[tile]
        errors.append(abs(to_pixels(saved(canvas, "JPEG"), CLOTHES).astype(int) - image).mean())
    assert np.mean(errors) < 16


@pytest.mark.parametrize(
    "preprocessing",
    [
        Preprocessing(6, 6, fill=0.83),
        Preprocessing(6, 6, "light"),
        Preprocessing(6, 6, framing="full"),
    ],
)
def test_glyphs_pass_through_in_every_form(preprocessing: Preprocessing) -> None:
    glyphs = datasets.load("glyphs", "test").images
    for glyph in glyphs if preprocessing.ground == "dark" else 255 - glyphs:
        assert np.array_equal(to_pixels(saved(glyph), preprocessing), glyph)


def test_a_full_frame_is_only_scaled() -> None:
    blocks = np.array([[250, 10, 90], [200, 200, 30]], np.uint8)
    large = blocks.repeat(100, axis=0).repeat(100, axis=1)
    assert np.array_equal(to_pixels(saved(large), Preprocessing(2, 3, framing="full")), blocks)


@pytest.mark.parametrize(
    ("ground", "colour"),
    [
        (Image.new("RGB", (420, 360), "white"), "navy"),
        (Image.new("RGB", (420, 360), "white"), (249, 249, 249)),
        (Image.new("RGB", (420, 360), "black"), "white"),
        (floor(), "navy"),
        (floor(), "white"),
        (floor(), (90, 130, 90)),  # as light as the floor
    ],
)
def test_a_garment_is_cut_from_its_ground(ground: Image.Image, colour: Any) -> None:
    photo = saved(t_shirt_on(ground.copy(), colour), "JPEG", quality=90)
    assert overlap_with_t_shirt(to_pixels(photo, CLOTHES)) > 0.88


def test_a_cut_out_is_outlined_by_its_alpha() -> None:
    cutout = t_shirt_on(Image.new("RGBA", (420, 360)), "white")
    assert overlap_with_t_shirt(to_pixels(saved(cutout), CLOTHES)) > 0.93


def test_a_light_ground_form_gets_the_negative() -> None:
    photo = saved(t_shirt_on(floor(), "navy"))
    assert (
        to_pixels(photo, Preprocessing(28, 28, "light")) == 255 - to_pixels(photo, CLOTHES)
    ).all()


@pytest.mark.parametrize(
    "canvas",
    [
        Image.new("RGB", (300, 300), "white"),
        Image.new("RGBA", (300, 300)),
        Image.fromarray(np.tile(np.linspace(140, 230, 300).astype(np.uint8), (300, 1))),
    ],
    ids=["white", "transparent", "shaded paper"],
)
def test_a_thin_drawing_becomes_a_centred_digit(canvas: Image.Image) -> None:
    ImageDraw.Draw(canvas).ellipse((150, 20, 250, 200), outline="black", width=3)
    pixels = to_pixels(saved(canvas), DIGITS)
    assert np.flatnonzero((pixels > 60).any(axis=1)).tolist() == list(range(4, 24))
    assert pixels[10:18, 13:15].max() < 16  # the zero keeps its hole
    assert 4 <= np.count_nonzero(pixels[14] > 127) <= 6  # two strokes, each as wide as a pen's


@pytest.mark.parametrize("preprocessing", [CLOTHES, DIGITS])
@pytest.mark.parametrize(
    "image",
    [
        Image.new("L", (28, 28)),
        Image.new("RGB", (640, 480), "white"),
        Image.new("RGBA", (300, 300)),
        Image.fromarray(np.random.default_rng(0).integers(200, 204, (300, 400), np.uint8)),
        Image.fromarray(np.random.default_rng(0).normal(200, 3, (300, 400)).astype(np.uint8)),
        Image.linear_gradient("L").point(lambda level: 150 + level // 4),
    ],
    ids=["black", "white", "transparent", "dither", "grain", "wall"],
)
def test_a_blank_image_is_reported(image: Image.Image, preprocessing: Preprocessing) -> None:
    with pytest.raises(BlankImage, match="blank"):
        to_pixels(saved(image), preprocessing)


@needs_data
def test_white_shop_garments_keep_their_whole_outline() -> None:
    for name in ("ror_ringer.jpg", "ror_jr_spaghetti.jpg"):
        pixels = to_pixels((DATA / "shop-photos" / name).read_bytes(), CLOTHES)
        assert pixels[8:26, 10:18].min() > 100
        assert not pixels[20:, :3].any()


@needs_data
def test_photos_convert_alike_in_any_thread_and_order() -> None:
    photos = [file.read_bytes() for file in sorted(DATA.glob("clothing-photos/*/*"))[::15]]
    in_order = [to_pixels(photo, CLOTHES) for photo in photos]
    with ThreadPoolExecutor(4) as pool:
        backwards = list(pool.map(lambda photo: to_pixels(photo, CLOTHES), photos[::-1]))
    assert np.array_equal(in_order, backwards[::-1])


_sides = st.integers(1, 9) | st.integers(1, 900)
_forms = st.builds(
    Preprocessing,
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from(["dark", "light"]),
    st.sampled_from(["subject", "subject", "full"]),
    st.sampled_from([0.05, 0.7, 1.0]),
)


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None, max_examples=300)
@given(_sides, _sides, st.integers(1, 4), st.integers(0, 999), st.integers(0, 3), _forms)
def test_any_picture_gives_the_form_or_is_blank(
    width: int, height: int, channels: int, seed: int, margin: int, preprocessing: Preprocessing
) -> None:
    generator = np.random.default_rng(seed)
    shades = generator.integers(0, 256, 1 + seed % 5).astype(np.uint8)
    blocks = generator.choice(shades, (2 + seed % 7, 2 + seed % 3, channels))
    blocks = np.pad(blocks, [(margin, margin), (margin, margin), (0, 0)])
    image = Image.fromarray(blocks.squeeze()).resize((width, height), Image.Resampling.NEAREST)
    try:
        pixels = to_pixels(saved(image), preprocessing)
    except BlankImage:
        return
    assert (pixels.shape, pixels.dtype) == (preprocessing.size, np.dtype(np.uint8))


def test_images_that_are_said_to_stay_unchanged_do(fashion):
    preprocessing, real = describe(fashion.images), fashion.images[:200]
    shrunk = np.pad(real[:, ::2, ::2], ((0, 0), (0, 14), (0, 14)))
    images = np.concatenate([real, 255 - real, shrunk, real // 2 + 90])
    said = stay_unchanged(images, preprocessing)
    assert said.tolist() == [np.array_equal(to_pixels(png(it), preprocessing), it) for it in images]
    assert said.sum() == 200
