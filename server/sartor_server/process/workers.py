"""Runs several serving processes on the same ports, and replaces any that dies."""

import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from prometheus_client import multiprocess

from sartor_core.errors import SartorError, ServerFault
from sartor_server.models.handover import Handover
from sartor_server.process import logs
from sartor_server.settings import Settings

log = logging.getLogger(__name__)

_PAUSE = 0.2  # seconds between looks at the workers


def supervise(settings: Settings, on_ready: Callable[[], None]) -> None:
    stopping: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: stopping.append(number))

    with tempfile.TemporaryDirectory(prefix="sartor-") as shared:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared  # workers read it on import
        Path(shared, "models").mkdir()
        started = [_start(settings, shared) for _ in range(settings.workers)]
        workers = [worker for worker, _ in started]
        try:
            for _, report in started:
                _await_ready(report)
            on_ready()
            while not stopping:
                time.sleep(_PAUSE)
                for at, worker in enumerate(workers):
                    if not worker.is_alive() and not stopping:
                        log.warning("Worker %s ended with %s", worker.pid, worker.exitcode)
                        multiprocess.mark_process_dead(worker.pid)
                        workers[at], _ = _start(settings, shared)
        except SartorError:
            if not stopping:
                raise
        finally:
            _stop(workers, settings.grace + 2)


def _start(settings: Settings, shared: str) -> tuple[BaseProcess, "Connection[object, object]"]:
    # gRPC does not survive a fork.
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(settings, shared, sender))
    # A worker inherits this, so Ctrl-C cannot break into its imports; we stop it ourselves.
    ours = signal.signal(signal.SIGINT, signal.SIG_IGN)
    worker.start()
    signal.signal(signal.SIGINT, ours)
    sender.close()
    return worker, receiver


def _await_ready(report: "Connection[object, object]") -> None:
    try:
        outcome = report.recv()
    except EOFError:
        outcome = ServerFault("a worker died while starting")
    if isinstance(outcome, SartorError):
        raise outcome


def _stop(workers: list[BaseProcess], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join(max(0, deadline - time.monotonic()))
        worker.kill()


def _work(settings: Settings, shared: str, report: "Connection[object, object]") -> None:
    from sartor_server.process import server

    def tell(outcome: SartorError | None = None) -> None:
        try:
            report.send(outcome)
        except BrokenPipeError:  # nobody waits for a replacement
            if outcome:
                log.error("A worker could not start: %s", outcome)

    logs.configure(settings.log_format)
    threading.Thread(target=_follow_parent, daemon=True).start()
    try:
        server.run(settings, Handover(Path(shared, "models")), tell)
    except SartorError as error:
        tell(error)
    if (parent := multiprocessing.parent_process()) and not parent.is_alive():
        shutil.rmtree(shared, ignore_errors=True)


def _follow_parent() -> None:
    """Stop when the supervisor does, even if it was killed outright."""
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        os.kill(os.getpid(), signal.SIGTERM)
