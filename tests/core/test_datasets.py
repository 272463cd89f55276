import gzip
import itertools
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sartor_core import datasets
from sartor_core.datasets import idx
from sartor_core.datasets.matching import with_classes
from sartor_core.errors import BadInput
from tests.core.forms import csv_text, idx_bytes, write_folder, write_idx


@pytest.fixture
def sample(fashion):
    return fashion[:40]


def assert_reads_as(path, sample):
    found = with_classes(datasets.load(str(path), "test"), sample.classes)

    def pairs(it):
        return sorted(zip(it.labels.tolist(), map(bytes, it.images), strict=True))

    assert found.images.shape == sample.images.shape
    assert pairs(found) == pairs(sample)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "pattern", ["{}-{}-idx{}-ubyte", "{}-{}-idx{}-ubyte.gz", "{}-{}.idx{}-ubyte"]
)
def test_idx_whatever_the_name_says(tmp_path, fashion, sample, pattern, pack):
    write_idx(tmp_path / "FashionMNIST/raw", "t10k", sample, pattern, pack)
    write_idx(tmp_path / "FashionMNIST/raw", "train", fashion[50:60], pattern, pack)
    one_file = tmp_path / "FashionMNIST/raw" / pattern.format("t10k", "images", 3)
    for path in (tmp_path, tmp_path / "FashionMNIST", one_file):
        assert_reads_as(path, sample)


@pytest.mark.parametrize(
    "arrays",
    [
        lambda x, y: {"x_test": x, "y_test": y, "x_train": x[:3], "y_train": y[:3]},
        lambda x, y: {"images": x / 255, "labels": y[:, None]},
        lambda x, y: {"X": x.reshape(len(x), -1).astype(float), "y": np.eye(10)[y]},
        lambda x, y: {"test_images": (x[..., None] / 255).astype(np.float16), "test_labels": y},
        lambda x, y: {"x": np.asfortranarray(x[:, None]).astype(int), "y": y.astype(str)},
    ],
)
def test_npz(tmp_path, sample, arrays):
    np.savez(tmp_path / "set.npz", **arrays(sample.images, sample.labels))
    assert_reads_as(tmp_path / "set.npz", sample)


@pytest.mark.parametrize(("header", "last", "named"), list(itertools.product([0, 1], repeat=3)))
def test_csv_layouts(tmp_path, sample, header, last, named):
    (tmp_path / "set.csv").write_text(csv_text(sample, header=header, last=last, named=named))
    assert_reads_as(tmp_path / "set.csv", sample)


@pytest.mark.parametrize(
    "text",
    [
        lambda it: "\ufeff" + csv_text(it, header=False).replace("\n", "\r\n"),
        lambda it: (
            "sep=;\n"
            + csv_text(it, delimiter=";", pixel=lambda v: f"{v / 255:.4f}".replace(".", ","))
        ),
        lambda it: csv_text(it, delimiter="\t", pixel=lambda v: f"{v / 255:e}"),
        lambda it: "My images,,\n,,\n" + csv_text(it).replace("\n", ",,\n\n") + ",,,\n",
        lambda it: csv_text(it, delimiter=", ", named=True, pixel='"{}"'.format),
        lambda it: "".join(f"{at or ''},{row}\n" for at, row in enumerate(csv_text(it).split())),
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, sample, text):
    (tmp_path / "set.csv").write_bytes(text(sample).encode())
    assert_reads_as(tmp_path / "set.csv", sample)


def test_headings_put_shuffled_columns_right_and_leave_others_out(tmp_path, sample):
    table = np.array([[*row.split(","), "note"] for row in csv_text(sample).split()])
    shuffled = np.random.default_rng(0).permutation(table, axis=1)
    np.savetxt(tmp_path / "set.csv", shuffled, "%s", ",")
    assert_reads_as(tmp_path / "set.csv", sample)


def test_folders_match_by_name_and_ignore_litter(tmp_path, fashion, sample):
    write_folder(
        tmp_path / "test", sample, [name.upper().replace("/", " ") for name in sample.classes]
    )
    write_folder(tmp_path / "train", fashion[50:60])
    for litter in (".DS_Store", "test/BAG/._1.png", "test/BAG/Thumbs.db", "test/BAG/notes.txt"):
        (tmp_path / litter).write_bytes(b"\0")
    assert_reads_as(tmp_path, sample)
    assert_reads_as(tmp_path / "test", sample)


def test_a_class_may_be_called_train(tmp_path, sample):
    write_folder(tmp_path, sample[sample.labels < 2], ["bus", "train"])
    assert datasets.load(str(tmp_path), "train").classes == ["bus", "train"]


def test_the_content_split_ignores_other_images_and_their_order(fashion):
    small = fashion[:500][fashion[:500].in_test_part()]
    grown = fashion[::-1][fashion[::-1].in_test_part()]
    assert set(small.keys()) == set(grown.keys()) & set(fashion[:500].keys())
    assert 0.18 < len(grown) / len(fashion) < 0.22


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda row: row[:900], r"line 6 has \d+ values; the other rows have 785"),
        (lambda row: row.replace(",0,", ",nan,", 1), "line 6: the pixel value NaN"),
        (lambda row: row.replace(",0,", ",300,", 1), "line 6: the pixel value 300 is outside"),
        (lambda row: row.replace(",0,", ",x,", 1), "line 6, column 2: 'x' is not a number"),
        (lambda row: row[1:], "line 6 has no label"),
        (lambda row: "12" + row[1:], "image 4: the label 12 is out of range"),
        (lambda row: "-1" + row[1:], "image 4: the label -1"),
        (lambda row: "n/a" + row[1:], "line 6: the label 'n/a' is not a number"),
    ],
)
def test_a_bad_row_is_named(tmp_path, sample, damage, message):
    rows = csv_text(sample).splitlines()
    rows[5] = damage(rows[5])
    (tmp_path / "set.csv").write_text("\n".join(rows))
    with pytest.raises(BadInput, match=f"set.csv.*{message}"):
        assert_reads_as(tmp_path / "set.csv", sample)


