"""One serving process, from start to stop."""

import asyncio
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sartor_core.allocator import keep_freed_memory
from sartor_server import metrics
from sartor_server.engine.engine import Engine
from sartor_server.models.catalog import Catalog
from sartor_server.models.handover import Handover
from sartor_server.process import listening, logs
from sartor_server.settings import Settings
from sartor_server.transports.tls import Certificates

log = logging.getLogger(__name__)

_SWEEP, _FLUSH = 0.1, 0.5  # seconds between those chores
_YOUNG_OBJECTS = 20_000  # before a collection; the default is fewer than one busy moment makes
_PATIENCE = 0.2  # seconds for which a look waits for a model; a slower one is taken up later
_SILENCE = 2.0  # seconds of it from every caller, after which a stopping server need not wait


def run(settings: Settings, handover: Handover, on_ready: Callable[[], None]) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    keep_freed_memory()
    _let_threads_finish_their_turn()
    tls = listening.certificates(settings)
    catalog = Catalog(settings, handover)
    catalog.start()

    async def serve() -> None:
        await Server(settings, catalog, tls).serve(on_ready)

    # Unlike `asyncio.run`, this does not wait for connections that have outlived the grace.
    with logs.native_lines_filtered():
        _new_loop().run_until_complete(serve())


class Server:
    def __init__(self, settings: Settings, catalog: Catalog, tls: Certificates | None) -> None:
        self._settings = settings
        self._catalog, self._tls = catalog, tls
        self._engine = Engine(settings, catalog, settings.cpus_per_worker)
        self._ports = list(listening.ports(settings, self._engine, tls))

    async def serve(self, on_ready: Callable[[], None]) -> None:
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
        for port in self._ports:
            await port.start()
        gc.freeze()  # later collections need not walk the imported modules
        gc.set_threshold(_YOUNG_OBJECTS)
        on_ready()

        chores = [
            loop.create_task(_every(self._settings.poll_interval, self._look_at_files)),
            loop.create_task(_every(_SWEEP, self._sweep)),
            loop.create_task(_every(_FLUSH, self._flush)),
        ]
        await stopping.wait()
        await self._drain()
        for chore in chores:
            chore.cancel()
        await asyncio.wait(chores)
        self._engine.close()

    async def _look_at_files(self) -> None:
        before = self._catalog.listing
        if self._tls:
            await asyncio.to_thread(self._tls.refresh)
        await asyncio.to_thread(self._catalog.refresh, _PATIENCE)
        if self._catalog.listing is not before:
            self._engine.flush_metrics()  # they are the last to hold on to a withdrawn model

    async def _sweep(self) -> None:
        self._engine.sweep()
        for port in self._ports:
            if not self._engine.is_stopping:
                await port.tend()

    async def _flush(self) -> None:
        self._engine.flush_metrics()
        await asyncio.to_thread(metrics.exchange, metrics.own(), False)

    async def _drain(self) -> None:
        log.info("Stopping: answering the work that was accepted")
        self._engine.is_stopping = True
        await asyncio.sleep(self._settings.notice)  # health and each HTTP answer now say so
        deadline = time.monotonic() + self._settings.grace
        self._engine.streams.stop()
        closing = asyncio.gather(*(port.stop() for port in self._ports))
        # Callers who neither send nor read would otherwise use up the whole grace.
        busy_at = now = time.monotonic()
        while not closing.done() and now < min(deadline, busy_at + _SILENCE):
            await asyncio.wait([closing], timeout=_SWEEP)
            now = time.monotonic()
            busy_at = now if self._engine.is_busy() else busy_at
        if now >= deadline and busy_at + _SILENCE > now and not closing.done():
            log.warning("Work is being dropped, since --grace has run out")


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def _let_threads_finish_their_turn() -> None:
    """Each request passes between the network's thread and ours. If waking one does not interrupt
    the other, they handle requests in batches, and a busy core answers more of them."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except Exception:
            log.exception("Upkeep failed; the server carries on as it is")
