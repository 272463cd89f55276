"""One serving process, from start to stop."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

import grpc
from aiohttp import web
from grpc_health.v1 import health, health_pb2

from sartor_core.allocator import keep_freed_memory
from sartor_core.errors import BadInput
from sartor_server import grpc_server, http_server, security
from sartor_server.admission import Admission
from sartor_server.catalog import Catalog
from sartor_server.engine import Engine
from sartor_server.handover import Handover
from sartor_server.settings import Settings
from sartor_server.streams import Streams

log = logging.getLogger(__name__)

_NOTICE = 0.3  # seconds between turning unhealthy and closing the ports
_UPKEEP = 0.5  # seconds


def run(settings: Settings, handover: Handover, on_ready: Callable[[], None]) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    keep_freed_memory()
    catalog = Catalog(settings, handover)
    catalog.start()

    async def serve() -> None:
        await Server(settings, catalog).serve(on_ready)

    if sys.platform == "win32":
        asyncio.run(serve())
    else:
        import uvloop

        uvloop.run(serve())


class Server:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings = settings
        self._catalog = catalog
        self._engine = Engine(catalog, Admission(settings))
        self._streams = Streams(catalog, settings.max_streams)
        self._health = health.aio.HealthServicer()
        self._stopping = asyncio.Event()
        self._http = http_server.runner(settings, self._engine, self._is_ready)
        self._grpc: list[grpc.aio.Server] = []

    async def serve(self, on_ready: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._stopping.set))
        await self._report_health()
        await self._listen()
        gc.freeze()  # later collections need not walk the imported modules
        on_ready()

        chores = [loop.create_task(self._watch_models()), loop.create_task(self._keep_up())]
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
        await self._http.setup()
        try:
            if credentials:
                main.add_secure_port(settings.address(settings.port), credentials)
            else:
                main.add_insecure_port(settings.address(settings.port))
            if settings.probe_port:
                self._grpc.append(grpc_server.probe_server(settings, self._health))
                self._grpc[-1].add_insecure_port(settings.address(settings.probe_port))
            await web.TCPSite(
                self._http,
                settings.host,
                settings.http_port,
                ssl_context=ssl_context,
                reuse_port=settings.workers > 1,
                backlog=1024,
            ).start()
        except (OSError, RuntimeError) as error:
            raise BadInput(f"cannot listen on {settings.host}: {error}") from error
        for server in self._grpc:
            await server.start()

    async def _watch_models(self) -> None:
        while True:
            await asyncio.sleep(self._settings.poll_interval)
            was_ready = self._is_ready()
            try:
                await asyncio.to_thread(self._catalog.refresh)
            except Exception:
                log.exception("Could not look for new models; the present ones stay")
            if self._is_ready() != was_ready:
                await self._report_health()

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(_UPKEEP)
            self._streams.end_expired()
            self._engine.monitor.flush()

    async def _drain(self) -> None:
        log.info("Stopping: answering the work that was accepted")
        await self._health.enter_graceful_shutdown()
        await asyncio.sleep(_NOTICE)
        self._streams.stop()
        grace = self._settings.grace
        closing = asyncio.gather(self._close_http(), *(it.stop(grace) for it in self._grpc))
        # Watchers of health, and clients that never read, would otherwise use up the whole grace.
        while not closing.done():
            await asyncio.wait([closing], timeout=0.5)
            if not self._engine.admission.calls and not len(self._streams):
                await asyncio.wait([closing], timeout=1)  # for the last answers to leave
                await asyncio.gather(*(it.stop(0) for it in self._grpc))
        await closing

    async def _close_http(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.grace):
                await self._http.cleanup()
