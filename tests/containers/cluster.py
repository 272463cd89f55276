"""A Kubernetes cluster of one node, confined to namespaces and a cgroup subtree of its own."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.containers.engine import Engine
from tests.containers.processes import daemon, run, wait_for
from tests.containers.stack import TAG
from tests.containers.tools import Tools

Kubectl = Callable[..., str]

_PROGRAMS = (
    "etcd coredns kubectl kubelet kube-proxy kube-apiserver kube-controller-manager kube-scheduler"
)
_NAMESPACES = ["--net", "--mount", "--pid", "--cgroup", "--uts", "--ipc"]
_PAUSE = "sartor-stand-in-pause"
_JOIN_CGROUPS = 'for group in $CGROUPS; do echo $$ > $group/cgroup.procs; done && exec "$@"'


@contextmanager
def cluster(state: Path, engine: Engine, tools: Tools) -> Iterator[Kubectl]:
    folders = [str(tools.find(program).parent) for program in _PROGRAMS.split()]
    _make_pause_image(state, engine)
    engine.docker(
        "save", "-o", state / "images.tar", _PAUSE, f"sartor:{TAG}", f"sartor-train:{TAG}"
    )
    engine.docker("rmi", _PAUSE)

    with (
        _cgroups() as groups,
        daemon(
            *(
                "env",
                f"PATH={':'.join(folders)}:/usr/sbin:{os.defpath}",
                f"CGROUPS={' '.join(map(str, groups))}",
            ),
            *(
                "sh",
                "-ec",
                _JOIN_CGROUPS,
                "sh",
                "unshare",
                *_NAMESPACES,
                "--kill-child",
                "--mount-proc",
            ),
            *("bash", Path(__file__).with_name("node.sh"), state),
            log=state / "node.log",
        ) as node,
    ):

        def kubectl(*words: object, stdin: str = "") -> str:
            own = [f"--kubeconfig={state}/kubeconfig", f"--cache-dir={state}/cache"]
            enter = ["nsenter", f"--target={node.pid}", "--net"]
            return run(*enter, tools.find("kubectl"), *own, *words, stdin=stdin, timeout=900)

        try:
            wait_for(
                lambda: kubectl("wait", "--for=condition=Ready", "node/node", "--timeout=5s"), 240
            )
            yield kubectl
        finally:
            with suppress(psutil.NoSuchProcess):
                for first in psutil.Process(node.pid).children():
                    first.kill()
    shutil.rmtree(state / "private")


def _make_pause_image(state: Path, engine: Engine) -> None:
    source = "#include <unistd.h>\nint main(void) { pause(); }"
    run("gcc", "-static", "-xc", "-", "-o", state / "pause", stdin=source)
    run("tar", "-cf", state / "pause.tar", "-C", state, "pause")
    engine.docker("import", '--change=ENTRYPOINT ["/pause"]', state / "pause.tar", _PAUSE)


@contextmanager
def _cgroups() -> Iterator[list[Path]]:
    """A new group under this process's own in each hierarchy, so that its limits still hold."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    groups = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        for _, place, kind, options, *_ in mounts:
            if (kind == "cgroup" and set(controllers.split(",")) <= set(options.split(","))) or (
                kind == "cgroup2" and not controllers
            ):
                groups.append(Path(place + own, f"sartor-cluster-{os.getpid()}"))
    try:
        for group in groups:
            group.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):  # version 1 starts these empty
                if (group / "tasks").exists() and (group / name).exists():
                    (group / name).write_text((group.parent / name).read_text())
        yield groups
    finally:
        wait_for(lambda: all(map(_removed, groups)))


def _removed(group: Path) -> bool:
    with suppress(OSError):  # while its processes are still ending
        for folder, _, _ in os.walk(group, topdown=False):
            Path(folder).rmdir()
    return not group.exists()
