import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.harness import ROOT, SARTOR


def test_the_demo_from_a_built_wheel(tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT]
    subprocess.run(build, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = set(wheel.namelist())
    assert all(name.startswith("sartor") for name in names)
    assert {
        "sartor/v1/classifier.proto",
        "sartor_server/transports/page/page.js",
        "sartor_client/report.html",
    } < names
    assert sum(name.endswith("/py.typed") for name in names) == 6

    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    demo = subprocess.run(
        [*SARTOR, "demo", "--json"], cwd=tmp_path, env=env, stdout=subprocess.PIPE, check=True
    )
    result = json.loads(demo.stdout)
    assert (result["total"], result["accuracy"] >= 0.842) == (10_000, True)


@pytest.mark.parametrize(
    ("command", "absent", "extra"), [("train", "torch", "train"), ("show", "matplotlib", "train")]
)
def test_a_missing_extra_is_named(command, absent, extra):
    script = f"import sys; sys.modules['{absent}'] = None; from sartor_cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", script, command], capture_output=True, text=True)
    assert (result.returncode, f"sartor[{extra}]" in result.stderr) == (2, True)
