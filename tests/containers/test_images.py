"""What the two images hold."""

import os
import re

import pytest

from tests.containers.engine import Engine
from tests.containers.processes import ROOT
from tests.containers.stack import TAG

pytestmark = [pytest.mark.containers, pytest.mark.timeout(3600)]

SERVE, TRAIN = f"sartor:{TAG}", f"sartor-train:{TAG}"


def shell(engine: Engine, image: str, script: str) -> str:
    return engine.docker("run", "--rm", "--network=none", "--entrypoint=sh", image, "-c", script)


def test_the_serving_image_adds_at_most_400_mb_to_its_base(engine: Engine) -> None:
    default = re.findall(r"ARG BASE=(\S+)", (ROOT / "Dockerfile").read_text())[0]
    base = (os.environ | engine.env).get("BASE", default)
    # Engines differ on whether an image's "size" is compressed, so count the files.
    base_bytes, serve_bytes, train_bytes = (
        int(shell(engine, image, "du -sxb / 2>/dev/null | cut -f1"))
        for image in (base, SERVE, TRAIN)
    )
    serve, train = (serve_bytes - base_bytes) / 1e6, (train_bytes - base_bytes) / 1e6
    print(f"\nAdded to the base: {serve:.0f} MB to serve, {train:.0f} MB to train")
    assert serve <= 400


def test_the_serving_image_has_no_torch_and_no_compiler(engine: Engine) -> None:
    packages = shell(engine, SERVE, "ls /opt/sartor/lib/*/site-packages").split()
    assert "onnxruntime" in packages
    assert not {"torch", "pip"} & set(packages)
    assert shell(engine, SERVE, "command -v cc gcc clang || true") == ""


def test_the_training_image_has_the_cpu_build_of_torch(engine: Engine) -> None:
    assert shell(engine, TRAIN, "python -c 'import torch; print(torch.version.cuda)'") == "None"


def test_the_locks_meet_every_requirement(engine: Engine) -> None:
    expected = "No broken requirements found."
    if engine.env.get("TORCHVISION") == "":  # the stand-in for PyTorch's index has none
        expected = r"timm \S+ requires torchvision, which is not installed."
    assert re.fullmatch(expected, shell(engine, TRAIN, "pip check || true"))


@pytest.mark.parametrize("image", [SERVE, TRAIN])
def test_nothing_runs_as_root(engine: Engine, image: str) -> None:
    assert shell(engine, image, "id -u") == "10001"
