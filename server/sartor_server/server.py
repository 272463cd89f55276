"""One serving process, from start to stop."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

import grpc
from grpc_health.v1 import health, health_pb2

from sartor_core.allocator import keep_freed_memory
from sartor_core.cpus import usable_cpus
from sartor_core.errors import BadInput
from sartor_server import grpc_server, security
from sartor_server.admission import Admission
from sartor_server.catalog import Catalog
from sartor_server.engine import Engine
from sartor_server.handover import Handover
from sartor_server.http_server import HttpServer
from sartor_server.settings import Settings
from sartor_server.streams import Streams

log = logging.getLogger(__name__)

_NOTICE = 0.3  # seconds between turning unhealthy and closing the ports
_UPKEEP = 0.5  # seconds


def run(settings: Settings, handover: Handover, on_ready: Callable[[], None]) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    keep_freed_memory()
    _let_threads_finish_their_turn()
    catalog = Catalog(settings, handover)
    catalog.start()

    async def serve() -> None:
        await Server(settings, catalog).serve(on_ready)

    if sys.platform == "win32":
        asyncio.run(serve())
    else:
        import uvloop

        uvloop.run(serve())


def _let_threads_finish_their_turn() -> None:
    """Each gRPC event passes through three threads. If waking one does not interrupt another,
    they handle events in batches, and a busy core answers up to a fifth more calls."""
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


class Server:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings = settings
        self._catalog = catalog
        self._engine = Engine(catalog, Admission(settings), usable_cpus() // settings.workers)
        self._streams = Streams(catalog, settings.max_streams)
        self._health = health.aio.HealthServicer()
        self._stopping = asyncio.Event()
        self._http = HttpServer(settings, self._engine, self._is_ready)
        self._grpc: list[grpc.aio.Server] = []

    async def serve(self, on_ready: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._stopping.set))
        await self._report_health()
        await self._listen()
        gc.freeze()  # later collections need not walk the imported modules
        on_ready()

        chores = [
            loop.create_task(_every(self._settings.poll_interval, self._look_for_models)),
            loop.create_task(_every(_UPKEEP, self._tidy)),
        ]
        await self._stopping.wait()
        await self._drain()
        for chore in chores:
            chore.cancel()

    def _is_ready(self) -> bool:
        return bool(self._catalog.models) and not self._stopping.is_set()

    async def _report_health(self) -> None:
        statuses = health_pb2.HealthCheckResponse
        status = statuses.SERVING if self._is_ready() else statuses.NOT_SERVING
        for service in ("", *grpc_server.SERVICES):
            await self._health.set(service, status)

    async def _listen(self) -> None:
        settings = self._settings
        credentials, ssl_context = security.tls(settings)
        main = grpc_server.main_server(
            settings, self._engine, self._streams, self._health, self._is_ready
        )
        self._grpc.append(main)
        try:
            if credentials:
                main.add_secure_port(settings.address(settings.port), credentials)
            else:
                main.add_insecure_port(settings.address(settings.port))
            if settings.probe_port:
                self._grpc.append(grpc_server.probe_server(settings, self._health))
                self._grpc[-1].add_insecure_port(settings.address(settings.probe_port))
            await self._http.start(ssl_context)
        except (OSError, RuntimeError) as error:
            raise BadInput(f"cannot listen on {settings.host}: {error}") from error
        for server in self._grpc:
            await server.start()

    async def _look_for_models(self) -> None:
        before = self._catalog.models
        await asyncio.to_thread(self._catalog.refresh)
        if self._catalog.models is not before:
            self._engine.monitor.flush()  # it is the last to hold on to a withdrawn model
            if bool(self._catalog.models) != bool(before):
                await self._report_health()

    async def _tidy(self) -> None:
        self._streams.end_expired()
        self._http.drop_silent_connections()
        self._engine.admission.excuse_slow_readers()
        self._engine.monitor.flush()

    async def _drain(self) -> None:
        log.info("Stopping: answering the work that was accepted")
        await self._health.enter_graceful_shutdown()
        await asyncio.sleep(_NOTICE)
        self._streams.stop()
        grace = self._settings.grace
        closing = asyncio.gather(self._http.stop(grace), *(it.stop(grace) for it in self._grpc))
        # Watchers of health, and clients that never read, would otherwise use up the whole grace.
        while not closing.done():
            await asyncio.wait([closing], timeout=0.5)
            if not self._engine.admission.calls and not len(self._streams):
                await asyncio.wait([closing], timeout=1)  # for the last answers to leave
                await asyncio.gather(*(it.stop(0) for it in self._grpc))
        await closing
