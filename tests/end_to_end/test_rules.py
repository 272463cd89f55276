"""A decision rule keeps its promise, and every interface follows it."""

import csv
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import sartor as api
from sartor_core.inference.session import Session
from sartor_training.fitting.deciding import Evidence, Promises, fit_rule
from tests.core.forms import write_npz
from tests.harness import Server, card_of, png, sartor, sartor_json
from tests.training.foreign_models import fitted_weights, linear

pytestmark = pytest.mark.usefixtures("here")

SHIRT, RULE = 6, ["--recall", "Shirt=0.9", "--answer-accuracy", 0.9]


@pytest.fixture(scope="module")
def ruled(tmp_path_factory):
    sartor("train", *RULE, "--out", path := tmp_path_factory.mktemp("rule") / "shop.onnx")
    return path


@pytest.fixture(scope="module")
def decisions(ruled, fashion):
    """Worked out from the file as its manual says."""
    rule, shares = (
        card_of(ruled).rule,
        Session(ruled.read_bytes()).run(fashion.images).astype(float),
    )
    labels = np.where(shares[:, SHIRT] >= rule.min_probability, SHIRT, shares.argmax(axis=1))
    return labels, shares[np.arange(len(labels)), labels] < rule.min_confidence


@pytest.fixture(scope="module")
def ruled_server(ruled):
    yield (running := Server(ruled))
    assert (running.stop(), running.complaints()) == (0, [])


def test_the_promises_hold_on_the_test_part_and_probabilities_stay(
    ruled, decisions, fashion, expected
):
    (labels, uncertain), truth = decisions, fashion.labels
    assert 0.89 < np.mean(labels[truth == SHIRT] == SHIRT) < 0.95
    assert 0.895 < np.mean((labels == truth)[~uncertain]) < 0.93
    np.testing.assert_allclose(Session(ruled.read_bytes()).run(fashion.images), expected, atol=1e-6)
    assert card_of(ruled).format_version == 3  # which a release without rules refuses

    result = sartor_json("evaluate", "--model", ruled, "--report", "report.html")
    assert result["accuracy"] == np.mean(labels == truth) == card_of(ruled).metrics["test_accuracy"]
    assert result["accuracy"] == result["top_k_accuracy"]["1"]
    assert result["rule"]["recall"]["false_alarms"] == np.mean(labels[truth != SHIRT] == SHIRT)
    assert result["rule"]["answer_accuracy"]["answered"] == np.mean(~uncertain)
    assert "Precision against recall" in Path("report.html").read_text()


def test_a_promise_holds_for_most_data_sets():
    random, reached = np.random.default_rng(0), []
    for _ in range(100):
        shares = random.random(20_400).astype(np.float32)
        truth, shares = (
            (random.random(len(shares)) < shares).astype(int),
            np.stack([1 - shares, shares], 1),
        )
        promises = Promises(("b", 0.95), None), Promises(None, 0.85)
        guard, doubt = (
            fit_rule(it, ["a", "b"], Evidence(shares[:400], truth[:400], np.arange(400)))
            for it in promises
        )
        labels, _, uncertain = doubt.decide(shares)
        reached.append(
            [guard.decide(shares)[0][truth == 1].mean(), (labels == truth)[~uncertain].mean()]
        )
    assert ((np.array(reached) >= [0.95, 0.85]).mean(axis=0) >= 0.85).all()
    assert (np.mean(reached, axis=0) < [0.98, 0.91]).all()


def test_easy_folds_do_not_outvote_a_harder_validation_part():
    sureness = np.linspace(0.51, 0.99, 2000, dtype=np.float32)
    is_held_out = np.arange(2000) % 20 == 0
    truth = np.where(is_held_out & (sureness < 0.75), 1, 0)
    evidence = Evidence(np.stack([sureness, 1 - sureness], 1), truth, np.arange(2000))
    fit = partial(fit_rule, Promises(None, 0.95), ["a", "b"], evidence)
    assert fit().min_confidence == 0
    assert fit(evidence.where(is_held_out)).min_confidence == pytest.approx(0.74, abs=0.01)


def test_every_interface_gives_the_same_decision(ruled, ruled_server, decisions, fashion, here):
    images, (labels, uncertain) = fashion.images[:60], (it[:60] for it in decisions)
    assert 0 < uncertain.sum() < 60
    expected = labels.tolist(), uncertain.tolist()
    with ruled_server.client() as client:
        for classifier in client, api.load(ruled):
            answers = classifier.classify_batch(images)
            assert (answers.label_ids.tolist(), answers.uncertain.tolist()) == expected
            assert [it.top(2)[0][0] for it in answers] == answers.labels
    posted = [
        json.loads(ruled_server.http("/v1/classify", png(it))[1])["predictions"][0] for it in images
    ]
    assert ([it["label_id"] for it in posted], [it["uncertain"] for it in posted]) == expected

    for triton, address in (triton_grpc, ruled_server.target), (triton_http, ruled_server.url[7:]):
        client, tensor = (
            triton.InferenceServerClient(address),
            triton.InferInput("images", images.shape, "UINT8"),
        )
        result = client.infer("shop", [tensor.set_data_from_numpy(images)])
        assert (
            tuple(result.as_numpy(name).tolist() for name in ("label_id", "uncertain")) == expected
        )
        assert result.as_numpy("label").astype(str).tolist() == [
            fashion.classes[at] for at in labels
        ]
        assert "TYPE_STRING" in str(client.get_model_config("shop"))

    for at, image in enumerate(images):
        (here / f"{at:02}.png").write_bytes(png(image))
    for _ in range(2):
        sartor("classify", ".", "--model", ruled, "--out", "rows.csv", "--resume")
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    guesses = [fashion.classes.index(row["best_guess"]) for row in rows]
    assert (guesses, [row["uncertain"] == "True" for row in rows]) == expected


