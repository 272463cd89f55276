"""An imported model gives the answers that its file gives, under the right names."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from sartor_core.inference.session import Session
from tests.core.forms import write_folder, write_npz
from tests.harness import card_of, labels_of_files, png, sartor, sartor_json
from tests.training.foreign_models import fitted_weights, linear

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("here")]

OUT = "out.onnx"


def import_(source, *flags, **options):
    return sartor("import", source, "--input-max", 1, "--out", OUT, *flags, **options)


def probabilities(images):
    with open(OUT, "rb") as file:  # noqa: PTH123
        return Session(file.read()).run(images)


def labels(images):
    return np.array(card_of(OUT).labels)[probabilities(images).argmax(axis=1)]


@pytest.fixture(scope="module")
def weights(fashion):
    return fitted_weights(fashion.images[5000:], fashion.labels[5000:])


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("names", [np.arange(1, 11), np.array(list("qwertyuiop"))])
@pytest.mark.parametrize("kind", [MLPClassifier(20, max_iter=30), SVC(probability=True)])
def test_labels_are_scikit_learns_own(fashion, kind, names, zipmap):
    X = fashion.images[:600].reshape(-1, 784).astype(np.float32) / 255
    fitted = kind.set_params(random_state=0).fit(X[:200], names[fashion.labels[:200]])
    onnx.save(to_onnx(fitted, X[:1], options={"zipmap": zipmap}), "sk.onnx")
    import_("sk.onnx")
    assert labels(fashion.images[:600]).tolist() == fitted.predict(X).astype(str).tolist()


def test_a_label_output_is_followed_or_the_file_is_refused(weights, fashion):
    def with_label(operator):
        nodes = [
            helper.make_node(operator, ["scores"], ["best"], axis=1, keepdims=0),
            helper.make_node("Add", ["best", "one"], ["label"]),
        ]
        return linear(weights, "net.onnx", nodes, [("label", TensorProto.INT64, ["N"])], one=1)

    import_(with_label("ArgMax"))
    assert labels(fashion.images[:3]).tolist() == ["10", "3", "2"]
    data = write_npz("data.npz", fashion[:200], y=fashion.labels[:200] + 1)
    import_("net.onnx", "--labels", ",".join(fashion.classes), "--data", data)
    assert card_of(OUT).metrics["test_accuracy"] > 0.7
    assert "would differ from its own" in import_(with_label("ArgMin"), status=2).stderr


def test_the_order_of_class_folders_is_found_or_named(weights, fashion, here, serve):
    names = sorted(map(str, range(2, 12)))  # 10, 11, 2, 3…
    data = write_folder(here / "data", fashion[:200], names)
    import_(linear(weights, "net.onnx"), "--data", data)
    assert (card_of(OUT).labels, card_of(OUT).metrics["test_accuracy"] > 0.7) == (names, True)

    data = write_folder(here / "shuffled", fashion[:200], list("qwertyuiop"))
    assert "--labels 'q,w,e,r,t,y,u,i,o,p'" in import_("net.onnx", "--data", data, status=2).stderr
    import_("net.onnx", "--labels", ",".join(sorted("qwertyuiop")))
    notes = sartor_json("evaluate", "--target", serve(OUT).target, "--data", data)["notes"]
    assert "q,w,e,r,t,y,u,i,o,p" in notes[0]


def test_the_scores_are_found_among_outputs_or_asked_for(weights, fashion):
    features = [helper.make_node("Relu", ["x"], ["features"])]
    outputs = [("features", TensorProto.FLOAT, ["N", 784])]
    import_(linear(weights, "net.onnx", features, outputs))
    assert labels(fashion.images[:3]).tolist() == ["9", "2", "1"]
    linear(weights, "net.onnx", features, outputs, scores="head")
    assert "--scores" in import_("net.onnx", status=2).stderr
    import_("net.onnx", "--scores", "head")
    assert len(card_of(OUT).labels) == 10


def test_the_newest_opset_is_converted_and_served(weights, fashion, serve):
    import_(linear(weights, "net.onnx", opset=onnx.defs.onnx_opset_version()))
    with serve(OUT).client() as client:
        assert client.classify_batch(fashion.images[:3]).labels == ["9", "2", "1"]


def test_what_the_server_would_refuse_is_not_imported(weights, here):
    private = [helper.make_node("Gelu", ["raw"], ["scores"], domain="com.microsoft")]
    model = onnx.load(linear(weights, "net.onnx", private, scores="raw"))
    model.graph.output[0].name, model.ir_version = "scores", 8
    onnx.save(model, "net.onnx")
    assert "['Gelu']" in import_("net.onnx", status=2).stderr
    assert not (here / OUT).exists()


def test_an_import_with_data_is_calibrated(weights, fashion):
    import_(linear(300 * weights, "net.onnx"), "--data", write_npz("data.npz", fashion[:1000]))
    answers = probabilities(fashion.images[1000:5000])
    accuracy = np.mean(answers.argmax(axis=1) == fashion.labels[1000:5000])
    assert answers.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


def test_a_model_of_whole_photos_gets_whole_photos(fashion, here):
    scenes = np.maximum(fashion.images, np.linspace(30, 140, 28).astype(np.uint8))
    linear(fitted_weights(scenes[5000:], fashion.labels[5000:]), "net.onnx")
    photos = [np.asarray(Image.fromarray(it).resize((112, 112))) for it in scenes[:100]]
    for at, (photo, label) in enumerate(zip(photos, fashion.labels, strict=False)):
        (place := here / "photos" / str(label)).mkdir(parents=True, exist_ok=True)
        (place / f"{at}.png").write_bytes(png(photo))
    import_("net.onnx", "--data", "photos")
    assert np.mean(labels_of_files(OUT, map(png, photos)).astype(int) == fashion.labels[:100]) > 0.7


def test_fill_is_kept_beside_data(weights, fashion):
    import_(linear(weights, "net.onnx"), "--data", write_npz("a.npz", fashion[:99]), "--fill", 0.8)
    assert card_of(OUT).preprocessing.fill == 0.8


def test_names_for_numbers_in_text_order_must_be_given_in_pairs(fashion, serve):
    X, y = fashion.images[:300].reshape(-1, 784).astype(np.float32) / 255, fashion.labels[:300] + 5
    fitted = MLPClassifier(20, max_iter=60, random_state=0).fit(X, y.astype(str))
    onnx.save(to_onnx(fitted, X[:1]), "sk.onnx")
    assert "10=NAME" in import_("sk.onnx", "--labels", ",".join(fashion.classes), status=2).stderr
    import_(
        "sk.onnx", "--labels", ",".join(f"{at}={it}" for at, it in enumerate(fashion.classes, 5))
    )
    assert labels(fashion.images[2:3]).tolist() == ["Trouser"]
    flags = ["--target", serve(OUT).target, "--data", write_npz("data.npz", fashion[:300], y=y)]
    assert sartor_json("evaluate", *flags)["accuracy"] == fitted.score(X, y.astype(str))
