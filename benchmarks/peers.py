"""Installs and starts the peers, each in an environment of its own."""

import json
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

from benchmarks.processes import WORK, Server

PACKAGES = {
    "triton": "nvidia-pytriton==0.7.0 pillow",
    "kserve": "kserve==0.21.0",
    "mlserver": "mlserver==1.7.1",
    "mosec": "mosec==0.9.8",
}
TUNED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": 8 << 20, "MALLOC_TRIM_THRESHOLD_": 32 << 20}
_PEERS = Path(__file__).with_name("peer_servers")
_READY = "/v2/models/model/ready"
_TRITON_CONFIG = """
backend: "python"
max_batch_size: 8192
input { name: "images" data_type: TYPE_UINT8 dims: [28, 28] }
output { name: "probabilities" data_type: TYPE_FP32 dims: [10] }
instance_group { count: 1 kind: KIND_CPU }
"""


def install() -> None:
    uv = [sys.executable, "-m", "uv", "--quiet", "--no-config"]
    for name, package in PACKAGES.items():
        done = WORK / name / "installed"
        if not done.exists() or done.read_text() != package:
            print(f"Installing {package}", file=sys.stderr)
            subprocess.run([*uv, "venv", "--clear", "-p", sys.executable, WORK / name], check=True)
            runtime = f"onnxruntime=={version('onnxruntime')}"
            pip = [*uv, "pip", "install", "--compile-bytecode", "-p", WORK / name]
            subprocess.run([*pip, *package.split(), runtime], check=True)
            done.write_text(package)


def _environment(model: Path) -> dict:
    chunk = 32 if "cnn" in str(model.relative_to(WORK)) else 4096  # as Sartor's server chooses
    return {
        "MODEL_FILE": model,
        "MODEL_CHUNK": chunk,
        "PYTHONPATH": _PEERS,
        "OPENBLAS_NUM_THREADS": 1,
    }


def triton(model: Path, dynamic_batching: bool = False, tuned: bool = False) -> Server:
    packages = next((WORK / "triton/lib").glob("python*/site-packages"))
    home = packages / "pytriton/tritonserver"
    stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
    if not (home / "backends/python/triton_python_backend_stub").exists():
        shutil.copy(stubs / "triton_python_backend_stub", home / "backends/python")
    of_photos = "photo" in model.parent.name
    repository = WORK / f"triton-models-{dynamic_batching}-{of_photos}"
    (repository / "model/1").mkdir(parents=True, exist_ok=True)
    shutil.copy(
        _PEERS / ("triton_photo_model.py" if of_photos else "triton_model.py"),
        repository / "model/1/model.py",
    )
    config = _TRITON_CONFIG + "dynamic_batching { }" * dynamic_batching
    if of_photos:
        config = config.replace("TYPE_UINT8 dims: [28, 28]", "TYPE_STRING dims: [1]")
    (repository / "model/config.pbtxt").write_text(config)
    command = [
        home / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={home / 'backends'}",
        "--grpc-port={grpc}",
        "--http-port={http}",
        "--allow-metrics=false",
        "--exit-timeout-secs=1",
    ]
    env = _environment(model) | {
        "MODEL_PACKAGES": packages,
        "PYTHONHOME": sys.base_prefix,
        "LD_LIBRARY_PATH": f"{sysconfig.get_config_var('LIBDIR')}:{packages}/nvidia_pytriton.libs",
    }
    return Server("Triton", command, _READY, env | (TUNED_ALLOCATOR if tuned else {}))


def kserve(model: Path) -> Server:
    command = [WORK / "kserve/bin/python", _PEERS / "kserve_server.py"]
    flags = ["--grpc_port={grpc}", "--http_port={http}", "--enable_latency_logging=false"]
    return Server(
        "KServe", [*command, *flags, "--configure_logging=false"], _READY, _environment(model)
    )


def mlserver(model: Path, max_batch: int = 0) -> Server:
    (folder := WORK / f"mlserver-models-{max_batch}").mkdir(exist_ok=True)
    settings = {"name": "model", "implementation": "mlserver_model.Model"}
    batching = {"max_batch_size": max_batch, "max_batch_time": 0.001} if max_batch else {}
    (folder / "model-settings.json").write_text(json.dumps(settings | batching))
    (folder / "settings.json").write_text(
        '{"parallel_workers": 0, "debug": false, "metrics_endpoint": null}'
    )
    ports = {"MLSERVER_GRPC_PORT": "{grpc}", "MLSERVER_HTTP_PORT": "{http}"}
    command = [WORK / "mlserver/bin/mlserver", "start", folder]
    return Server("MLServer", command, _READY, _environment(model) | ports)


def mosec(model: Path, max_batch: int = 1) -> Server:
    command = [WORK / "mosec/bin/python", _PEERS / "mosec_server.py", "--port", "{http}"]
    flags = ["--log-level", "error", "--timeout", "20000"]
    return Server("mosec", [*command, *flags], "/", _environment(model) | {"MAX_BATCH": max_batch})
