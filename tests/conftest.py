import os

# As the command sets them. Threads that spin make two test processes on two cores ten times slower.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("GOMP_SPINCOUNT", "10000")

import shutil
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from sartor_core import datasets
from sartor_core.inference.session import Session
from sartor_training.pretrained import backbones
from tests.harness import Server, sartor

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Also run what is slow or downloads much.")
    parser.addoption("--containers", action="store_true", help="Build and run the containers.")
    parser.addoption("--cluster", action="store_true", help="Also run them as Kubernetes pods.")


def pytest_collection_modifyitems(config, items):
    commands = {
        "long": "make test-long",
        "containers": "make containers",
        "cluster": "make cluster",
    }
    for marker, command in commands.items():
        if not config.getoption(f"--{marker}"):
            for item in items:
                if item.get_closest_marker(marker):
                    item.add_marker(pytest.mark.skip(reason=f"run by `{command}`"))


@pytest.fixture(scope="session", autouse=True)
def no_large_download(request):
    if not request.config.getoption("--long"):
        backbones.LARGE = "only a long test may download 1.5 GB"


@pytest.fixture(scope="session")
def fashion():
    """The 10,000 real test images."""
    return datasets.load("fashion-mnist", "test")


@pytest.fixture(scope="session")
def small_npz(tmp_path_factory, fashion):
    training = datasets.load("fashion-mnist", "train")[:2000]
    path = tmp_path_factory.mktemp("data") / "small.npz"
    arrays = {"x_train": training.images, "y_train": training.labels}
    np.savez(path, **arrays, x_test=fashion.images[:500], y_test=fashion.labels[:500])
    return path


@pytest.fixture(scope="session")
def models(tmp_path_factory, small_npz, fashion):
    """A folder with a good model, a weaker one, a costly one and one of another size."""
    folder = tmp_path_factory.mktemp("models")
    small = ["--data", small_npz, "--labels", ",".join(fashion.classes), "--epochs", 1]
    for name, flags in {
        "softmax": [],
        "template": ["--model", "template"],
        "cnn": ["--model", "cnn", *small],
        "glyphs": ["--data", "glyphs"],
    }.items():
        sartor("train", *flags, "--out", folder / f"{name}.onnx")
    return folder


@pytest.fixture(scope="session")
def expected(models, fashion):
    """The softmax model's probabilities for the test set, computed without a server."""
    return Session((models / "softmax.onnx").read_bytes()).run(fashion.images)


def shared_server(models, *flags):
    running = Server(models, "--default-model", "softmax", *flags)
    yield running
    assert running.stop() == 0
    assert not running.complaints()


@pytest.fixture(scope="session")
def server(models):
    """Shared by the tests that leave a server as they found it."""
    yield from shared_server(models)


@pytest.fixture(scope="session")
def grpcio_server(models):
    yield from shared_server(models, "--grpc-stack", "grpcio")


@pytest.fixture(params=["h2corn", "grpcio"])
def stack(request):
    return request.param


@pytest.fixture
def each_server(request, stack):
    """The shared server, once with each gRPC stack."""
    return request.getfixturevalue("server" if stack == "h2corn" else "grpcio_server")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture
def serve():
    started = []

    def start(*arguments, **options):
        started.append(Server(*arguments, **options))
        return started[-1]

    yield start
    for running in started:
        running.stop(signal.SIGKILL)


@pytest.fixture
def serve_each(serve, stack):
    """As `serve`, once with each gRPC stack."""
    return lambda *arguments, **options: serve(*arguments, "--grpc-stack", stack, **options)


@pytest.fixture
def folder(tmp_path, models):
    """A folder to change, holding the softmax model as shop/1."""
    (tmp_path / "served/shop/1").mkdir(parents=True)
    shutil.copy(models / "softmax.onnx", tmp_path / "served/shop/1/model.onnx")
    return tmp_path / "served"
