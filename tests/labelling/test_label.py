"""`sartor label`, with a script in place of the page."""

import json
import os
import resource
import shutil
import signal
from contextlib import contextmanager

import pytest
from PIL import Image

from sartor_core import datasets
from sartor_core.datasets import Hints
from tests.harness import Server, card_of, outside_data, sartor, sartor_json, wait_for
from tests.labeller import BACKBONE, Page, label_command, labelling, saved_labels, write_heap
from tests.shapes import COLOURS, write_shapes


def suggestions(folder, *flags):
    lines = sartor("label", folder, "--suggest", "--json", *flags).stdout.splitlines()
    return {os.path.relpath(row["path"], folder): row for row in map(json.loads, lines)}


def labels_for_training(folder):
    parts = datasets.as_data(folder).layout.parts.values()
    return {os.path.relpath(row.path, folder): row.label for part in parts for row in part.entries}


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_from_a_heap_to_a_canary_of_reviewed_captures(tmp_path):
    truth = write_heap(heap := tmp_path / "heap", 90)
    before = {path: path.read_bytes() for path in heap.iterdir()}
    for command in ("train", "audit", "show"):
        assert f"sartor label {heap}" in sartor(command, "--data", heap, status=2).stderr

    with label_command(heap, "--classes", "red,green,blue", ends_by=signal.SIGKILL) as page:
        page.answer(truth, grids=10)
    assert len(saved := saved_labels(heap)) == page.view["labelled"] > 40
    assert saved.items() <= truth.items()
    assert all(path.read_bytes() == content for path, content in before.items())
    rows = suggestions(heap, *BACKBONE)
    assert {path for path, row in rows.items() if row["confirmed"]} == saved.keys()
    assert sum(row["label"] == truth[path] for path, row in rows.items()) >= 87
    assert saved_labels(heap) == saved

    first, second, served = tmp_path / "1.onnx", tmp_path / "2.onnx", tmp_path / "served"
    trained = sartor_json("train", "--data", heap, "--out", first, *BACKBONE)
    assert trained["training_images"] + trained["test_images"] == len(saved)
    sartor("publish", first, served, "--name", "shop")
    server = Server(served, "--capture", captured := tmp_path / "captured", "--capture-below", 1)
    new = write_heap(tmp_path / "new", 30, first=500)
    sartor("classify", tmp_path / "new", "--target", server.target)
    wait_for(lambda: len(list(captured.glob("*/*.jpg"))) == 30)

    by_content = {(tmp_path / "new" / path).read_bytes(): label for path, label in new.items()}
    truth = {
        f"{file.parent.name}/{file.name}": by_content[file.read_bytes()]
        for file in captured.glob("*/*")
    }
    assert not any(row["confirmed"] for row in suggestions(captured, *BACKBONE).values())
    with label_command(captured, "--model", first) as page:
        assert (page.view["labelled"], page.view["left"]) == (0, 30)
        page.answer(truth, grids=3)
    assert labels_for_training(captured) == (reviewed := saved_labels(captured))
    assert 0 < len(reviewed) < 30

    flags = ["--data", heap, "--data", captured, "--from", first, "--out", second]
    trained = sartor_json("train", *flags)
    assert trained["training_images"] + trained["test_images"] == len(saved) + len(reviewed)
    sartor("publish", second, served, "--name", "shop", "--traffic", 50)
    wait_for(lambda: server.roles() == {1: "live", 2: "canary"})
    with server.client() as client:
        answers = {path: client.classify(tmp_path / "new" / path) for path in new}
    assert {answer.model.version for answer in answers.values()} == {1, 2}
    assert sum(answer.label == new[path] for path, answer in answers.items()) >= 28
    assert server.stop() == 0


def test_no_confirmed_label_is_lost(tmp_path):
    truth = write_heap(tmp_path, 40)
    (tmp_path / "labels.csv").write_text("\ufeffpath;label\r\ngone.jpg;red\r\nIMG_0.jpg;Blue\r\n")
    with labelling(tmp_path, COLOURS) as page:
        other_tab = Page(page.url)
        page.answer(truth)
        saved = saved_labels(tmp_path)
        assert (saved["gone.jpg"], saved["IMG_0.jpg"], len(saved)) == ("red", "blue", 8)
        other_tab.act("confirm", 409, labels=["red"] * len(other_tab.shown))
        other_tab.act("undo", 409)

        with full_disk():
            error = page.act("confirm", 400, labels=["red"] * len(page.shown))["error"]
        assert "cannot write" in error
        assert (saved_labels(tmp_path), page.refresh()["labelled"]) == (saved, 7)

        with (tmp_path / "labels.csv").open("a") as editor:
            editor.write(f"{page.shown[0]},by hand\n")
        page.act("confirm", 409, labels=["red"] * len(page.shown))
        assert page.refresh()["classes"][-1] == {"name": "by hand", "count": 1}
        page.answer(truth)
        assert "by hand" in saved_labels(tmp_path).values()


