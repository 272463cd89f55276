"""Finds programs on the PATH, or installs them from conda-forge into a scratch folder."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.containers.processes import run

_PACKAGES = {"kubectl": "kubernetes-client"}
_PACKAGES |= dict.fromkeys(["kubelet", "kube-proxy"], "kubernetes-node")
_PACKAGES |= dict.fromkeys(
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler"], "kubernetes-server"
)


@dataclass(frozen=True)
class Tools:
    folder: Path

    def find(self, program: str) -> Path:
        if found := shutil.which(program):
            return Path(found)
        prefix = self.folder / (package := _PACKAGES.get(program, program))
        if not prefix.exists():
            if not shutil.which("micromamba"):
                pytest.skip(f"needs {program}, or micromamba to install it")
            run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package)
        return prefix / "bin" / program
