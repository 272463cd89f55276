"""Runs several serving processes on the same ports, and replaces any that dies or freezes."""

import logging
import multiprocessing
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sartor_core.cpus import follow_parent
from sartor_core.errors import SartorError, ServerFault
from sartor_server import metrics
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
    """One place among the workers, and the process that fills it.

    The process sends its metrics twice a second, which also shows that it is not frozen.
    """

    def __init__(self, settings: Settings, shared: str, everyone: list["Worker"]) -> None:
        self._settings, self._shared, self._everyone = settings, shared, everyone
        self._backoff = 0.0
        self.values: metrics.Values = {}
        self._start(is_replacement=False)

    def tend(self) -> None:
        """Call this at every look."""
        if self._restart_at:
            if time.monotonic() >= self._restart_at:
                self._start(is_replacement=True)
        elif not self.process.is_alive():
            self._plan_restart()
        else:
            self._silence += 1
            if self._silence == (_FROZEN if self.fault.done() else _FROZEN_STARTING):
                log.error("Worker %s is frozen, and is being killed", self.process.pid)
                self.process.kill()

    def _start(self, is_replacement: bool) -> None:
        context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork
        pipe, its_end = context.Pipe()
        arguments = self._settings, self._shared, its_end, self.values, is_replacement
        self.process = context.Process(target=_work, args=arguments)
        # A worker inherits this, so Ctrl-C cannot break into its imports; we stop it ourselves.
        ours = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.process.start()
        signal.signal(signal.SIGINT, ours)
        its_end.close()
        self._started_at, self._restart_at, self._silence = time.monotonic(), 0.0, 0
        self.fault = Future[SartorError | None]()  # None once it serves
        threading.Thread(target=self._listen, args=(pipe, self.fault), daemon=True).start()

    def _listen(self, pipe: "Connection[Any, Any]", fault: Future[SartorError | None]) -> None:
        with suppress(EOFError, OSError), pipe:
            while True:
                message, self._silence = pipe.recv(), 0
                if not isinstance(message, tuple):
                    fault.set_result(message)
                    continue
                self.values, wants_all = message
                pipe.send([worker.values for worker in self._everyone] if wants_all else [])
        self.values = metrics.without_gauges(self.values)
        if not fault.done():
            fault.set_result(ServerFault("a worker died while starting"))

    def _plan_restart(self) -> None:
        fault, now = self.fault.result(), time.monotonic()
        if not fault and now - self._started_at > _SETTLED:
            self._backoff = 0.0
        ending = f"{self.process.exitcode}: {fault}" if fault else self.process.exitcode
        log.warning(
            "Worker %s ended with %s; another starts in %g s",
            self.process.pid,
            ending,
            self._backoff,
        )
        self._restart_at = now + self._backoff
        self._backoff = min(max(2 * self._backoff, _FIRST_BACKOFF), _LONGEST_BACKOFF)


def supervise(settings: Settings, on_ready: Callable[[], None]) -> None:
    stopping: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: stopping.append(number))

    with tempfile.TemporaryDirectory(prefix="sartor-") as shared:
        workers: list[Worker] = []
        workers += [Worker(settings, shared, workers) for _ in range(settings.workers)]
        try:
            for worker in workers:
                if fault := worker.fault.result():
                    raise fault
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
    pipe: "Connection[Any, Any]",
    counted: metrics.Values,
    is_replacement: bool,
) -> None:
    from sartor_server.process import server

    def exchange(own: metrics.Values, wants_all: bool) -> list[metrics.Values]:
        with turn:
            pipe.send((own, wants_all))
            return list(pipe.recv())

    def report(fault: SartorError | None = None) -> None:
        with turn:
            pipe.send(fault)

    turn, metrics.exchange = threading.Lock(), exchange
    metrics.resume(counted)
    logs.configure(settings.log_format)
    follow_parent()
    try:
        server.run(settings, Handover(Path(shared), is_replacement), report)
    except SartorError as error:
        report(error)
    finally:
        if (parent := multiprocessing.parent_process()) and not parent.is_alive():
            shutil.rmtree(shared, ignore_errors=True)