def test_every_action_can_be_undone(tmp_path):
    truth = write_heap(tmp_path, 30)
    with labelling(tmp_path, COLOURS) as page:
        shown = page.shown
        page.act("confirm", labels=["", *(truth[path] for path in shown[1:])])
        page.answer(truth, grids=2)
        saved = saved_labels(tmp_path)
        assert labels_for_training(tmp_path) == {
            key: saved[key] for key in saved if key != shown[0]
        }

        page.act("add", name="=SUM(1)")
        assert "already" in page.act("add", 400, name=" RED ")["error"]
        assert "cannot name" in page.act("add", 400, name="NaN")["error"]
        page.act("rename", old="red", new="=SUM(1)")
        page.act("rename", old="blue", new="GREEN")
        assert set(saved_labels(tmp_path).values()) == {"", "'=SUM(1)", "green"}
        assert set(labels_for_training(tmp_path).values()) == {"=SUM(1)", "green"}
        assert "two classes" in page.act("rename", 400, old="green", new="=SUM(1)")["error"]

        for _ in range(3):
            page.act("undo")
        assert saved_labels(tmp_path) == saved
        for _ in range(3):
            page.act("undo")
        assert (saved_labels(tmp_path), page.shown) == ({}, shown)
        assert (page.view["tiles"][0]["label"], page.view["recent"]["of"]) == ("", 0)


def test_copies_are_shown_once_and_a_bad_file_never(tmp_path):
    truth = write_heap(tmp_path, 9)
    with Image.open(tmp_path / "IMG_4.jpg") as image:
        image.resize((320, 240)).save(tmp_path / "large.png")
    shutil.copy(tmp_path / "IMG_4.jpg", tmp_path / "-copy, 2.jpg")
    (tmp_path / "broken.jpg").write_bytes(b"no image")
    truth |= dict.fromkeys(["large.png", "-copy, 2.jpg"], truth["IMG_4.jpg"])
    with labelling(tmp_path, COLOURS) as page:
        page.answer(truth, grids=9)
        assert [page.view[key] for key in ("labelled", "left", "unreadable")] == [11, 0, 1]
        assert page.view["recent"]["of"] == 9
    assert labels_for_training(tmp_path) == truth


def test_suspects_come_first_and_a_correction_changes_nothing_else(tmp_path):
    truth = write_heap(tmp_path / "train", 60, by_class=True)
    write_heap(tmp_path / "test", 12, first=100, by_class=True)
    (tmp_path / "train/red/IMG_2.jpg").rename(tmp_path / "train/green/IMG_2.jpg")
    write_heap(tmp_path / "train/unsorted", 6, first=200)
    with labelling(tmp_path, COLOURS) as page:
        assert page.view["tiles"][0].items() >= {"was": "green", "label": "red"}.items()
        assert (page.shown[0], page.view["left"]) == ("train/green/IMG_2.jpg", 6)
        while page.view["left"] > 3:
            page.answer(
                {path: list(COLOURS)[int(path[:-4].rpartition("_")[2]) % 3] for path in page.shown}
            )
    labels = labels_for_training(tmp_path)
    assert (set(labels.values()), labels["train/green/IMG_2.jpg"]) == (set(COLOURS), "red")
    assert len(labels) == len(truth) + 12 + 6 - page.view["left"]
    assert len(saved_labels(tmp_path)) < 15
    assert len(datasets.as_data(tmp_path).layout.part("test").entries) == 12
    with labelling(tmp_path) as page:
        assert not page.view["suspects"]


@pytest.mark.parametrize("out", ["labels.csv", "../elsewhere.csv"])
def test_a_class_that_photos_only_leave_is_still_trained_on(tmp_path, out):
    write_heap(folder := tmp_path / "photos", 90, by_class=True)
    for at in (2, 5, 8):
        (folder / f"red/IMG_{at}.jpg").rename(folder / f"green/IMG_{at}.jpg")
    with labelling(folder, out=(folder / out).resolve()) as page:
        while page.shown:
            page.answer(
                {path: list(COLOURS)[int(path[:-4].rpartition("_")[2]) % 3] for path in page.shown}
            )
    data = folder if out == "labels.csv" else tmp_path / "elsewhere.csv"
    assert sorted(labels_for_training(data).values()) == sorted([*COLOURS] * 30)


