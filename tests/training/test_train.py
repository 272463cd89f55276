import base64
import platform
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from PIL import Image

from sartor_core import datasets
from sartor_core.inference.session import Session
from sartor_core.model import model_file
from sartor_training import pipeline, splits
from sartor_training.fitting import loop
from sartor_training.fitting.validation import softmax
from sartor_training.models.estimator import FromScratch
from tests.harness import program, sartor, sartor_json

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    ("flags", "least", "most"),
    [
        *((["--seed", seed], 0.842, 0.86) for seed in range(3)),
        (["--recipe", "textbook"], 0.82, 0.84),
        (["--model", "logistic"], 0.84, 0.86),
        (["--model", "linear"], 0.81, 0.82),
        (["--model", "template"], 0.67, 0.69),
    ],
)
def test_accuracy_on_fashion_mnist(flags, least, most):
    assert least <= sartor_json("train", *flags)["test_accuracy"] <= most


@pytest.mark.parametrize(
    ("flags", "right"),
    [
        ("template --features columns", 9),
        ("template --features projections", 10),
        ("logistic", 10),
        ("linear", 10),
        ("softmax", 10),
        ("linear --features columns --target index", 1),
    ],
)
def test_accuracy_on_the_glyphs_over_grpc(serve, flags, right):
    path = sartor_json("train", "--data", "glyphs", "--model", *flags.split())["path"]
    result = sartor_json("evaluate", "--target", serve(path).target)
    assert (result["correct"], result["total"]) == (right, 10)
    assert "own training set" in result["notes"][0]


def test_colliding_templates_split_their_confidence_and_strangers_get_little(tmp_path):
    flags = ["--data", "glyphs", "--model", "template", "--features", "columns"]
    told = sartor("train", *flags, "--out", "model.onnx").stderr
    assert "Collision: 2 and 8" in told
    assert "8: features [0,2,3,3,2,0]" in told
    assert "both the training and the test set" in told
    session = Session((tmp_path / "model.onnx").read_bytes())
    eight = session.run(datasets.load("glyphs", "test").images)[8]
    assert eight[2] == eight[8] == pytest.approx(0.5, abs=0.01)
    assert session.run(np.full((1, 6, 6), 255, np.uint8)).max() < 0.15


def test_the_integer_graph_follows_the_float_model_and_is_calibrated(fashion):
    data = splits.prepare("fashion-mnist", "fashion-mnist")
    run = pipeline.train(FromScratch("softmax"), data)
    logits = loop.logits_of(run.estimator.model, fashion.images) / run.card.recipe["temperature"]
    floats, session = softmax(logits), Session(run.content)
    served = session.run(fashion.images)
    assert b"MatMulInteger" in run.content
    assert onnx.load_from_string(run.content).graph.initializer[0].dims == [784, 16]
    assert np.mean(served.argmax(axis=1) == floats.argmax(axis=1)) >= 0.999
    assert abs(served - floats).max() < 0.01
    assert run.card.metrics["calibration_error"] < 0.02
    np.testing.assert_allclose(
        Session(run.content, chunk=1).run(fashion.images[:50]), served[:50], atol=1e-6
    )
    other_runtime = ReferenceEvaluator(onnx.load_from_string(run.content))
    answers = other_runtime.run(None, {"images": fashion.images[:50]})[0]
    np.testing.assert_allclose(answers, served[:50], atol=1e-4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="VNNI is an x86 extension")
def test_models_pass_their_probes_on_a_cpu_without_vnni(models, tmp_path):
    emulated = [
        program("qemu-x86_64"),
        "-cpu",
        "Haswell",
        sys.executable,
        "-m",
        "sartor_cli",
        "publish",
    ]
    for name in ("softmax", "cnn"):
        subprocess.run([*emulated, models / f"{name}.onnx", tmp_path], check=True)
        assert (tmp_path / name / "1/model.onnx").exists()


def test_the_same_seed_gives_the_same_file(tmp_path, small_npz):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        sartor("train", "--data", small_npz, "--epochs", 2, "--seed", seed, "--out", name)
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c


@pytest.mark.parametrize("flags", ["--lr 1e4", "--lr 1e38", "--model linear --lr 5"])
def test_divergence_leaves_the_earlier_file(tmp_path, small_npz, flags):
    (tmp_path / "model.onnx").write_text("earlier")
    result = sartor("train", "--data", small_npz, *flags.split(), "--out", "model.onnx", status=2)
    assert "diverged" in result.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_an_experiment_has_its_own_name_and_evaluate_applies_its_card(serve, tmp_path):
    flags = ["--model", "logistic", "--classes", "sneaker,5", "--resize", 14, "--epochs", 2]
    trained = sartor_json("train", *flags, "--features", "projections")
    assert trained["path"] == "models/fashion-mnist-logistic-projections-sneaker-5-14x14.onnx"
    assert trained["parameters"] == 14 + 14 + 1
    card, _ = model_file.unseal((tmp_path / trained["path"]).read_bytes())
    assert card.labels == ["Sneaker", "Sandal"]
    result = sartor_json("evaluate", "--target", serve("models").target)
    assert (result["total"], result["accuracy"]) == (2000, trained["test_accuracy"])


def test_the_card_reveals_no_image(models):
    card, _ = model_file.unseal((models / "softmax.onnx").read_bytes())
    images = datasets.load("fashion-mnist", "train").images.reshape(-1, 784)
    for probe in card.probes:
        pixels = np.frombuffer(base64.b64decode(probe.pixels), np.uint8)
        assert (images == pixels).mean(axis=1).max() < 0.6


def test_pictures_are_drawn(tmp_path):
    sartor("train", "--data", "glyphs", "--plot", "run.png")
    sartor("show", "--data", "glyphs", "--out", "glyphs.png")
    for name in ("run.png", "glyphs.png"):
        assert np.asarray(Image.open(tmp_path / name).convert("L")).std() > 20
    assert ".png" in sartor("train", "--plot", "run.docx", status=2).stderr
