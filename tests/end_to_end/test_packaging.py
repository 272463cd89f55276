import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.harness import ROOT, SARTOR, program


def test_the_demo_from_a_built_wheel(wheel, installed, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert all(name.startswith("sartor") for name in names)
    assert {
        "sartor/v1/classifier.proto",
        "sartor_server/transports/page/page.js",
        "sartor_labelling/page/label.js",
        "sartor/__init__.py",
        "sartor_core/console/base.html",
    } < names
    assert sum(name.endswith("/py.typed") for name in names) == 7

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


@pytest.mark.skipif(
    sys.platform != "linux" or bool(shutil.which("nvidia-smi")), reason="takes PyPI's"
)
@pytest.mark.parametrize("is_there", [True, False])
@pytest.mark.long
def test_make_takes_the_cpu_torch_if_its_index_is_there(tmp_path, is_there):
    for name in ["torch", "torchvision"] if is_there else []:
        (folder := tmp_path / "index" / name).mkdir(parents=True)
        (folder / "index.html").write_text(f'<a href="{name}-1+cpu-py3-none-any.whl">wheel</a>')
        with zipfile.ZipFile(folder / f"{name}-1+cpu-py3-none-any.whl", "w") as wheel:
            info = f"{name}-1+cpu.dist-info"
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1+cpu\n"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    venv, index = tmp_path / "venv", (tmp_path / "index").as_uri()
    make = [program("make"), f"VENV={venv}", f"TORCH_INDEX={index}", f"{venv}/.torch"]
    said = subprocess.check_output(make, cwd=ROOT, text=True)
    assert ("PyPI's will be installed" in said) != is_there
    assert len(list(venv.glob("lib/*/site-packages/torch*+cpu.dist-info"))) == 2 * is_there
