"""What `train` prints holds on the next images, and no evidence is lost on the way to the model."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sartor_core.datasets import Examples, groups
from sartor_training import splits
from sartor_training.fitting import validation
from tests.core.forms import csv_text, write_folder, write_npz
from tests.harness import card_of, labels_of_files, sartor, sartor_json
from tests.shapes import picture, saved

pytestmark = pytest.mark.usefixtures("here")

OUT = "out.onnx"


def train(data, *flags, out=OUT):
    return sartor_json("train", "--data", data, "--out", out, "--model", "softmax", *flags)


def evaluate(data, *flags):
    return sartor_json("evaluate", "--model", OUT, "--data", data, *flags)


def scene(seed):
    colours = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(colours).resize((110, 110), Image.Resampling.BICUBIC)


@pytest.mark.parametrize(
    "views",
    [
        lambda it: [it.crop((at, 0, at + 100, 100)) for at in range(6)],
        lambda it: [it, *map(it.transpose, Image.Transpose)],
    ],
    ids=["frames", "turned"],
)
def test_copies_stay_on_one_side_of_every_split_and_fold(views):
    for item in range(40):
        Path("data", label := "ab"[item % 2]).mkdir(parents=True, exist_ok=True)
        for at, view in enumerate(views(scene(item))):
            view.save(f"data/{label}/{item}-{at}.jpg")
    parts = splits.prepare("data", "data", splits.Choices(colour=True))

    def items(examples):
        return {Path(name).stem.split("-")[0] for name in examples.names}

    assert items(parts.training).isdisjoint(items(parts.test))
    assert 4 <= len(items(parts.test)) <= 12

    def score(known, new):
        assert items(known).isdisjoint(items(new))
        return np.zeros((len(new), 2))

    assert len(validation.validate(score, parts.training).labels) == len(parts.training)
    result = train("data", "--colour")
    low, high = result["test_interval"]
    assert low < 0.5 < high
    again = evaluate("data")
    assert again["total"] == result["test_images"]
    assert again["accuracy_interval"] == pytest.approx([low, high])


def test_shots_are_found_by_their_features_and_strangers_stay_apart():
    random = np.random.default_rng(0)
    items, labels = np.repeat(np.arange(30), 4), np.repeat(np.arange(30) % 3, 4)
    features = 3 * random.normal(size=(3, 200))[labels] + random.normal(size=(30, 200))[items]
    noise = random.normal(size=(120, 200))
    found = groups.shots(features + 0.4 * noise, labels).reshape(30, 4)
    assert (found == found[:, :1]).all()
    assert len(set(found[:, 0])) > 25
    assert len(set(groups.shots(features[::4] + noise[::4], labels[::4]))) == 30


def test_a_group_column_is_kept_together_and_remembered(fashion):
    write_folder(Path("data/images"), fashion[:200], ["."] * 10)
    rows = (f"{at}.png,{label},p{at % 20}" for at, label in enumerate(fashion.labels[:200]))
    Path("data/table.csv").write_text("file,kind,patient\n" + "\n".join(rows))
    result = train("data", "--label-column", "kind", "--group-column", "patient")
    evaluate("data", "--predictions", "rows.csv")
    with Path("rows.csv").open() as file:
        tested = [int(Path(row["image"]).stem) for row in csv.DictReader(file)]
    assert len(tested) == result["test_images"] == 10 * len({at % 20 for at in tested})


def test_a_rare_class_that_is_missed_is_named(fashion):
    shirts, others = fashion[fashion.labels == 6][:8], fashion[fashion.labels == 2][:200]
    images = np.concatenate([shirts.images, others.images])
    np.savez("data.npz", x=images, y=["shirt"] * 8 + ["pullover"] * 200)
    told = "\n".join(train("data.npz")["notes"])
    assert "The weakest class is shirt" in told
    assert "mostly missed" in told


def three_parts(fashion, test):
    for name, part in [("train", fashion[:600]), ("valid", fashion[600:900]), ("test", test)]:
        write_npz(f"data/{name}.npz", part)


def test_a_validation_part_is_used_and_disagreement_is_told(fashion):
    test = fashion[1000:1300]
    three_parts(fashion, Examples("", test.images[:, ::-1], test.labels))
    told = sartor("train", "--data", "data", "--out", OUT).stderr
    assert "600 train, 300 validation, 300 test" in told
    assert re.search(r"on \d+ images; (29\d|300) held out", told)
    assert "Validation and test disagree" in told


def test_use_all_fits_on_everything_and_keeps_the_first_figures(fashion):
    three_parts(fashion, fashion[1000:1300])
    first, second = train("data"), train("data", "--use-all")
    assert (first["training_images"], second["training_images"]) == pytest.approx(
        (600, 1200), abs=3
    )
    assert first["test_accuracy"] == second["test_accuracy"]
    seen = evaluate("data")
    assert seen["accuracy"] > first["test_accuracy"] + 0.05
    assert ("own training set" in seen["notes"][0], seen["thresholds"]) == (True, [])


def test_rows_keep_their_numbers(fashion):
    Path("data.csv").write_text(csv_text(fashion[:300]))
    train("data.csv")
    evaluate("data.csv", "--predictions", "rows.csv")
    with Path("rows.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["true"]) for row in rows] == [fashion.labels[int(row["image"])] for row in rows]


def test_grown_data_is_compared_on_what_both_held_out(fashion):
    train(write_npz("old.npz", fashion[:1000]), out="old.onnx")
    train(write_npz("new.npz", fashion[:1500]), out="grown.onnx")
    swapped = np.array([1, 0, 2, 3, 4, 5, 6, 7, 9, 8])[fashion.labels[:1500]]
    train(write_npz("new.npz", fashion[:1500], y=swapped), out="wrong.onnx")
    train(write_npz("new.npz", fashion[2000:3000]), out="other.onnx")

    def publish(file, *flags, status=0):
        return sartor("publish", file, "served", "--name", "shop", *flags, status=status).stderr

    publish("old.onnx")
    assert "that both held out" in publish("wrong.onnx", status=1)
    assert "too few test images" in publish("other.onnx", status=1)
    publish("grown.onnx")
    publish("other.onnx", "--allow-worse")


def test_a_defect_at_the_edge_is_seen():
    def plate(seed, is_stained):
        image = picture(seed, size=(200, 100))
        image.paste((90, 40, 10), (0, 0, 30 * is_stained, 100))
        return image

    for at in range(80):
        Path("data", label := ["good", "stained"][at % 2]).mkdir(parents=True, exist_ok=True)
        plate(at, at % 2).save(f"data/{label}/{at}.jpg")
    train("data", "--colour")
    files = [saved(plate(at, at % 2)) for at in range(100, 110)]
    assert labels_of_files(OUT, files).tolist() == ["good", "stained"] * 5


@pytest.mark.parametrize(
    ("black", "step"), [pytest.param(0, 16, marks=pytest.mark.long), (29_000, 2)]
)
def test_deep_images_take_their_range_from_the_data_set(fashion, black, step):
    def deep(image):
        return Image.fromarray(black + image.astype(np.uint16) * step)

    for at, (image, label) in enumerate(zip(fashion.images[:200], fashion.labels, strict=False)):
        Path("data", str(label)).mkdir(parents=True, exist_ok=True)
        deep(image).save(f"data/{label}/{at}.png")
    train("data", "--colour")
    card = card_of(OUT)
    assert card.format_version == 3
    for image in fashion.images[300], fashion.images[300] // 3:
        assert abs(card.pixels_of(saved(deep(image), "PNG"))[..., 0] - image.astype(int)).max() <= 2
    shutil.rmtree("data")
    train(write_folder(Path("data"), fashion[:200]))
    assert card_of(OUT).format_version == 2
