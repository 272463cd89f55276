"""Reproduces the figures of docs/photos.md for a Fashion-MNIST model.

python -m benchmarks.conversion models/fashion-mnist-cnn.onnx ../shared/data
"""

import hashlib
import io
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

from sartor_core import datasets
from sartor_core.arrays import Pixels
from sartor_core.errors import BlankImage
from sartor_core.inference.session import Session
from sartor_core.model import model_file

TOPS = {"T-shirt/top", "Pullover", "Shirt"}
CLOTHING_ANSWERS = {
    "dress": {"Dress"},
    "longsleeve": {"Pullover", "Shirt"},
    "outwear": {"Coat"},
    "pants": {"Trouser"},
    "shirt": {"Shirt"},
    "shoes": {"Sandal", "Sneaker", "Ankle boot"},
    "t-shirt": {"T-shirt/top"},
}
SHOP_ANSWERS = {  # model-labelled
    "ror_bag": {"Bag"},
    "ror_tote": {"Bag"},
    "ror_baseball": TOPS,
    "ror_baseball_jersey_blue": TOPS,
    "ror_ringer": {"T-shirt/top"},
    "ror_jr_spaghetti": {"T-shirt/top"},
}


class Classifier:
    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        self.card, _ = model_file.unseal(content)
        self.session = Session(content)

    def labels(self, images: Pixels) -> np.ndarray:
        return np.asarray(np.array(self.card.labels)[self.session.run(images).argmax(axis=1)])

    def label_of(self, file: bytes) -> str:
        try:
            return str(self.labels(self.card.pixels_of(file)[None])[0])
        except BlankImage:
            return "blank"


def encoded(pixels: np.ndarray, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels.round().astype(np.uint8)).save(file, kind, **options)
    return file.getvalue()


def on_canvases(images: Pixels) -> Iterator[bytes]:
    """Each image in negative, 5 to 15 times larger, somewhere on a light 640×480 JPEG."""
    generator = np.random.default_rng(0)
    filters = [Image.Resampling[name] for name in ("NEAREST", "BILINEAR", "BICUBIC", "LANCZOS")]
    for number, image in enumerate(images):
        side = int(generator.integers(140, 421))
        top, left = generator.integers(0, [480 - side, 640 - side])
        large = np.asarray(Image.fromarray(image).resize((side, side), filters[number % 4]))
        canvas = np.full((480, 640), generator.integers(215, 256), np.float32)
        canvas[top : top + side, left : left + side] *= 1 - large / 255
        yield encoded(canvas, "JPEG", quality=int(generator.integers(75, 96)))


def phone_sized(photo: Path) -> bytes:
    """The photo at 12 megapixels, with a sensor's grain, which is what makes such files large."""
    with Image.open(photo) as image:
        large = np.asarray(image.convert("RGB").resize((3024, 4032)))
    grain = 5 * np.random.default_rng(0).standard_normal((4032, 3024, 1), np.float32)
    return encoded((large + grain).clip(0, 255), "JPEG", quality=92)


def report(title: str, right: Iterable[Any]) -> None:
    outcomes = list(right)
    click.echo(f"{title:<44}{np.mean(outcomes):8.2%}  {sum(outcomes):,} of {len(outcomes):,}")


def measure_test_set(model: Classifier, count: int) -> None:
    test = datasets.load("fashion-mnist", "test")[:count]
    truth, raw = np.array(test.classes)[test.labels], model.labels(test.images)
    report("raw pixels, right", raw == truth)
    for title, files, expected in [
        (
            "PNG, same answer as the raw pixels",
            (encoded(image, "PNG") for image in test.images),
            raw,
        ),
        ("inverted PNG, right", (encoded(255 - image, "PNG") for image in test.images), truth),
        ("enlarged on a light JPEG, right", on_canvases(test.images), truth),
    ]:
        report(title, expected == [model.label_of(file) for file in files])


def measure_photos(model: Classifier, folder: Path) -> None:
    photos = sorted(folder.glob("clothing-photos/*/*"))
    right = np.array(
        [
            model.label_of(photo.read_bytes()) in CLOTHING_ANSWERS[photo.parent.name]
            for photo in photos
        ]
    )
    tuning = np.array(
        [hashlib.sha256(photo.name.encode()).digest()[0] % 2 == 0 for photo in photos]
    )
    report("clothing photos, right", right)
    report("  the half that settings were chosen on", right[tuning])
    report("  the other half", right[~tuning])
    for kind in CLOTHING_ANSWERS:
        report(f"  {kind}", right[[photo.parent.name == kind for photo in photos]])

    shop = [photo for photo in folder.glob("shop-photos/*") if photo.stem in SHOP_ANSWERS]
    answers = {photo.stem: model.label_of(photo.read_bytes()) for photo in shop}
    report("shop photos, right", (answer in SHOP_ANSWERS[stem] for stem, answer in answers.items()))

    files, seconds = [phone_sized(photo) for photo in photos[::30]], []
    for file in files * 3:
        started = time.perf_counter()
        model.label_of(file)
        seconds.append(time.perf_counter() - started)
    click.echo(
        f"12-megapixel JPEGs of {np.mean([len(file) for file in files]) / 1e6:.1f} MB: "
        f"median {np.median(seconds) * 1000:.0f} ms, slowest {max(seconds) * 1000:.0f} ms"
    )


def measure_other_things(model: Classifier, folder: Path) -> None:
    images = []
    for file in sorted(folder.iterdir()):
        with suppress(BlankImage):
            images.append(model.card.pixels_of(file.read_bytes()))
    confident = model.session.run(np.stack(images)).max(axis=1) > 0.9
    report("other things, over 90% confidence", confident)


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--count", type=click.IntRange(1), default=10_000, help="Test images to use.")
@click.option(
    "--others", type=click.Path(exists=True, path_type=Path), help="Photos of other things."
)
def main(model: Path, folder: Path, count: int, others: Path | None) -> None:
    """Measure MODEL on test images as files, and on FOLDER's clothing-photos and shop-photos."""
    classifier = Classifier(model)
    if others:
        measure_other_things(classifier, others)
    measure_photos(classifier, folder)
    measure_test_set(classifier, count)


if __name__ == "__main__":
    main()
