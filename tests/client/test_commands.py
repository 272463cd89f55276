import csv
import io
import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from sartor_core import datasets
from tests.core.forms import csv_text, write_folder, write_idx
from tests.harness import png, sartor, sartor_json


@pytest.fixture
def target(server):
    return ["--target", server.target]


def test_evaluate_counts_every_image_and_gates(target, fashion, expected, tmp_path):
    right = expected.argmax(axis=1) == fashion.labels
    result = sartor_json(
        "evaluate", *target, "--batch-size", 333, "--predictions", tmp_path / "p.csv"
    )
    assert (result["model"], result["total"], result["correct"]) == ("softmax", 10_000, right.sum())
    assert result["notes"] == []
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert [row["correct"] == "1" for row in rows] == right.tolist()
    screen = sartor("evaluate", *target, "--min-accuracy", 0.84).stdout.splitlines()
    assert len(screen) <= 24 and max(map(len, screen)) <= 80
    sartor("evaluate", *target, env={"SARTOR_EVALUATE_MIN_ACCURACY": "0.9"}, status=1)
    for typo in ("84", "nan"):
        sartor("evaluate", *target, "--min-accuracy", typo, status=2)
    assert json.loads(sartor("evaluate", *target, env={"SARTOR_EVALUATE_JSON": "1"}).stdout)[
        "total"
    ]


def test_evaluate_loads_no_heavy_library_and_ignores_proxies(target):
    check = (
        "import sys; from sartor_cli.main import sartor; sartor(standalone_mode=False);"
        "assert not {'torch', 'onnxruntime', 'PIL', 'cv2', 'h2corn'} & set(sys.modules)"
    )
    env = {
        "http_proxy": "http://127.0.0.1:9",
        **{k: v for k, v in os.environ.items() if k != "no_proxy"},
    }
    assert (
        subprocess.run([sys.executable, "-c", check, "evaluate", *target], env=env).returncode == 0
    )


def test_the_test_set_scores_the_same_in_every_form(target, fashion, expected, tmp_path):
    write_idx(tmp_path / "idx", "t10k", fashion)
    np.savez(tmp_path / "floats.npz", x_test=fashion.images / 255, y_test=fashion.labels)
    (tmp_path / "table.csv").write_text(csv_text(fashion, header=False, last=True))
    write_folder(tmp_path / "folder", fashion)
    for path in tmp_path.iterdir():
        result = sartor_json("evaluate", *target, "--data", path)
        assert result["correct"] == np.sum(expected.argmax(axis=1) == fashion.labels), path


