"""Data as people have it gives a model that is right on files, and figures that are true."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

from sartor_core import datasets
from sartor_core.inference.session import Session
from sartor_core.model import model_file
from tests.core.forms import csv_text, write_folder, write_idx, write_npz, write_photos
from tests.harness import card_of, labels_of_files, png, sartor, sartor_json

pytestmark = pytest.mark.usefixtures("here")

OUT = "out.onnx"


def train(data, *flags, **options):
    return sartor("train", "--data", data, "--out", OUT, "--epochs", 30, *flags, **options)


def enlarged(image):
    return png(np.asarray(Image.fromarray(image).resize((200, 200), Image.Resampling.BICUBIC)))


def evaluate(serve, data, *flags):
    return sartor_json("evaluate", "--target", serve(OUT).target, "--data", data, *flags)


@pytest.mark.parametrize("first", [1, 2000])
def test_classes_are_the_labels_that_occur(fashion, serve, first):
    data = write_npz("data.npz", fashion[:400], y=fashion.labels[:400].astype(int) + first)
    train(data)
    assert card_of(OUT).labels == [str(first + at) for at in range(10)]
    train(data, "--labels", ",".join(fashion.classes))
    assert labels_of_files(OUT, [png(fashion.images[2])]) == ["Trouser"]
    assert evaluate(serve, data)["accuracy"] == card_of(OUT).metrics["test_accuracy"] > 0.6
    train(data, "--labels", ",".join(fashion.classes), "--classes", f"{first + 1},Bag")
    assert card_of(OUT).labels == ["Trouser", "Bag"]


def test_the_confusion_matrix_is_headed_by_numeric_names(fashion, serve, here):
    data = write_folder(here / "data", fashion[fashion.labels < 3][:90], ["1", "2", "3"])
    train(data)
    flags = ["--target", serve(OUT).target, "--data", data, "--report", "report.html"]
    assert "as 1 as 2 as 3\n1 " in sartor("evaluate", *flags).stdout
    assert '<th scope="col" title="3"><bdi>3</bdi>' in Path("report.html").read_text()


def letter(name, weight, size=28, margin=0):
    """Light on dark, and cropped so tightly that it covers much of the border."""
    image, font = Image.new("L", (200, 200)), ImageFont.load_default(120)
    ImageDraw.Draw(image).text((40, 20), name, 255, font, stroke_width=weight)
    return np.pad(image.crop(image.getbbox()).resize((size, size)), margin)


def test_tightly_cropped_letters_are_read_in_either_polarity_at_any_size():
    names, weights = list("ABCEHMOT"), range(3, 15)
    images = [letter(name, weight) for weight in weights for name in names]
    np.savez("letters.npz", x=images, y=names * len(weights))
    train("letters.npz")
    assert all(np.array_equal(card_of(OUT).pixels_of(png(image)), image) for image in images)
    for size, margin in [(28, 0), (29, 0), (200, 0), (200, 60)]:
        drawn = [letter(name, 10, size, margin) for name in names]
        assert labels_of_files(OUT, [png(255 - it) for it in drawn]).tolist() == names
        assert labels_of_files(OUT, map(png, drawn)).tolist() == names


@pytest.mark.parametrize("kind", ["0–16", "0/1", "emnist", "flagged"])
def test_ordinary_files_score_as_the_datas_own_pixels_do(fashion, here, kind):
    white = {"0–16": 16, "0/1": 1}.get(kind)
    stored = np.rint(fashion.images * (white / 255)) if white else fashion.images.swapaxes(1, 2)
    own = replace(fashion, images=np.ascontiguousarray(stored, np.uint8))
    write_idx(here / "data", "emnist-letters-train" if kind == "emnist" else "train", own[:900])
    train("data", *(["--transposed"] if kind == "flagged" else []))

    unseen = slice(1000, 1300)
    as_pixels = Session(Path(OUT).read_bytes()).run(own.images[unseen]).argmax(axis=1)
    for save, least in [(png, 0.99), (enlarged, 0.75)]:
        as_files = labels_of_files(OUT, map(save, fashion.images[unseen])).astype(int)
        assert np.mean(as_files == as_pixels) >= least
    if white:  # and a file that was saved with the dim values is left as it is
        assert np.array_equal(card_of(OUT).pixels_of(png(own.images[0])), own.images[0])


def test_where_place_is_the_class_files_keep_their_frame():
    random, images = np.random.default_rng(0), np.zeros((200, 28, 28), np.uint8)
    for at, image in enumerate(images):
        top, left = random.integers(2, 18), random.integers(1, 6) + 14 * (at % 2)
        image[top : top + 7, left : left + 7] = random.integers(150, 256)
    np.savez("sides.npz", x=images, y=["left", "right"] * 100)
    train("sides.npz")
    for save in (enlarged, lambda image: enlarged(255 - image)):
        assert labels_of_files(OUT, map(save, images[:20])).tolist() == ["left", "right"] * 10


def test_metadata_moves_no_photo_across_the_split(fashion, serve, here):
    train(write_photos(here / "photos", fashion[:150]), "--model", "softmax")
    write_photos(here / "photos", fashion[:150], comment=b"edited")
    result, metrics = evaluate(serve, "photos"), card_of(OUT).metrics
    assert (result["total"], result["accuracy"]) == (
        metrics["test_images"],
        metrics["test_accuracy"],
    )


def test_a_photos_key_ignores_its_orientation_tag(fashion, here):
    (here / "photos/a").mkdir(parents=True)
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        photo = Image.fromarray(fashion.images[0]).resize((1701, 1203))
        photo.save(f"photos/a/{orientation}.jpg", exif=exif)
    assert len(set(datasets.load("photos", "train").keys())) == 1


def test_a_format_1_model_keeps_its_split_by_bytes(fashion, serve, here):
    train(write_photos(here / "photos", fashion[:150]), "--model", "softmax")
    keys = datasets.load("photos", "train").byte_keys
    card, model = card_of(OUT), Path(OUT).read_bytes()
    data = replace(card.data, photo_keys="bytes", sketch=sorted(keys[keys % 5 > 0].tolist()))
    graph = model[: model.rindex(b"\x0a\x0bsartor.card") - 3]
    Path("old.onnx").write_bytes(model_file.seal(graph, replace(card, data=data, format_version=1)))
    target = ["--target", serve(here).target, "--data", "photos"]
    assert sartor_json("evaluate", "--model", "old", *target)["total"] == np.sum(keys % 5 == 0)
    in_both = (keys % 5 == 0) & datasets.load("photos", "train").in_test_part(card.data.moved)
    assert sartor_json("compare", "old", "out", *target)["total"] == in_both.sum()


@pytest.mark.parametrize(
    ("other", "told"),
    [
        (lambda it: {"images": it.images[:900], "labels": it.labels[:900]}, "Left out 1 array"),
        (lambda it: {"x_test": it.images[:500], "y_test": it.labels[:500]}, "500 of the 500 test"),
        (
            lambda it: {"x_test": it.images[400:800], "y_test": it.labels[400:800]},
            " of the 400 test images have copies",
        ),
    ],
)
def test_no_training_image_is_tested_on(fashion, serve, other, told):
    np.savez("a.npz", x_train=fashion.images[:500], y_train=fashion.labels[:500], **other(fashion))
    assert told in train("a.npz", "--epochs", 300).stderr
    assert evaluate(serve, "a.npz")["accuracy"] == card_of(OUT).metrics["test_accuracy"] < 0.85


def test_a_class_without_training_images_is_named(fashion):
    seen, test = fashion[fashion.labels != 4][:200], fashion[5000:5100]
    np.savez(
        "a.npz", x_train=seen.images, y_train=seen.labels, x_test=test.images, y_test=test.labels
    )
    assert "no training image, so the model cannot learn them: ['4']" in train("a.npz").stderr


@pytest.mark.parametrize("count", [70, 400])
def test_a_small_data_set_is_calibrated(fashion, count):
    sartor("train", "--data", write_npz("data.npz", fashion[:count]), "--out", OUT)
    answers = Session(Path(OUT).read_bytes()).run(fashion.images[5000:])
    accuracy = np.mean(answers.argmax(axis=1) == fashion.labels[5000:])
    assert answers.max(axis=1).mean() == pytest.approx(accuracy, abs=0.1)


@pytest.mark.parametrize("header", [True, False])
def test_an_unlabelled_test_table_is_left_out(fashion, header):
    Path("train.csv").write_text(csv_text(fashion[:100], header=header))
    rows = csv_text(fashion[100:110], header=header).splitlines()
    Path("test.csv").write_text("\n".join(row.partition(",")[2] for row in rows))
    Path("sample_submission.csv").write_text("ImageId,Label\n1,0\n")
    assert "test.csv, which has no labels" in train(".").stderr
    assert "test.csv has 784 pixels in each row, and no label" in train("test.csv", status=2).stderr


def test_a_few_damaged_photos_are_skipped_and_named(fashion, here):
    folder = write_photos(here / "photos", fashion[:60])
    Image.new("L", (99, 99)).save(blank := io.BytesIO(), "JPEG")
    faults = {
        "empty": b"",
        "cut": next(folder.rglob("*.jpg")).read_bytes()[:700],
        "blank": blank.getvalue(),
    }
    for name, content in faults.items():
        (folder / f"class1/{name}.jpg").write_bytes(content)
    told = train(folder, "--model", "softmax").stderr
    assert [name for name in faults if f"class1/{name}.jpg" in told] == list(faults)
    for at in range(20):
        (folder / f"class2/bad{at}.jpg").touch()
    assert train(folder, "--model", "softmax", status=2).stderr.count(".jpg: ") == 23


@pytest.mark.long
def test_templates_of_many_classes_take_little_memory():
    from sartor_training.models.template import Templates

    images = np.random.default_rng(0).integers(0, 256, (1000, 28, 28), np.uint8)
    with torch.profiler.profile(profile_memory=True) as profile:
        Templates(datasets.Examples("", images, np.arange(1000)), 1000, Templates.default_recipe)
    assert max(event.cpu_memory_usage for event in profile.events()) < 50e6


def test_apples_gpu_does_not_get_channels_last():
    from sartor_training.fitting.devices import memory_format_for

    assert memory_format_for(torch.device("mps")) == torch.contiguous_format
    assert memory_format_for(torch.device("cpu")) == torch.channels_last


def test_dim_data_keeps_its_accuracy_as_jpeg(fashion):
    dim = np.rint(fashion.images[:1500] * 0.3).astype(np.uint8)
    train(write_npz("data.npz", fashion[:1500], x=dim))
    files = [io.BytesIO() for _ in range(200)]
    for image, file in zip(dim, files, strict=False):
        Image.fromarray(image).save(file, "JPEG")
    answers = labels_of_files(OUT, [file.getvalue() for file in files])
    assert np.mean(answers.astype(int) == fashion.labels[:200]) > 0.75


def test_data_on_grey_paper_matches_files_with_a_margin_or_in_negative(fashion):
    grey = np.rint(200 - fashion.images[:1500] * 0.5).astype(np.uint8)
    train(write_npz("data.npz", fashion[:1500], x=grey))
    for files in (
        map(png, grey[:200]),
        (enlarged(np.pad(image, 10, constant_values=200)) for image in grey[:200]),
        map(png, fashion.images[:200]),
    ):
        assert np.mean(labels_of_files(OUT, files).astype(int) == fashion.labels[:200]) > 0.7


def test_photos_that_were_saved_anew_are_not_passed_off_as_held_out(fashion, serve, here):
    train(data := write_photos(here / "data", fashion[:100]), "--model", "softmax")
    for file in sorted(data.glob("*/*"))[::2]:
        Image.open(file).resize((119, 119)).save(file)
    assert "saved anew" in evaluate(serve, data)["notes"][0]
