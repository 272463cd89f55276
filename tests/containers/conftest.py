import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from sartor_core.datasets import fashion_mnist
from tests.containers import stand_ins
from tests.containers.engine import Engine, private_engine
from tests.containers.processes import succeeds
from tests.containers.stack import TAG, Stack
from tests.containers.tools import Tools

_BUILD_SECONDS = 1800


@pytest.fixture(scope="session")
def scratch() -> Iterator[Path]:
    """Name a folder in CONTAINERS_CACHE to keep tools and image layers for the next run."""
    if kept := os.environ.get("CONTAINERS_CACHE"):
        yield Path(kept).resolve()
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)


@pytest.fixture(scope="session")
def tools(scratch: Path) -> Tools:
    return Tools(scratch / "tools")


@pytest.fixture(scope="session")
def engine(scratch: Path, tools: Tools) -> Iterator[Engine]:
    """An engine that holds both images, freshly built."""
    if succeeds("docker", "info"):
        yield from _users_engine(tools)
    elif os.geteuid() == 0 and all(map(shutil.which, ["dockerd", "debootstrap", "ip"])):
        yield from _own_engine(scratch / "engine", tools)
    else:
        pytest.fail("Start Docker; or run as root, with docker.io, debootstrap and iproute2.")


def _users_engine(tools: Tools) -> Iterator[Engine]:
    has_plugin = succeeds("docker", "compose", "version")
    engine = Engine(["docker", "compose"] if has_plugin else [str(tools.find("docker-compose"))])
    Stack(engine).compose("build", timeout=_BUILD_SECONDS)
    yield engine
    engine.docker("rmi", f"sartor:{TAG}", f"sartor-train:{TAG}")


def _own_engine(data: Path, tools: Tools) -> Iterator[Engine]:
    compose, env = tools.find("docker-compose"), stand_ins.build_arguments()
    with private_engine(data, compose, isolated=False) as engine:
        stand_ins.make_base(engine)
        files = ["-f", "docker-compose.yml", "-f", Path(__file__).with_name("host-network.yml")]
        for service in ("server", "train"):  # in turn, so that they share their first layers
            Stack(engine, env).compose(*files, "build", service, timeout=_BUILD_SECONDS)
    with private_engine(data, compose, isolated=True) as engine:
        yield replace(engine, env=engine.env | env)


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A copy of Fashion-MNIST that the containers' user may read."""
    folder = tmp_path_factory.mktemp("fashion-mnist")
    folder.chmod(0o755)
    for source in (fashion_mnist.DEBIAN_FOLDER, fashion_mnist.cache_folder()):
        for file in source.glob("*-ubyte*"):
            Path(shutil.copy(file, folder)).chmod(0o644)
    assert any(folder.iterdir()), "run `make data` first"
    return folder


@pytest.fixture(scope="module")
def stack(engine: Engine, data_folder: Path) -> Iterator[Stack]:
    """Each module starts as a fresh clone does, with no container and no volume."""
    yield Stack(engine, {"FASHION_MNIST": str(data_folder)})
    # Compose removes only the volumes in use, and the folder takes the place of one.
    Stack(engine, {"FASHION_MNIST": ""}).compose("--profile", "*", "down", "--volumes")
    assert TAG not in engine.docker("volume", "ls")
