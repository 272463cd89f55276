"""A Docker engine: the user's, or a private one that leaves the machine's network alone."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.containers.processes import daemon, run, wait_for

_FETCH = """
import sys, urllib.request as web
request = web.Request(sys.argv[1], headers=dict([sys.argv[2:]]))
print(web.build_opener(web.ProxyHandler({})).open(request, timeout=10).read().decode())
"""
_CGROUP = "sartor-tests"
# The engine makes these wherever its own folders are said to be.
_STRAYS = ["/etc/docker/key.json", "/opt/containerd", "/run/containerd", "/run/docker"]


@dataclass(frozen=True)
class Engine:
    compose: list[str]
    env: dict[str, str] = field(default_factory=dict)  # for docker and Compose
    enter: list[str] = field(default_factory=list)  # runs a program where ports are published

    def docker(self, *words: object) -> str:
        return run("docker", *words, env=os.environ | self.env)

    def inspect(self, name: str) -> Any:
        return json.loads(self.docker("inspect", name))[0]

    def fetch(self, url: str, token: str = "") -> str:
        return run(
            *self.enter, sys.executable, "-c", _FETCH, url, "Authorization", f"Bearer {token}"
        )


@contextmanager
def private_engine(data: Path, compose: Path, *, isolated: bool) -> Iterator[Engine]:
    """Isolated, it has a network namespace to itself, and so may make bridges and firewall rules.
    Otherwise it makes neither, and builds reach the package index over the machine's network."""
    if isolated:
        launch = ["--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", "dockerd"]
    else:
        launch = ["dockerd", "--bridge=none", "--iptables=false"]
        launch += ["--ip-forward=false", "--ip-masq=false"]
    with _tidying(), tempfile.TemporaryDirectory() as state:  # a short path, as sockets need
        host = f"unix://{state}/docker.sock"
        with daemon(
            *("unshare", "--mount", *launch, f"--host={host}", f"--data-root={data}"),
            *(f"--exec-root={state}", f"--pidfile={state}/pid", f"--cgroup-parent=/{_CGROUP}"),
            "--exec-opt=native.cgroupdriver=cgroupfs",
            log=Path(state, "dockerd.log"),
        ) as process:
            enter = ["nsenter", f"--target={process.pid}", "--net"]
            env = {"DOCKER_HOST": host, "DOCKER_CONFIG": f"{state}/client", "DOCKER_BUILDKIT": "0"}
            engine = Engine([str(compose)], env, enter)
            wait_for(lambda: engine.docker("info"))
            yield engine


@contextmanager
def _tidying() -> Iterator[None]:
    strays = [path for path in map(Path, _STRAYS) if not path.exists()]
    try:
        yield
    finally:
        for path in strays:
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
        cgroups = Path("/sys/fs/cgroup")
        for cgroup in [cgroups / _CGROUP, *cgroups.glob(f"*/{_CGROUP}")]:
            with suppress(OSError):
                cgroup.rmdir()
