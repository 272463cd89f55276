"""Servers as processes: pinned to one core, timed to readiness, measured and stopped."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

WORK = Path(__file__).with_name(".work")
SARTOR = [sys.executable, "-m", "sartor_cli"]
SERVER_CORE, CLIENT_CORE, *_ = sorted(os.sched_getaffinity(0))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]


class Server:
    """`{grpc}` and `{http}` in the command and environment stand for free ports."""

    def __init__(
        self,
        name: str,
        command: list,
        ready_path: str,
        env: dict | None = None,
        pinned: bool = True,
    ) -> None:
        self.name, self.grpc_port, self.http_port = name, free_port(), free_port()
        self.target, self.url = f"127.0.0.1:{self.grpc_port}", f"http://127.0.0.1:{self.http_port}"

        def filled(text: object) -> str:
            return str(text).format(grpc=self.grpc_port, http=self.http_port)

        WORK.mkdir(exist_ok=True)
        self.log = WORK / f"{name}.log"
        started = time.perf_counter()
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                [*(["taskset", "-c", str(SERVER_CORE)] if pinned else []), *map(filled, command)],
                env=os.environ | {key: filled(value) for key, value in (env or {}).items()},
                cwd=WORK,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        while not self._answers(ready_path):
            if self.process.poll() is not None or time.perf_counter() > started + 120:
                self.stop()
                raise RuntimeError(f"{name} did not start; see {self.log}")
            time.sleep(0.005)
        self.seconds_to_ready = time.perf_counter() - started

    def _answers(self, path: str) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.http_port), 5) as link:
            link.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            return not path or b" 200 " in link.recv(64)
        return False

    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    def megabytes(self) -> float:
        """PSS, which counts a page that several processes share only once."""
        return sum(process.memory_full_info().pss for process in self._family()) / 1e6

    def stop(self) -> None:
        for how, patience in [(signal.SIGTERM, 5), (signal.SIGKILL, 5)]:
            with suppress(ProcessLookupError, psutil.TimeoutExpired):
                os.killpg(self.process.pid, how)
                self.process.wait(patience)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def sartor(
    model: Path, *flags: object, ready_path: str = "/v2/health/ready", pinned: bool = True
) -> Server:
    ports = ["--port", "{grpc}", "--http-port", "{http}"]
    return Server("Sartor", [*SARTOR, "serve", model, *ports, *flags], ready_path, pinned=pinned)


# A child's peak memory starts from its parent's, so a small process stands in between.
_MEASURE = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stderr=subprocess.DEVNULL).pid, 0)
assert status == 0, status
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, file=sys.stderr)
"""


def measured(*arguments: object, times: int = 1) -> tuple[str, str]:
    """A whole process's median time and peak memory, and what it printed."""
    command = [sys.executable, "-c", _MEASURE, *SARTOR, *map(str, arguments)]
    runs = [
        subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(times)
    ]
    seconds, megabytes = np.median([list(map(float, run.stderr.split())) for run in runs], axis=0)
    return f"{seconds:.2f} s, {megabytes:.0f} MB", runs[-1].stdout
