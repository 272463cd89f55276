"""Small colour images, from every form of data to every interface."""

import json

import numpy as np
import pytest
from PIL import Image

from sartor_client import BadInput
from sartor_core.statistics.drift import pixel_drift
from tests.harness import Server, card_of, labels_of_files, png, sartor, sartor_json
from tests.shapes import COLOURS, picture, saved, small_colours

IMAGES, NAMES = small_colours(900)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colour")
    np.savez(folder / "data.npz", x=IMAGES, y=NAMES)
    sartor("train", "--data", folder / "data.npz", "--epochs", 20, "--out", folder / "m.onnx")
    return folder


@pytest.fixture(scope="module")
def colour_server(trained):
    yield (running := Server(trained / "m.onnx"))
    assert (running.stop(), running.complaints()) == (0, [])


@pytest.mark.parametrize(
    "flags",
    [
        ["--model", "cnn", "--epochs", 3, "--width", 0.3],
        ["--model", "template"],
        ["--features", "projections", "--epochs", 20],
        ["--resize", 8, "--epochs", 20, "--plot"],
    ],
    ids=lambda flags: str(flags[1]),
)
def test_every_model_learns_colours_and_reads_any_file(trained, tmp_path, flags):
    result = sartor_json(
        "train", "--data", trained / "data.npz", "--out", tmp_path / "m.onnx", *flags
    )
    assert result["test_accuracy"] > 0.97
    files = [saved(picture(1, colour=it, size=(300, 300))) for it in COLOURS.values()]
    assert labels_of_files(result["path"], files).tolist() == list(COLOURS)


def test_each_form_of_the_data_gives_the_same_images(here):
    images, names = IMAGES[:60], NAMES[:60]
    np.savez("first.npz", x=images.transpose(0, 3, 1, 2) / 255, y=names)
    for at, (image, name) in enumerate(zip(images, names, strict=True)):
        (here / "files" / name).mkdir(parents=True, exist_ok=True)
        (here / "files" / name / f"{at}.png").write_bytes(png(image))
    for data in ("first.npz", "files"):
        sartor("train", "--data", data, "--epochs", 20, "--out", "m.onnx")
        card = card_of("m.onnx")
        assert (card.model, card.shape) == ("softmax", (16, 16, 3))
        assert all(np.array_equal(card.pixels_of(png(it)), it) for it in images)
        sartor("show", "--data", data)
        sartor("train", "--data", data, "--epochs", 20, "--out", "m.onnx", "--grey")
        assert card_of("m.onnx").shape == (16, 16)


def test_one_ink_on_paper_is_grey(here, fashion):
    inked = np.rint(255 - fashion.images[:100, ..., None] * [1, 0.8, 0.2]).astype(np.uint8)
    np.savez("ink.npz", x=inked, y=fashion.labels[:100])
    sartor("train", "--data", "ink.npz", "--epochs", 5, "--out", "m.onnx")
    assert card_of("m.onnx").shape == (28, 28)


def test_the_sdk(colour_server):
    with colour_server.client() as client:
        assert client.classify_batch(IMAGES).labels == NAMES.tolist()
        assert client.classify_batch(list(IMAGES[:5])).labels == NAMES[:5].tolist()
        assert [it.labels[0] for it in client.stream(iter(IMAGES[:9]))] == NAMES[:9].tolist()
        for image in (IMAGES[1], Image.fromarray(IMAGES[1]), png(IMAGES[1])):
            answer = client.classify(image, pictures=True)
            assert (answer.label, answer.unfamiliar) == ("green", False)
            assert np.array_equal(answer.picture, IMAGES[1])
        with pytest.raises(BadInput, match="takes RGB images"):
            client.classify(IMAGES[0, ..., 0])
        with pytest.raises(BadInput, match="channels last"):
            client.classify(IMAGES[0].transpose(2, 0, 1))


def test_a_grey_model_refuses_colour_pixels(client):
    with pytest.raises(BadInput, match="takes grey images"):
        client.classify(np.zeros((28, 28, 3), np.uint8))


def test_rest(colour_server):
    def infer(images):
        tensor = {"name": "images", "datatype": "UINT8", "shape": images.shape}
        body = json.dumps({"inputs": [tensor | {"data": images.tolist()}]}).encode()
        return json.loads(colour_server.http("/v2/models/m/infer", body)[1])

    assert json.loads(colour_server.http("/v2/models/m")[1])["inputs"][0]["shape"] == [
        -1,
        16,
        16,
        3,
    ]
    assert np.reshape(infer(IMAGES[:3])["outputs"][0]["data"], (3, 3)).argmax(1).tolist() == [
        0,
        1,
        2,
    ]
    assert "not 3×16×16" in infer(IMAGES[:3].transpose(0, 3, 1, 2))["error"]


def test_bgr_is_diagnosed_and_drifts(trained, colour_server, here):
    np.savez("bgr.npz", x=IMAGES[NAMES == "red"][..., ::-1], y=NAMES[NAMES == "red"])
    result = sartor_json("evaluate", "--target", colour_server.target, "--data", "bgr.npz")
    assert "BGR" in result["notes"][0]
    expected = card_of(trained / "m.onnx").input_statistics
    assert (
        pixel_drift(expected, IMAGES)
        < 0.3
        < pixel_drift(expected, IMAGES[NAMES == "red"][..., ::-1])
    )
