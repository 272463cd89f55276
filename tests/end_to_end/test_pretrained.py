"""Photos on a real backbone, at a small size: training, every interface, and audit."""

import csv
import io
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from PIL import Image
from sklearn.datasets import load_sample_image

from sartor_core.inference.session import Session
from sartor_training.pretrained import backbones
from tests.harness import SARTOR, Server, card_of, png, program, sartor, sartor_json, wait_for
from tests.shapes import KINDS, picture, saved, write_shapes

SMALL = ["--resize", 84]
DISC, FLOWER = saved(picture(999)), saved(Image.fromarray(load_sample_image("flower.jpg")))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with the photos, a model of them, and a cache of its own."""
    folder = tmp_path_factory.mktemp("pretrained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SARTOR_CACHE", str(folder / "cache"))
        write_shapes(folder / "shapes/train", 40)
        write_shapes(folder / "shapes/test", 20, first_seed=100)
        train(folder / "shapes", folder / "shapes.onnx", "--plot")
        yield folder


@pytest.fixture(scope="module")
def photo_server(home):
    yield (running := Server(home / "shapes.onnx"))
    assert (running.stop(), running.complaints()) == (0, [])


def train(data, out, *flags):
    return sartor("train", "--data", data, "--out", out, *SMALL, *flags)


def test_photos_get_a_backbone_that_the_card_credits(home):
    card = card_of(home / "shapes.onnx")
    assert (card.model, card.shape, card.labels) == ("pretrained", (84, 84, 3), KINDS)
    assert (card.recipe["licence"], card.recipe["revision"][:8]) == ("apache-2.0", "4610ca14")
    assert card.metrics["test_accuracy"] > 0.95
    assert len(card.to_json()) < 10_000
    assert str(home).encode() not in (home / "shapes.onnx").read_bytes()


def test_the_card_has_the_figures_of_the_served_graph(home, photo_server, tmp_path):
    flags = ["--data", home / "shapes", "--report", tmp_path / "report.html"]
    result = sartor_json("evaluate", "--target", photo_server.target, *flags)
    metrics = card_of(home / "shapes.onnx").metrics
    assert result["accuracy"] == metrics["test_accuracy"]
    assert result["log_loss"] == pytest.approx(metrics["log_loss"], abs=1e-4)
    assert result["unfamiliar"] <= 4
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()


def test_an_answer_does_not_depend_on_its_batch(home):
    import onnxruntime

    card, content = card_of(home / "shapes.onnx"), (home / "shapes.onnx").read_bytes()
    images = np.stack([card.pixels_of(DISC), card.pixels_of(FLOWER)])
    together = onnxruntime.InferenceSession(content).run(None, {"images": images})[0]
    np.testing.assert_allclose(together, Session(content).run(images), atol=1e-5)


def test_another_cpu_accepts_the_file(home):
    check = "import sys, sartor; sartor.load(sys.argv[1])"
    command = [program("qemu-x86_64"), "-cpu", "Nehalem", SARTOR[0], "-c", check]
    # A kernel that was chosen for this machine's CPU would not run on that one.
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    subprocess.run([*command, home / "shapes.onnx"], check=True, env=env)


def test_unfamiliar_in_the_sdk_the_command_and_the_metrics(photo_server, here):
    before = photo_server.metric("sartor_unfamiliar_total")
    with photo_server.client() as client:
        answers = client.classify_batch([DISC, b"damaged", FLOWER])
        assert answers.unfamiliar.tolist() == [False, False, True]
        assert (answers[0].label, answers[2].label in KINDS) == ("disc", True)
    wait_for(lambda: photo_server.metric("sartor_unfamiliar_total") > before)

    (here / "disc.jpg").write_bytes(DISC)
    (here / "flower.jpg").write_bytes(FLOWER)
    command = ["classify", ".", "--target", photo_server.target]
    rows = csv.DictReader(io.StringIO(sartor(*command, "--csv", "--pictures", "seen").stdout))
    assert [row["unfamiliar"] for row in rows] == ["False", "True"]
    assert Image.open("seen/1-disc.png").mode == "RGB"
    assert sartor("classify", "flower.jpg", *command[2:]).stdout.endswith("(unfamiliar)\n")
    assert json.loads(photo_server.http("/v1/classify", FLOWER)[1])["predictions"][0]["unfamiliar"]


@pytest.mark.parametrize("triton", [triton_grpc, triton_http])
def test_unfamiliar_in_the_inference_protocol(photo_server, triton):
    target = photo_server.target if triton is triton_grpc else photo_server.url[7:]
    client = triton.InferenceServerClient(target)
    files = triton.InferInput("images", [2], "BYTES")
    files.set_data_from_numpy(np.array([DISC, FLOWER], object))
    result = client.infer("shapes", [files])
    assert result.as_numpy("unfamiliar").tolist() == [False, True]
    assert result.as_numpy("probabilities").argmax(axis=1)[0] == 0
    only = client.infer("shapes", [files], outputs=[triton.InferRequestedOutput("unfamiliar")])
    assert only.as_numpy("probabilities") is None


def test_many_files_keep_their_order(photo_server, monkeypatch):
    files = [saved(picture(at, KINDS[at % 3])) if at != 70 else b"" for at in range(120)]
    monkeypatch.setattr("sartor_client.inputs.FILES_PER_BATCH", 1024)
    with photo_server.client() as client:
        together = client.classify_batch(files, pictures=True)
        assert list(together.errors) == [70]
        for at in (0, 50, 71, 119):
            alone = client.classify(files[at], pictures=True)
            assert np.array_equal(together[at].picture, alone.picture)
            assert together[at].confidence == pytest.approx(alone.confidence, abs=1e-5)


def test_only_new_photos_are_computed_and_copies_are_noticed(home, tmp_path):
    def cached():
        with closing(sqlite3.connect(home / "cache/features.sqlite")) as database:
            return database.execute("SELECT count(*) FROM checked").fetchone()[0]

    data, before = shutil.copytree(home / "shapes", tmp_path / "moved"), cached()
    for at in range(3):
        Image.open(data / f"train/disc/{at}.jpg").resize((200, 150)).save(
            data / f"test/disc/{at}.jpg"
        )
    told = train(data, tmp_path / "again.onnx").stderr
    assert 3 <= cached() - before <= 6  # the float check may get other photos too
    assert "Preparing" not in told
    assert "3 of the 63 test images have copies" in told


@pytest.mark.long
def test_a_damaged_cache_is_rebuilt(home, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "SARTOR_CACHE", str(cache := shutil.copytree(home / "cache", tmp_path / "c"))
    )
    with closing(sqlite3.connect(cache / "features.sqlite")) as database, database:
        for key, result in database.execute("SELECT * FROM checked").fetchall()[::9]:
            flipped = result[:3] + bytes([result[3] ^ 0x20]) + result[4:]
            database.execute("UPDATE checked SET result = ? WHERE key = ?", [flipped, key])
    for file in cache.glob("backbones/*/*.onnx"):
        (content := bytearray(file.read_bytes()))[len(content) // 2] ^= 0x40
        file.write_bytes(content)
    assert "Preparing" in train(home / "shapes", tmp_path / "again.onnx").stderr
    assert card_of(tmp_path / "again.onnx").metrics["test_accuracy"] > 0.95


@pytest.mark.long
def test_few_and_unequal_photos_with_a_backbone_in_a_folder(home, tmp_path):
    data = shutil.copytree(home / "shapes", tmp_path / "few")
    for file in [*sorted(data.glob("train/square/*"))[4:], *sorted(data.glob("train/disc/*"))[10:]]:
        file.unlink()
    (data / "train/disc/empty.jpg").touch()
    folder = shutil.copytree(backbones.find(backbones.ANY_SIZE).folder, tmp_path / "weights")
    assert "empty.jpg" in train(data, tmp_path / "m.onnx", "--backbone", folder).stderr
    card = card_of(tmp_path / "m.onnx")
    assert (card.recipe["source"], card.metrics["test_accuracy"] > 0.9) == ("weights", True)


@pytest.mark.long
def test_small_grey_images_can_have_a_backbone_too(home, small_npz, tmp_path, serve):
    arrays = {name: it[:100] for name, it in np.load(small_npz).items()}
    np.savez(data := tmp_path / "grey.npz", **arrays)
    train(data, tmp_path / "m.onnx", "--model", "pretrained")
    server = serve(tmp_path / "m.onnx")
    assert sartor_json("evaluate", "--target", server.target, "--data", data)["accuracy"] > 0.5
    with server.client() as client:
        assert client.classify(png(arrays["x_test"][2])).label == "1"


def test_offline_the_error_says_what_to_do(home, tmp_path):
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    command = [*SARTOR, "train", "--data", home / "shapes", "--out", tmp_path / "m.onnx"]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "--backbone FOLDER" in result.stderr
    assert "--model cnn" in result.stderr


def test_audit_finds_what_was_planted_and_changes_nothing(home, tmp_path, monkeypatch):
    monkeypatch.setattr(backbones, "side_for", lambda _: SMALL[1])
    monkeypatch.setattr(backbones, "LARGE", backbones.ANY_SIZE)
    data = shutil.copytree(home / "shapes", tmp_path / "data")
    wrong = [
        (data / f"train/disc/{at}.jpg").rename(data / f"train/square/w{at}.jpg") for at in (1, 2)
    ]
    Image.open(data / "train/square/5.jpg").resize((320, 240)).save(data / "test/square/<b>.png")
    shutil.copy(data / "train/disc/7.jpg", data / "train/disc/copy.jpg")
    for at in range(20):
        (data / f"train/disc/bad{at}.jpg").write_bytes(b"not a photo")
    before = {file: file.read_bytes() for file in data.rglob("*.*")}

    result = sartor_json("audit", "--data", data, "--report", tmp_path / "audit.html")
    found = {(it["path"], it["label"], it["suggested"]) for it in result["suspects"][:2]}
    assert found == {(str(file), "square", "disc") for file in wrong}
    groups = [[os.path.relpath(it["path"], data) for it in group] for group in result["duplicates"]]
    assert groups == [
        ["train/disc/7.jpg", "train/disc/copy.jpg"],
        ["train/square/5.jpg", "test/square/<b>.png"],
    ]
    assert len(result["unreadable"]) == 20
    assert "&lt;b&gt;.png" in (tmp_path / "audit.html").read_text()
    assert "1 span two parts" in sartor("audit", "--data", data).stdout
    assert before == {file: file.read_bytes() for file in data.rglob("*.*")}


def test_audit_of_small_images_uses_their_pixels(fashion, here):
    kept = fashion[np.isin(fashion.labels, [1, 8, 9])][:600]
    images, labels = kept.images.copy(), kept.labels.copy()
    labels[5], images[9], labels[9] = 1 if labels[5] != 1 else 8, images[3], labels[3]
    np.savez("data.npz", x=images, y=labels)
    result = sartor_json("audit", "--data", "data.npz")
    assert "data.npz, image 5" in [it["path"] for it in result["suspects"][:2]]
    assert [[it["path"][-1] for it in group] for group in result["duplicates"]] == [["3", "9"]]


def test_audit_gives_no_all_clear_for_a_label_that_it_cannot_judge(fashion, here):
    kept = fashion[np.isin(fashion.labels, [1, 8])][:100]
    np.savez("data.npz", x=kept.images, y=[5, *kept.labels[1:]])
    result = sartor_json("audit", "--data", "data.npz")
    assert [it["path"] for it in result["unjudged"]] == ["data.npz, image 0"]
    assert "could not be judged: 1" in sartor("audit", "--data", "data.npz").stdout