def test_gates_compare_and_publish_respect_the_rule(ruled, models, folder, fashion):
    plain, gate = models / "softmax.onnx", ["--min-accuracy", 0.84]
    assert card_of(ruled).metrics["test_accuracy"] < 0.8
    sartor("evaluate", "--model", ruled, *gate)
    assert "'Shirt', A catches" in sartor("compare", plain, ruled, "--fail-on-regression").stdout
    sartor("compare", ruled, plain, "--fail-on-regression", "--report", "report.html", status=1)
    sartor("publish", ruled, folder, "--gate-data", "fashion-mnist", *gate)
    assert (
        "--recall Shirt=0.9" in sartor("publish", plain, folder, "--name", "shop", status=1).stderr
    )

    mixed = write_npz("mixed.npz", fashion, y=np.where(fashion.labels == 1, SHIRT, fashion.labels))
    flags = ["--data", mixed, "--min-accuracy", 0.5]
    assert "promises 90.0%" in sartor("evaluate", "--model", ruled, *flags, status=1).stderr


def test_too_little_data_or_a_bad_flag_writes_nothing(fashion):
    command = ["train", "--data", write_npz("few.npz", fashion[:200]), "--out", "m.onnx"]
    for flags, message in [
        (["--recall", "6=0.95"], "at least 50 independent images of '6'"),
        (["--answer-accuracy", 0.999], "at least 2,"),
        (["--recall", "hat=0.9"], "not one of"),
        (["--recall", "0.9"], "such as defect=0.95"),
        (["--recall", "6=95"], "such as 0.95"),
        (["--recall", "6=0.5", "--recall", "7=0.5"], "one class"),
    ]:
        assert message in sartor(*command, *flags, status=2).stderr
    assert not Path("m.onnx").exists()


def test_an_import_gets_a_rule_and_two_classes_get_an_auc(fashion):
    pair = fashion[np.isin(fashion.labels, [0, SHIRT])]
    truth = (pair.labels == SHIRT).astype(int)
    source = linear(fitted_weights(pair.images[:600], truth[:600]), "net.onnx")
    command = [
        "import",
        source,
        "--input-max",
        1,
        "--output",
        "logits",
        "--recall",
        "1=0.9",
        "--out",
        "m.onnx",
    ]
    assert "need --data" in sartor(*command, status=2).stderr
    data = write_npz("seen.npz", pair[600:1300], y=truth[600:1300])
    assert "It catches 9" in sartor(*command, "--data", data).stderr

    model, new, truth = api.load("m.onnx"), pair.images[1300:], truth[1300:]
    result, answers = model.evaluate(new, truth).to_dict(), model.classify_batch(new)
    assert result["rule"]["recall"]["reached"] > 0.88
    assert result["auc"] == pytest.approx(roc_auc_score(truth, answers.probabilities[:, 1]))
    assert result["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(truth, answers.label_ids)
    )


@pytest.mark.parametrize("is_served", [False, True])
def test_the_heat_map_finds_a_stain_at_the_edge(is_served, serve, here):
    random = np.random.default_rng(0)
    images, stained = random.integers(100, 200, (400, 32, 32, 3), np.uint8), np.arange(400) % 2
    images[stained == 1, 22:28, :4] = 90, 20, 0
    api.train(images, np.array(["good", "stained"])[stained], out="m.onnx", quiet=True)
    (here / "photos").mkdir()
    Image.fromarray(images[1]).save("photos/item.png")
    shutil.copy("m.onnx", "photos/broken.png")
    model = ["--target", serve("m.onnx").target] if is_served else ["--model", "m.onnx"]
    assert "stained" in sartor("classify", "photos", *model, "--explain", "why", status=1).stdout

    [saved] = (here / "why").iterdir()
    marked = np.asarray(Image.open(saved), int)[:, 224:]
    row, column = np.unravel_index((marked[..., 0] - marked[..., 2]).argmax(), (224, 224))
    assert (saved.name, 20 <= row / 7 <= 30, column / 7 <= 6) == ("2-item.png", True, True)
    assert (
        "another folder"
        in sartor("classify", "photos", *model, "--explain", "photos", status=2).stderr
    )