@pytest.mark.parametrize(
    ("table", "out"),
    [("cells.csv", "labels.csv"), ("labels.csv", "corrections.csv"), ("labels.csv", "../all.csv")],
)
def test_correcting_a_table_loses_none_of_its_rows(tmp_path, table, out):
    truth = write_heap(folder := tmp_path / "photos", 90)
    given = truth | {f"IMG_{at}.jpg": "green" for at in range(2, 30, 3)}
    rows = (f"{path} {label} {'ab'[len(path) % 2]}\n" for path, label in given.items())
    (folder / table).write_text("".join(rows))
    out, is_apart, seen = (folder / out).resolve(), out.startswith(".."), []
    for _ in range(2):
        with labelling(folder, out=out if is_apart else None, label_column="2") as page:
            assert page.view["suspects"]
            seen += page.shown
            page.answer(truth)
    data = datasets.as_data(out if is_apart else folder, Hints(None if is_apart else "2"))
    labels = {entry.path.name: entry.label for entry in data.layout.part("train").entries}
    assert labels == given | {path: truth[path] for path in seen}
    if not is_apart:
        assert len(out.read_text().splitlines()) == 1 + len(seen)
        assert "--label-column" in sartor("train", "--data", folder, status=2).stderr


def test_folders_of_dates_are_no_classes(tmp_path):
    truth = {f"2023/{path}": label for path, label in write_heap(tmp_path / "2023", 15).items()}
    truth |= {f"2024/{path}": it for path, it in write_heap(tmp_path / "2024", 15, 50).items()}
    with labelling(tmp_path, COLOURS) as page:
        page.answer(truth, grids=2)
    assert labels_for_training(tmp_path) == saved_labels(tmp_path)
    with labelling(tmp_path) as page:
        assert {entry["name"] for entry in page.view["classes"]} == set(COLOURS)


def test_only_its_own_page_gets_only_this_folders_photos(tmp_path):
    write_heap(tmp_path, 4)
    with labelling(tmp_path, COLOURS) as page:
        assert page.http("photos/3/small")[1][:2] == b"\xff\xd8"
        for path in ("photos/4/small", "photos/-1/small", "../IMG_1.jpg", "labels.csv", "undo"):
            assert page.http(path)[0] == 400
        for header in ({"Origin": "http://shop.example"}, {"Host": "shop.example"}):
            assert page.http("state", headers=header)[0] == 403
        for body in (b"", b"[1]", b'{"revision": "", "labels": [[]]}'):
            assert page.http("confirm", body)[0] == 400
        page.act("confirm", 400, labels=["no class"] * len(page.shown))
    assert not (tmp_path / "labels.csv").exists()


def test_what_it_cannot_work_with_is_named(tmp_path):
    def refusal(*flags):
        return sartor("label", tmp_path, "--suggest", *BACKBONE, *flags, status=2).stderr

    assert "no image files" in refusal("--classes", "a,b")
    write_heap(tmp_path, 4)
    assert "--classes" in refusal()
    assert "nothing to suggest from" in refusal("--classes", "a,b")
    (out := tmp_path / "mine.csv").write_text("file,class,notes\nIMG_1.jpg,a,mine\n")
    assert "choose another --out" in refusal("--classes", "a,b", "--out", out)


def test_more_data_joins_the_training_part_and_may_add_a_class(small_npz, tmp_path):
    write_shapes(tmp_path / "more", 4)
    (tmp_path / "more/disc").rename(tmp_path / "more/b")
    flags = ["--labels", ",".join("abcdefghij"), "--epochs", 1, "--out", tmp_path / "m.onnx"]
    alone = sartor_json("train", "--data", small_npz, *flags)
    joined = sartor_json("train", "--data", small_npz, "--data", tmp_path / "more", *flags)
    assert joined["classes"] == [*"abcdefghij", "square", "triangle"]
    assert joined["test_images"] == alone["test_images"]
    assert "12 images from" in " ".join(joined["notes"])
    assert not card_of(tmp_path / "m.onnx").samples


@pytest.mark.long  # downloads 1.5 GB
def test_names_alone_sort_most_of_the_clothing():
    from benchmarks.labelling import curve

    points = curve(outside_data("clothing-shop") / "validation", [0, 60])
    assert points[0].right > 0.8
    assert points[1].right >= 0.98 > points[1].estimate
