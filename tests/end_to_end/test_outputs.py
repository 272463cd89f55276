"""No command's output destroys an input, or another output."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.core.forms import csv_text, write_folder, write_idx, write_npz
from tests.harness import SARTOR, card_of, png, sartor, sartor_json

pytestmark = pytest.mark.usefixtures("here")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "evaluate --data test.csv --predictions test.csv",
        "evaluate --data test.csv --report folder/../test.csv",
        "evaluate --data test.csv --report soft.html",
        "evaluate --data test.csv --predictions hard.csv",
        "evaluate --report new --predictions ./new",
        "evaluate --data idx/t10k-images-idx3-ubyte --report idx/t10k-labels-idx1-ubyte",
        "evaluate --data idx --report idx/train-labels-idx1-ubyte",
        "evaluate --token-file names.txt --report names.txt",
        "evaluate --report=",
        "evaluate --report test.csv/report.html",
        "train --data test.csv --out test.csv",
        "train --data test.csv --labels names.txt --out names.txt",
        "train --data glyphs --out both.png --plot",
        "train --data folder --plot folder/Trouser/2.png",
        "show --data folder --out folder/Trouser/new.png",
        "show --data glyphs",
        "classify folder/Trouser --pictures folder/Trouser",
        "classify . --pictures folder/Trouser",
        "classify a.png --pictures .",
    ],
)
def test_an_output_that_would_destroy_something_is_refused(server, fashion, here, command):
    Path("test.csv").write_text(csv_text(fashion[:60]))
    Path("soft.html").symlink_to("test.csv")
    os.link("test.csv", "hard.csv")
    Path("names.txt").write_text(
        "\n".join(fashion.classes[:1] if "token" in command else "abcdefghij")
    )
    write_folder(here / "folder", fashion[:60])
    for split in ("train", "t10k"):
        write_idx(here / "idx", split, fashion[:60])
    for name, image in zip(["images.png", "a.png", "1-a.png"], fashion.images, strict=False):
        Path(name).write_bytes(png(image))

    before = contents()
    target = ["--target", server.target] if command.startswith(("evaluate", "classify")) else []
    result = sartor(*command.split(), *target, status=2)
    assert (result.stdout, result.stderr.count("\n"), contents()) == ("", 1, before)


def test_pictures_are_not_classified_in_their_turn(server, fashion):
    for at, image in enumerate(fashion.images[:300]):
        Path(f"{at}.png").write_bytes(png(image))
    for _ in range(2):
        rows = sartor("classify", ".", "--pictures", "seen", "--target", server.target).stdout
        assert rows.count("\n") == len(list(Path("seen").iterdir())) == 300


def test_our_own_outputs_may_be_written_again(server, fashion, here):
    write_folder(here / "folder", fashion[:60])
    for _ in range(2):
        sartor("show", "--data", "glyphs")
        flags = ["--data", "folder", "--predictions", "folder/predictions.csv"]
        assert sartor_json("evaluate", "--target", server.target, *flags)["total"] == 60


def test_a_default_name_replaces_only_a_model_of_the_same_data(fashion):
    shoes, tops = (fashion[np.isin(fashion.labels, pair)] for pair in ([5, 7], [0, 6]))
    for examples in (shoes[:100], shoes[:300]):  # a data set may grow
        data = write_npz("shoes/data.npz", examples, y=examples.labels > 6)
        path = sartor_json("train", "--data", data, "--epochs", 1)["path"]
    kept = card_of(path)
    data = write_npz("tops/data.npz", tops[:100], y=tops.labels[:100] > 5)
    assert "--out models/tops-data-softmax.onnx" in sartor("train", "--data", data, status=2).stderr
    assert card_of(path) == kept


def test_an_import_replaces_only_an_import_of_the_same_file(models):
    from tests.training.foreign_models import linear

    for folder, seed in [("a", 0), ("b", 1)]:
        Path(folder).mkdir()
        linear(np.random.default_rng(seed).normal(size=(784, 3)), f"{folder}/model.onnx")
    for scale in (1, 255):
        sartor("import", "a/model.onnx", "--input-max", scale)
    assert "--out" in sartor("import", "b/model.onnx", "--input-max", 1, status=2).stderr
    shutil.copy(models / "glyphs.onnx", "models/model.onnx")
    sartor("import", "a/model.onnx", "--input-max", 1, status=2)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["models", "classify a.png --csv"])
def test_a_full_standard_output_gives_one_line(server, fashion, command):
    Path("a.png").write_bytes(png(fashion.images[0]))
    with Path("/dev/full").open("w") as full:
        arguments = [*SARTOR, *command.split(), "--target", server.target]
        result = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (
        2,
        "Error: cannot write the output: No space left on device\n",
    )


@pytest.mark.parametrize("flags", [[], ["--csv"]])
def test_redirected_output_is_utf_8_whatever_the_code_page(server, fashion, flags):
    Path("靴.png").write_bytes(png(fashion.images[0]))
    output = subprocess.check_output(
        [*SARTOR, "classify", ".", *flags, "--target", server.target],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert "靴.png" in output.decode()
