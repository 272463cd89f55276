import numpy as np
import onnx
import pytest
import torch
from scipy.special import softmax
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import nn

from sartor_core.model import model_file
from sartor_server.models.discovery import Slot
from sartor_server.models.served_model import ServedModel
from tests.harness import outside_data, sartor

pytestmark = pytest.mark.filterwarnings("ignore")


def imported(source, out, *flags):
    sartor("import", source, "--out", out, *flags)
    return ServedModel(Slot("imported", 1), out.read_bytes())


def export(network, shape, path, free_batch=True):
    axes = {"x": {0: "n"}} if free_batch else None
    example = (torch.zeros(1, *shape),)
    torch.onnx.export(
        network.eval(), example, path, input_names=["x"], dynamic_axes=axes, dynamo=False
    )


def test_the_model_zoos_digits_in_one_batch(tmp_path, serve):
    zoo = outside_data("onnx-mnist-8")

    def stored(kind):
        files = sorted(zoo.glob(f"test_data_set_*/{kind}_0.pb"))
        return np.concatenate([onnx.numpy_helper.to_array(onnx.load_tensor(it)) for it in files])

    assert (
        "sartor import"
        in sartor("serve", zoo / "model.onnx", "--port", 0, "--http-port", 0, status=2).stderr
    )
    assert "--input-max" in sartor("import", zoo / "model.onnx", status=2).stderr
    told = sartor(
        "import", zoo / "model.onnx", "--input-max", 255, "--out", tmp_path / "digits.onnx"
    )
    assert "unverified" in told.stderr
    with serve(tmp_path).client() as client:
        answers = client.classify_batch(stored("input")[:, 0].astype(np.uint8))
    assert answers.labels == ["2", "0", "9"]
    np.testing.assert_allclose(answers.probabilities, softmax(stored("output"), axis=1), atol=1e-4)


@pytest.mark.parametrize("free_batch", [True, False])
@pytest.mark.parametrize(
    ("shape", "head"),
    [((1, 28, 28), nn.Identity()), ((28, 28, 1), nn.LogSoftmax(1)), ((784,), nn.Softmax(1))],
)
def test_pytorch_exports_with_external_weights(tmp_path, fashion, shape, head, free_batch):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Flatten(), nn.Linear(784, 20), nn.ReLU(), nn.Linear(20, 10))
    export(nn.Sequential(body, head), shape, source := tmp_path / "net.onnx", free_batch)
    onnx.save(onnx.load(source), source, save_as_external_data=True, location="net.data")
    model = imported(source, tmp_path / "out.onnx", "--input-max", 1, "--mean", 0.3, "--std", 0.4)
    inputs = (torch.from_numpy(fashion.images[:70]) / 255 - 0.3) / 0.4
    np.testing.assert_allclose(
        model.runner.session.run(fashion.images[:70]), body(inputs).softmax(1).detach(), atol=1e-5
    )


def test_a_scikit_learn_export_is_measured(tmp_path, fashion):
    X = fashion.images.reshape(-1, 784).astype(np.float32) / 255
    fitted = LogisticRegression(max_iter=20).fit(X[:500], fashion.labels[:500])
    onnx.save(to_onnx(fitted, X[:1]), source := tmp_path / "sk.onnx")
    model = imported(source, tmp_path / "out.onnx", "--input-max", 1, "--data", "fashion-mnist")
    assert model.card.labels == fashion.classes
    assert model.card.metrics["test_accuracy"] == pytest.approx(
        fitted.score(X, fashion.labels), abs=2e-4
    )


class CentredOnItsBatch(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean())


def test_answers_never_depend_on_the_batch(tmp_path, fashion):
    export(CentredOnItsBatch(784, 10), (784,), source := tmp_path / "net.onnx")
    model = imported(source, tmp_path / "out.onnx", "--input-max", 1)
    np.testing.assert_allclose(
        model.runner.session.run(fashion.images[:9])[:1],
        model.runner.session.run(fashion.images[:1]),
        atol=1e-6,
    )


def test_what_cannot_be_known_is_asked_for(tmp_path):
    export(nn.Sequential(nn.Linear(784, 3), nn.Sigmoid()), (784,), source := tmp_path / "net.onnx")
    command = ["import", source, "--input-max", 1, "--out", out := tmp_path / "out.onnx"]
    assert "--output" in sartor(*command, status=2).stderr
    command += ["--output", "probabilities"]
    assert "3 classes" in sartor(*command, "--labels", "a,b", status=2).stderr
    sartor(*command, "--labels", "a,b,c")
    assert model_file.unseal(out.read_bytes())[0].labels == ["a", "b", "c"]
    export(nn.Flatten(), (2, 8, 8), source)
    assert "one or three channels" in sartor(*command, status=2).stderr


def test_an_svm_without_probabilities_is_refused(tmp_path, fashion):
    X = fashion.images[:50].reshape(-1, 784).astype(np.float32)
    onnx.save(
        to_onnx(SVC().fit(X, fashion.labels[:50] > 4), X[:1]), source := tmp_path / "svc.onnx"
    )
    assert "probability=True" in sartor("import", source, "--input-max", 255, status=2).stderr
