"""Files as other tools export them: each answers as its own pipeline does, or says why not."""

import http.server
import json
import os
import subprocess
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from sartor_core.files import read_names
from sartor_core.inference.session import Session
from tests.harness import SARTOR, card_of, labels_of_files, sartor
from tests.shapes import COLOURS, picture, saved

pytestmark = pytest.mark.usefixtures("here")

OUT, NAMES = "models/net.onnx", list(COLOURS)  # blue, green, red
FILES = [saved(picture(at, colour=COLOURS[name])) for at, name in enumerate(NAMES)]
RGB, BGR = np.eye(3)[::-1], np.eye(3)  # from a channel to the class of its colour
node = helper.make_node


def tints(weights, before=(), after=(), outputs=(), opset=17, kind=TensorProto.FLOAT, **metadata):
    """Scores are the channels' means times `weights`. `before` turns x into `pixels`."""
    nodes = [
        *(before or [node("Identity", ["x"], ["pixels"])]),
        node("GlobalAveragePool", ["pixels"], ["means"]),
        node("Flatten", ["means"], ["flat"]),
        node("MatMul", ["flat", "W"], ["raw"]),
        *(after or [node("Identity", ["raw"], ["scores"])]),
    ]
    described = [("scores", kind, [1, weights.shape[1]]), *outputs]
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", kind, [1, 3, 32, 32])],
        [helper.make_tensor_value_info(*output) for output in described],
        [numpy_helper.from_array(weights.astype(helper.tensor_dtype_to_np_dtype(kind)), "W")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, "net.onnx")
    return model


def import_(*flags, **options):
    return sartor("import", "net.onnx", *flags, **options).stderr


def write_photos(make):
    for at in range(30):
        Path("photos", name := NAMES[at % 3]).mkdir(parents=True, exist_ok=True)
        make(at, name).save(f"photos/{name}/{at}.png")


def with_other_edges(at, name):
    image = picture(at, colour=COLOURS[NAMES[(at + 1) % 3]], size=(400, 80))
    image.paste(Image.new("RGB", image.size, COLOURS[NAMES[(at + 1) % 3]]), (0, 4))
    image.paste(
        picture(at, colour=COLOURS[name], size=(30, 30)).crop((11, 11, 19, 19)).resize((80, 80)),
        (160, 0),
    )
    return image


def test_ultralytics_files_keep_their_names_and_crop_even_unsorted_in_float16():
    about = {"author": "Ultralytics", "imgsz": "[32, 32]", "names": str(dict(enumerate(NAMES)))}
    model = tints(50 * RGB, kind=TensorProto.FLOAT16, task="classify", **about)
    model.graph.node.reverse()
    onnx.save(model, "net.onnx")
    import_()
    files = [saved(with_other_edges(at, name)) for at, name in enumerate(NAMES)]
    assert labels_of_files(OUT, files).tolist() == NAMES
    tints(RGB, task="detect", **about)
    assert "'detect', not a classifier" in import_(status=2)


@pytest.mark.parametrize(("weights", "order"), [(BGR, "--bgr"), (RGB, "--rgb")])
def test_data_finds_the_channel_order_and_the_framing(weights, order):
    tints(50 * weights)
    write_photos(with_other_edges)
    told = import_("--input-max", 1, "--labels", ",".join(NAMES), "--data", "photos")
    assert f"Chose {order} --framing subject." in told
    assert labels_of_files(OUT, [saved(with_other_edges(2, "red"))]).tolist() == ["red"]


def test_the_mean_is_in_the_models_own_order():
    tints(BGR)
    import_("--input-max", 255, "--bgr", "--mean", "100,0,0")
    red, green, blue = 9, 10, 111
    scores = Session(Path(OUT).read_bytes()).run(np.full((1, 32, 32, 3), [red, green, blue], "B"))
    np.testing.assert_allclose(np.log(scores[0] / scores[0, 0]), [0, -1, -2], atol=1e-3)


def test_one_score_is_the_second_of_two_classes_if_it_is_known_to_be():
    redness = np.array([[5.0], [0], [-5]])
    tints(redness, after=[node("Sigmoid", ["raw"], ["scores"])])
    import_("--input-max", 1, "--labels", "blue,red")
    image = np.full((1, 32, 32, 3), [102, 0, 51], np.uint8)
    expected = [[1 / (1 + np.e), np.e / (1 + np.e)]]
    np.testing.assert_allclose(Session(Path(OUT).read_bytes()).run(image), expected, atol=1e-5)

    tints(redness)
    assert "regression" in import_("--input-max", 1, "--out", OUT, status=2)
    import_("--input-max", 1, "--output", "logits", "--out", OUT)
    np.testing.assert_allclose(Session(Path(OUT).read_bytes()).run(image), expected, atol=1e-5)


