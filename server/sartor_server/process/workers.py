"""Runs several serving processes on the same ports, and replaces any that dies or freezes."""

import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from ctypes import c_long
from multiprocessing.connection import Connection
from pathlib import Path

from prometheus_client import multiprocess

from sartor_core.cpus import follow_parent
from sartor_core.errors import SartorError, ServerFault
from sartor_server.models.handover import Handover
from sartor_server.process import logs
from sartor_server.settings import Settings

log = logging.getLogger(__name__)

_PAUSE = 0.2  # seconds between looks at the workers
# Silence is counted in looks, not by the clock, so that a suspended machine freezes no worker.
_FROZEN, _FROZEN_STARTING = round(10 / _PAUSE), round(600 / _PAUSE)
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 30.0  # seconds
_SETTLED = 10.0  # seconds of serving, after which a worker's end is not a failure to start


class Worker:
    """One place among the workers, and the process that fills it."""

    def __init__(self, settings: Settings, shared: str) -> None:
        self._settings, self._shared = settings, shared
        self._backoff = 0.0
        self._silence = self._last_beats = 0
        self._start(is_replacement=False)

    def await_ready(self) -> None:
        if error := self._outcome():
            raise error

    def tend(self) -> None:
        """Call this at every look."""
        if self._restart_at:
            if time.monotonic() >= self._restart_at:
                self._start(is_replacement=True)
        elif not self.process.is_alive():
            self._plan_restart()
        else:
            self._silence = self._silence + 1 if self._beats.value == self._last_beats else 0
            self._last_beats = self._beats.value
            if self._silence == (_FROZEN if self._last_beats else _FROZEN_STARTING):
                log.error("Worker %s is frozen, and is being killed", self.process.pid)
                self.process.kill()

    def _start(self, is_replacement: bool) -> None:
        context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork
        self._report, sender = context.Pipe(duplex=False)
        self._beats = context.RawValue(c_long, 0)
        arguments = self._settings, self._shared, sender, self._beats, is_replacement
        self.process = context.Process(target=_work, args=arguments)
        # A worker inherits this, so Ctrl-C cannot break into its imports; we stop it ourselves.
        ours = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.process.start()
        signal.signal(signal.SIGINT, ours)
        sender.close()
        self._started_at, self._restart_at = time.monotonic(), 0.0
        self._silence = self._last_beats = 0

    def _plan_restart(self) -> None:
        multiprocess.mark_process_dead(self.process.pid)
        had_started, now = bool(self._beats.value), time.monotonic()
        if had_started and now - self._started_at > _SETTLED:
            self._backoff = 0.0
        log.warning(
            "Worker %s ended with %s%s; another starts in %g s",
            self.process.pid,
            self.process.exitcode,
            "" if had_started else f": {self._outcome() or 'it had just started'}",
            self._backoff,
        )
        self._restart_at = now + self._backoff
        self._backoff = min(max(2 * self._backoff, _FIRST_BACKOFF), _LONGEST_BACKOFF)

    def _outcome(self) -> SartorError | None:
        try:
            outcome: SartorError | None = self._report.recv()
        except EOFError:
            return ServerFault("a worker died while starting")
        return outcome


def supervise(settings: Settings, on_ready: Callable[[], None]) -> None:
    stopping: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: stopping.append(number))

    with tempfile.TemporaryDirectory(prefix="sartor-") as shared:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared  # workers read it on import
        Path(shared, "models").mkdir()
        workers = [Worker(settings, shared) for _ in range(settings.workers)]
        try:
            for worker in workers:
                worker.await_ready()
            on_ready()
            while not stopping:
                for worker in workers:
                    worker.tend()
                time.sleep(_PAUSE)
        except SartorError:
            if not stopping:
                raise
        finally:
            _stop(workers, settings.notice + settings.grace + 2)


def _stop(workers: list[Worker], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for worker in workers:
        worker.process.terminate()
    for worker in workers:
        worker.process.join(max(0, deadline - time.monotonic()))
        worker.process.kill()


def _work(
    settings: Settings,
    shared: str,
    report: "Connection[object, object]",
    beats: c_long,
    is_replacement: bool,
) -> None:
    from sartor_server.process import server

    def beat() -> None:
        beats.value += 1

    logs.configure(settings.log_format)
    follow_parent()
    handover = Handover(Path(shared, "models"), is_replacement)
    try:
        server.run(settings, handover, lambda: report.send(None), beat)
    except SartorError as error:
        report.send(error)
    finally:
        if (parent := multiprocessing.parent_process()) and not parent.is_alive():
            shutil.rmtree(shared, ignore_errors=True)
