import json
import subprocess
import sys
import zipfile

import pytest

from tests.harness import SARTOR


def test_the_demo_from_a_built_wheel(wheel, installed, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert all(name.startswith("sartor") for name in names)
    assert {
        "sartor/v1/classifier.proto",
        "sartor_server/transports/page/page.js",
        "sartor_core/base.html",
    } < names
    assert sum(name.endswith("/py.typed") for name in names) == 6

    demo = subprocess.run(
        [*SARTOR, "demo", "--json"], cwd=tmp_path, env=installed, stdout=subprocess.PIPE, check=True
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