def test_an_old_custom_vision_file():
    scaler = node("ImageScaler", ["x"], ["pixels"], scale=0.1, bias=[-1.0, 0.0, 1.0])
    metadata = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
    tints(BGR, [scaler], [node("Softmax", ["raw"], ["scores"])], opset=7, **metadata)
    import_()
    image = np.full((1, 32, 32, 3), [20, 40, 45], np.uint8)
    own_input = {"x": np.float32(image[..., ::-1]).transpose(0, 3, 1, 2)}
    [expected] = onnxruntime.InferenceSession("net.onnx").run(None, own_input)
    np.testing.assert_allclose(Session(Path(OUT).read_bytes()).run(image), expected, atol=1e-5)


def test_low_sigmoids_for_every_class_are_no_confidence():
    tints(-10 * (1 - RGB) - 5 * RGB, after=[node("Sigmoid", ["raw"], ["scores"])])
    import_("--input-max", 1, "--output", "probabilities")
    scores = Session(Path(OUT).read_bytes()).run(np.full((1, 32, 32, 3), [255, 90, 90], np.uint8))
    assert (scores.argmax(), scores.max() < 0.35) == (2, True)


def test_what_is_no_classifier_is_refused_in_plain_words():
    tints(RGB, after=[node("Sigmoid", ["raw"], ["scores"])])
    assert "multi-label" in import_("--input-max", 1, status=2)
    tints(RGB, **{"CustomVision.Postprocess.Method": "ClassificationMultiLabel"})
    assert "multi-label" in import_("--input-max", 1, status=2)
    tints(RGB, outputs=[("pixels", TensorProto.FLOAT, [1, 3, 32, 32])])
    assert "boxes or pictures" in import_("--input-max", 1, "--scores", "pixels", status=2)
    Path("net.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in import_(status=2)
    tints(RGB, [node("Affine", ["x"], ["pixels"])], opset=7)
    told = import_("--input-max", 1, status=2)
    assert "Affine" in told and "%s" not in told and ".h:" not in told


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0 blue\n1 sea green\n", ["blue", "sea green"]),
        ("\ufeff1: b\r\n0: a\r\n\r\n", ["a", "b"]),
        ("0 cm\n1 cm\n", ["0 cm", "1 cm"]),
        ("1 cent\n2 cents\n", ["1 cent", "2 cents"]),
        ("a, b\n", ["a", "b"]),
        ("a, b\nc\n", ["a, b", "c"]),
    ],
)
def test_files_of_names(text, names):
    Path("names, new.txt").write_text(text, "utf-8")
    assert read_names("names, new.txt")[0] == names


def test_a_repeated_name_gets_its_number():
    tints(50 * RGB)
    import_("--input-max", 1, "--labels", "crane,heron,crane")
    assert card_of(OUT).labels == ["crane", "heron", "crane (2)"]


class Hub(http.server.BaseHTTPRequestHandler):
    """Has a config.json under refs/pr/1, and no weights."""

    def do_HEAD(self):
        is_there = self.path.endswith("config.json") and "/refs%2Fpr%2F1/" in self.path
        error = "EntryNotFound" if "safetensors" in self.path else "RevisionNotFound"
        status, error = (401, "GatedRepo") if "gated" in self.path else (404, error)
        body = json.dumps({"architecture": "resnet18"}).encode()
        self.send_response(200 if is_there else status)
        headers = {"X-Repo-Commit": "a" * 40, "ETag": "b", "Content-Length": len(body)}
        for name, value in (headers | {"X-Error-Code": error}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_GET = do_HEAD


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a/gated", "HF_TOKEN"),
        ("a/b@v2", "no such revision"),
        ("a/b@refs/pr/1", "has no model.safetensors"),
    ],
)
def test_the_hubs_refusals_keep_their_cause(name, cause, here):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        places = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": str(here)}
        for _ in range(2):  # the second time, the client remembers what is missing
            command = [*SARTOR, "import", f"hf:{name}"]
            result = subprocess.run(
                command, env=os.environ | places, capture_output=True, text=True
            )
            assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
        hub.shutdown()