@pytest.mark.parametrize(
    ("slip", "finding"),
    [
        (lambda x, y: (255 - x, y), "inverted"),
        (lambda x, y: (x.transpose(0, 2, 1), y), "transposed"),
        (lambda x, y: (x // 128, y), "scaled to 0/1"),
        (lambda x, y: (x, 9 - y), "labels may be reordered"),
    ],
)
def test_a_wrong_measurement_is_explained(target, fashion, tmp_path, slip, finding):
    np.savez(tmp_path / "set.npz", *slip(fashion.images[:1000], fashion.labels[:1000]))
    assert finding in sartor("evaluate", *target, "--data", tmp_path / "set.npz").stderr


def test_the_training_set_is_recognised(target, tmp_path):
    training = datasets.load("fashion-mnist", "train")[30_000:36_000]
    np.savez(tmp_path / "set.npz", training.images, training.labels)
    assert "own training set" in sartor("evaluate", *target, "--data", tmp_path / "set.npz").stderr


def test_unusable_data_is_refused(target, fashion, tmp_path):
    np.savez(tmp_path / "small.npz", fashion.images[:9, :20, :20], fashion.labels[:9])
    assert "20×20" in sartor("evaluate", *target, "--data", tmp_path / "small.npz", status=2).stderr
    write_folder(tmp_path / "hats", fashion[:1], ["Hat"] * 10)
    assert "'Hat'" in sartor("evaluate", *target, "--data", tmp_path / "hats", status=2).stderr
    assert "give --data" in sartor("evaluate", *target, "--model", "cnn", status=2).stderr


def test_a_dead_server_gives_one_line_and_no_accuracy():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = sartor("evaluate", "--target", f"127.0.0.1:{unused.getsockname()[1]}", status=3)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_compare(target, server):
    better = sartor_json("compare", "template", f"{server.target}/softmax@1", *target)
    assert better["verdict"] == "better"
    assert better["difference"] == pytest.approx(better["b"]["accuracy"] - better["a"]["accuracy"])
    assert 0 < better["interval"][0] < better["difference"] < better["interval"][1]
    assert len(better["flipped"]) == better["gained"] + better["lost"]
    assert server.target in better["a"]["place"]
    gate = [*target, "--fail-on-regression"]
    assert "no different" in sartor("compare", "softmax", server.target, *gate).stdout
    assert "B is worse" in sartor("compare", "softmax", "template", *gate, status=1).stdout
    sartor("compare", "softmax", "template", *gate, "--margin", 0.5)


def test_classify_gives_each_file_a_row_that_stays_text(target, fashion, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in {
        "=SUM(A1).png": png(fashion.images[0]),
        "[red]\x1b[2J.png": png(fashion.images[2]),
        "damaged.png": png(fashion.images[0])[:60],
        "notes.txt": b"skipped",
    }.items():
        (tmp_path / name).write_bytes(content)
    lines = sartor("classify", ".", *target, "--json", "--top", 3, status=1).stdout.splitlines()
    boot, trouser, damaged = map(json.loads, lines)
    assert (boot["path"], boot["label"], boot["label_id"], len(boot["top"])) == (
        "=SUM(A1).png",
        "Ankle boot",
        9,
        3,
    )
    assert (trouser["label"], set(damaged)) == (
        "Trouser",
        {"path", "error", "model", "version", "digest"},
    )
    table = sartor("classify", ".", *target, status=1, color=True).stdout
    assert "[red]\\x1b[2J.png" in table and "\x1b" not in table
    rows = list(
        csv.DictReader(io.StringIO(sartor("classify", ".", *target, "--csv", status=1).stdout))
    )
    assert (rows[0]["path"], bool(rows[2]["error"])) == ("'=SUM(A1).png", True)


def test_classify_reads_standard_input_and_admits_doubt(target, fashion, expected):
    doubtful = png(fashion.images[expected.max(axis=1).argmin()])
    row = sartor_json("classify", "-", *target, "--min-confidence", 0.6, input=doubtful)
    assert (row["label"], row["uncertain"]) == (None, True)
    row = sartor_json("classify", *target, "--min-confidence", 0.6, input=png(fashion.images[2]))
    assert (row["label"], row["uncertain"]) == ("Trouser", False)


@pytest.mark.parametrize(
    "look", [lambda x: x, lambda x: 255 - x, lambda x: x[:, 8:20, 8:20] // 2 + 60]
)
def test_a_users_own_folder(serve, fashion, tmp_path, look):
    """Dark, light and full-frame images: each model gives a PNG the answer of its raw pixels."""
    own = fashion[np.isin(fashion.labels, [0, 1])][:300]
    own = replace(own, images=np.ascontiguousarray(look(own.images)))
    folder = write_folder(tmp_path / "own", own, ["tops", "légs"])
    trained = sartor_json("train", "--data", folder, "--epochs", 20, "--out", tmp_path / "own.onnx")
    server = serve(tmp_path / "own.onnx")
    result = sartor_json("evaluate", "--target", server.target, "--data", folder)
    assert 30 < result["total"] < 90 and "held out" in result["notes"][0]
    assert result["accuracy"] == trained["test_accuracy"] > 0.8
    with server.client() as client:
        raw, files = (
            client.classify_batch(own.images),
            client.classify_batch([*map(png, own.images)]),
        )
    assert raw.classes == ["légs", "tops"]
    np.testing.assert_allclose(files.probabilities, raw.probabilities, atol=1e-6)


def test_the_held_out_split_is_used_only_where_it_applies(serve, models, fashion, tmp_path):
    np.savez(own := tmp_path / "own.npz", fashion.images[:400], fashion.labels[:400])
    np.savez(other := tmp_path / "other.npz", fashion.images[395:], fashion.labels[395:])
    flags = ["--labels", ",".join(fashion.classes), "--epochs", 5, "--out", tmp_path / "own.onnx"]
    sartor("train", "--data", own, *flags)
    shutil.copy(models / "softmax.onnx", tmp_path)
    target = ["--target", serve(tmp_path).target]
    assert sartor_json("evaluate", *target, "--model", "own", "--data", other)["total"] == 9605
    held_out = len(np.flatnonzero(fashion[:400].in_test_part()))
    assert sartor_json("compare", "softmax", "own", *target, "--data", own)["total"] == held_out
