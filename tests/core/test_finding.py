"""Every published layout becomes the same table, or stops with the cause."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sartor_core import datasets
from sartor_core.datasets import Hints
from sartor_core.datasets.groups import copies
from sartor_core.errors import BadInput
from tests.shapes import picture

pytestmark = pytest.mark.usefixtures("here")

LABELS = {f"{at:04}": ["hat", "pants", "shoes"][at % 3] for at in range(12)}


def photos(*paths):
    for at, path in enumerate(paths):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        picture(at, size=(80, 70)).save(path)


def placed(pattern):
    photos(*(pattern.format(name=name, label=label) for name, label in LABELS.items()))


def table(path, header, row):
    rows = (
        row.format(
            name=name, label=label, number=int(name), hot=["1,0,0", "0,1,0", "0,0,1"][at % 3]
        )
        for at, (name, label) in enumerate(LABELS.items())
    )
    Path(path).write_text("\n".join(filter(None, [header, *rows])) + "\n")


def found(path="data", split="train", **hints):
    part = datasets.as_data(path, Hints(**hints)).layout.parts[split]
    return {entry.path.stem[-4:]: entry.label for entry in part.entries}


def notes(path="data"):
    return "\n".join(datasets.as_data(path).layout.notes)


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("train.csv", "image_id,label", "{name}.jpg,{label}"),
        ("labels.csv", "id,breed", "{name},{label}"),
        ("labels.csv", "id;breed", "{number};{label}"),
        ("labels.csv", "\ufeffMy photos\n\nlabel\tfile", "{label}\timages\\{name}.jpg"),
        ("_classes.csv", "filename, hat, pants, shoes", "{name}.jpg,{hot}"),
        ("_classes.csv", "filename,hat,pants,shoes,note", "{name}.jpg,{hot},checked"),
        ("export.csv", "id,choice,image", "{number},{label},/data/upload/1/0a1b2c3d-{name}.jpg"),
        ("metadata.jsonl", "", '{{"file_name": "images/{name}.jpg", "label": "{label}"}}'),
        ("list.txt", "", "images/{name}.jpg {label}"),
    ],
)
def test_tables_of_labels(name, header, row):
    placed("data/images/{name}.jpg")
    table(f"data/{name}", header, row)
    assert found() == found(f"data/{name}") == LABELS


def test_a_label_says_which_of_two_files_with_one_name_is_meant():
    photos(*(f"data/{label}/{at}.jpg" for label in ("cat", "dog") for at in range(3)))
    rows = (f"{at}.jpg,{label}" for label in ("cat", "dog") for at in range(3))
    Path("data/labels.csv").write_text("file,class\n" + "\n".join(rows))
    entries = datasets.as_data("data").layout.parts["train"].entries
    assert [it.path.parent.name for it in entries] == [it.label for it in entries]
    assert len(entries) == 6


def test_a_label_has_one_spelling():
    placed("data/{name}.jpg")
    table(path := Path("data/labels.csv"), "file,label", "{name}.jpg,{label}")
    path.write_text(path.read_text().replace("hat", "Hat ", 1).replace("pants", "pants.", 1))
    assert found() == LABELS


def test_missing_and_unlisted_files_are_reported():
    placed("data/{name}.jpg")
    table("data/labels.csv", "file,label", "{name}.jpg,{label}")
    Path("data/0003.jpg").rename("data/stray.jpg")
    assert "(listed, but not there): 0003.jpg" in notes()
    assert "(in no table of labels): data/stray.jpg" in notes()


def test_several_columns_need_a_choice():
    placed("data/{name}.jpg")
    rows = (f"{name}.jpg,{label},{'AB'[int(name) % 2]}" for name, label in LABELS.items())
    Path("data/labels.csv").write_text("file,kind,shop\n" + "\n".join(rows))
    with pytest.raises(BadInput, match=r"--label-column: kind \(hat, pants, shoes\); shop"):
        found()
    assert found(label_column="kind") == found(label_column="2") == LABELS
    assert found(group_column="shop") == LABELS


@pytest.mark.parametrize(
    "extra", ["0000.jpg,pants", "0000.jpg,hat|pants", '0000.jpg,"[""hat"", ""pants""]"']
)
def test_several_labels_for_a_photo_are_refused(extra):
    placed("data/{name}.jpg")
    table("data/labels.csv", f"file,label\n{extra}", "{name}.jpg,{label}")
    with pytest.raises(BadInput, match="several labels"):
        found()


@pytest.mark.parametrize("content", ["", "file_name,label\n", "file_name,label\n0000.jpg,\n"])
def test_a_test_part_never_stands_in_for_training_images_without_labels(content):
    placed("data/train/{name}.jpg")
    placed("data/test/{name}.jpg")
    table("data/test/metadata.csv", "file_name,label", "{name}.jpg,{label}")
    Path("data/train/metadata.csv").write_text(content)
    with pytest.raises(BadInput, match="train"):
        found()


@pytest.mark.parametrize(
    "pattern",
    [
        "data/unzipped/v1/{label}/{name}.jpg",
        "data/{label}/images/{name}.jpg",
        "data/{label}.{name}.jpg",
        "data/all/{label}_{name}.jpg",
    ],
)
def test_classes_in_names(pattern):
    placed(pattern)
    assert found() == LABELS


def test_either_level_of_folders_could_be_the_classes():
    inner = ["tops/shirt", "tops/coat", "bottoms/skirt", "bottoms/pants"]
    photos(*(f"data/{folder}/{at:04}.jpg" for at, folder in enumerate(inner)))
    with pytest.raises(BadInput, match=r"outer for the 2 classes bottoms, tops.*inner for the 4"):
        found()
    assert set(found(label_folder="outer").values()) == {"tops", "bottoms"}
    assert set(found(label_folder="inner").values()) == {"shirt", "coat", "skirt", "pants"}


@pytest.mark.parametrize(
    "pattern", ["data/SPLIT/{label}/{name}.jpg", "data/{label}/SPLIT/{name}.jpg"]
)
def test_three_splits_in_either_order(pattern):
    for split in ("train", "valid", "test"):
        placed(pattern.replace("SPLIT", split))
    assert found() == found(split="validation") == found(split="test") == LABELS


def test_a_train_can_be_a_class():
    photos("data/bus/0001.jpg", "data/train/0002.jpg", "data/tram/0003.jpg")
    assert sorted(found().values()) == ["bus", "train", "tram"]


def test_a_test_part_without_labels_is_left_out():
    placed("data/train/{label}/{name}.jpg")
    placed("data/test/unknown/{name}.jpg")
    assert datasets.splits_of(datasets.as_data("data")) == ["train"]
    assert "12 images (the test part has no labels)" in notes()


@pytest.mark.parametrize("mask", ["{label}/{name}.png", "{label}/{name}_mask.png"])
def test_masks_are_left_out(mask):
    placed("data/{label}/{name}.jpg")
    for name, label in LABELS.items():
        Image.fromarray(np.tri(70, 80, dtype=bool)).save(
            "data/" + mask.format(name=name, label=label)
        )
    assert found() == LABELS
    assert "12 images (masks" in notes()


def test_one_folder_is_one_class():
    photos("data/stained/0001.jpg", "data/stained/0002.jpg")
    assert set(found().values()) == {"stained"}


def test_an_array_for_each_class(fashion):
    Path("data").mkdir()
    for label, name in enumerate(["cat", "dog"]):
        np.save(f"data/{name}.npy", fashion.images[label * 9 :][:9].reshape(9, -1))
    examples = datasets.load("data", "train")
    assert (examples.classes, examples.labels.tolist()) == (["cat", "dog"], [0] * 9 + [1] * 9)
    assert np.array_equal(examples.images, fashion.images[:18])


def test_labels_below_zero(fashion):
    examples = datasets.load((fashion.images[:4], [-1, 1, 1, -1]), "train")
    assert [examples.classes[label] for label in examples.labels] == ["-1", "1", "1", "-1"]


def test_numbered_inner_folders_can_be_classes_with_their_outer_ones():
    photos(*(f"data/{outer}/sign{n}/{at}.jpg" for outer in "ab" for n in (1, 2) for at in (1, 2)))
    layout = datasets.as_data("data", Hints(label_folder="both")).layout
    assert {it.label for it in layout.parts["train"].entries} == {
        f"{outer}/sign{n}" for outer in "ab" for n in (1, 2)
    }


def test_roboflows_variants_of_one_photo_stay_together():
    photos(*(f"data/{name}/{n}_jpg.rf.{at}.jpg" for name in "ab" for n in (1, 2) for at in "xy"))
    examples = datasets.load("data", "train")
    assert copies(examples).tolist() == [0, 0, 2, 2, 4, 4, 6, 6][: len(examples)]
