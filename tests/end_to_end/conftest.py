import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.harness import ROOT


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True
    )
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def installed(wheel):
    """An environment in which Python and the command use the wheel's files."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := wheel.with_name("site"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PYTHONPATH": str(site), "PATH": path}
