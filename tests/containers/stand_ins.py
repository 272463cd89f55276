"""Images made on this machine, in place of those that a registry would give."""

import ast
import os
import shutil
import ssl
import sys
import tempfile
from pathlib import Path

from tests.containers.engine import Engine
from tests.containers.processes import run

BASE, PROMETHEUS = "sartor-stand-in-python", "sartor-stand-in-prometheus"
_INDEX = "srv/index"


def build_arguments() -> dict[str, str]:
    local_torch = {"TORCH_INDEX": f"file:///{_INDEX}", "TORCHVISION": ""}
    return {"BASE": BASE} | (local_torch if _torch_wheels() else {})


def make_base(engine: Engine) -> None:
    """Debian with Python, which trusts the certificates and uses the index that pip here does."""
    if engine.docker("images", "--quiet", BASE):
        return
    with tempfile.TemporaryDirectory() as scratch:
        root, archive, settings = Path(scratch, "root"), Path(scratch, "root.tar"), _pip_settings()
        bootstrap = ["debootstrap", "--variant=minbase", "--include=python3,python3-venv"]
        run("unshare", "--mount", *bootstrap, "bookworm", root, timeout=900)
        shutil.rmtree(root / "var/cache/apt")
        # The official image has no bytecode either, and that shows in the time to start.
        for folder in list((root / "usr/lib").rglob("__pycache__")):
            shutil.rmtree(folder)

        pip_conf = ["[global]"]
        if bundle := settings.get("cert") or ssl.get_default_verify_paths().cafile:
            shutil.copy(bundle, root / "etc/ssl/pip.pem")
            pip_conf.append("cert = /etc/ssl/pip.pem")
        if index := settings.get("index-url"):
            pip_conf.append(f"index-url = {index}")
        (root / "etc/pip.conf").write_text("\n".join(pip_conf))
        _write_index(root / _INDEX / "torch", _torch_wheels())

        run("tar", "-cf", archive, "-C", root, ".")
        engine.docker("import", "--change", f"ENV PATH=/usr/sbin:{os.defpath}", archive, BASE)


def make_prometheus(engine: Engine, program: Path) -> None:
    """The real program, with the user and the data folder of the official image."""
    with tempfile.TemporaryDirectory() as context:
        shutil.copy(program, context)
        Path(context, "Dockerfile").write_text(
            f"FROM {BASE}\n"
            "COPY prometheus /usr/bin/\n"
            "RUN install -d -o nobody /prometheus\n"
            "USER nobody\n"
        )
        engine.docker("build", "--network=none", "--tag", PROMETHEUS, context)


def _pip_settings() -> dict[str, str]:
    lines = run(sys.executable, "-m", "pip", "config", "list").splitlines()
    lines.sort(key=lambda line: line.startswith(":env:"))  # the environment has the last word
    pairs = (line.split("=", 1) for line in lines)
    return {name.rpartition(".")[2]: ast.literal_eval(value) for name, value in pairs}


def _torch_wheels() -> list[Path]:
    folders = _pip_settings().get("find-links", "").split()
    return [wheel for folder in folders for wheel in Path(folder).glob("torch-*+cpu-*.whl")]


def _write_index(folder: Path, wheels: list[Path]) -> None:
    folder.mkdir(parents=True)
    for wheel in wheels:
        shutil.copy(wheel, folder)
    links = "".join(f'<a href="{wheel.name}">{wheel.name}</a>' for wheel in wheels)
    (folder / "index.html").write_text(f"<!DOCTYPE html>{links}")