def test_an_ambiguous_label_column_is_not_guessed(tmp_path):
    (tmp_path / "set.csv").write_text("1,0,9,9,0,0,9,9,0,2\n2,9,0,0,9,9,0,0,9,1\n")
    with pytest.raises(BadInput, match="first column or the last"):
        datasets.load(str(tmp_path / "set.csv"), "test")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (lambda x, y: {"x": x, "y": y[1:]}, "40 images but 39 labels"),
        (lambda x, y: {"x": x, "y": y.astype(object)}, "pickled"),
        (lambda x, y: {"x": x / 255 - 0.5, "y": y}, "image 0: the pixel value -0.5"),
        (lambda x, y: {"x": np.stack([x] * 2, axis=3), "y": y}, "28×28×2; expected height"),
        (lambda x, y: {"pictures": x, "names": y}, "expected x_train"),
    ],
)
def test_a_bad_archive_is_explained(tmp_path, sample, arrays, message):
    np.savez(tmp_path / "set.npz", **arrays(sample.images, sample.labels))
    with pytest.raises(BadInput, match=f"set.npz.*{message}"):
        datasets.load(str(tmp_path / "set.npz"), "test")


@given(st.data(), st.booleans())
def test_damaged_idx_is_refused_in_little_memory_or_read_faithfully(tmp_path, data, zipped):
    content = bytearray(idx_bytes(np.arange(60).reshape(3, 4, 5)))
    for at in data.draw(st.lists(st.integers(0, 17), max_size=3)):
        content[at] = data.draw(st.integers(0, 255))
    whole = gzip.compress(content) if zipped else content
    (tmp_path / "file").write_bytes(whole[: data.draw(st.sampled_from([None, 0, 3, 12, 30, -1]))])
    tracemalloc.start()
    try:
        array = idx.read_array(tmp_path / "file")
        assert content.endswith(struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes())
    except BadInput as error:
        assert str(tmp_path) in str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 5e6


def test_splits_are_told_from_classes(tmp_path, fashion, sample):
    write_folder(tmp_path / "kaggle/seg_train", fashion[50:60])
    write_folder(tmp_path / "kaggle/seg_test", sample)
    assert_reads_as(tmp_path / "kaggle", sample)
    (write_folder(tmp_path / "described", sample) / "train.csv").write_text("file,class")
    assert_reads_as(tmp_path / "described", sample)


@pytest.mark.parametrize(
    ("labels", "numbers"), [([1, 2], [0, 1]), ([3, 1], [2, 0]), ([0, 1, 2], [0, 1, 2])]
)
def test_numbers_match_classes_that_are_called_by_numbers(sample, labels, numbers):
    examples = datasets.Examples("set", sample.images[: len(labels)], np.array(labels))
    assert with_classes(examples, ["1", "2", "3"]).labels.tolist() == numbers


@pytest.mark.parametrize(
    "names",
    [
        "k-{split}-imgs.npz k-{split}-labels.npz",
        "X_{split}.npy y_{split}.npy",
        "{split}X.npy {split}Y.npy",
        "{split}_data.npy {split}_labels.npy",
        "{split}/images.npy {split}/labels.npy",
    ],
)
def test_images_and_labels_in_files_apart(tmp_path, fashion, sample, names):
    for split, examples in [("train", fashion[50:60]), ("test", sample)]:
        paths = [tmp_path / name for name in names.format(split=split).split()]
        for path, array in zip(paths, (examples.images, examples.labels), strict=True):
            path.parent.mkdir(exist_ok=True)
            (np.save if path.suffix == ".npy" else np.savez)(path, array)
    for path in (tmp_path, *paths):
        assert_reads_as(path, sample)
    assert len(datasets.load(str(tmp_path), "train")) == 10
    paths[1].unlink()
    with pytest.raises(BadInput, match=f"{paths[0].name} has no labels file beside it"):
        datasets.load(str(paths[0]), "test")


@pytest.mark.parametrize("later_are_fractions", [True, False])
def test_rows_of_two_scales_are_each_read_on_their_own(tmp_path, fashion, later_are_fractions):
    scales = [str, lambda value: f"{value / 255:.5f}"][:: 1 if later_are_fractions else -1]
    first = csv_text(fashion[:2100], pixel=scales[0])
    (tmp_path / "a.csv").write_text(
        first + csv_text(fashion[2100:2200], header=False, pixel=scales[1])
    )
    assert_reads_as(tmp_path / "a.csv", fashion[:2200])


def test_a_dim_stretch_is_pointed_out(tmp_path, fashion):
    images = np.concatenate([fashion.images[:100], fashion.images[100:200] // 15])
    np.savez(tmp_path / "a.npz", x=images, y=fashion.labels[:200])
    assert (
        "images 100 to 199 reach only 17" in datasets.load(str(tmp_path / "a.npz"), "test").notes[0]
    )


def test_what_is_no_data_set_is_told_every_form(tmp_path):
    (tmp_path / "set.parquet").touch()
    for path in (tmp_path, tmp_path / "set.parquet"):
        with pytest.raises(BadInput, match=r"each class.*CSV.*\.npz.*\.npy.*IDX"):
            datasets.load(str(path), "test")
