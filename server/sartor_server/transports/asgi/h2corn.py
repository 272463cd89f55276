"""Runs an ASGI application on one port, with h2corn embedded in our event loop.

h2corn cannot retire one connection, but it can shut down gracefully. So to renew a port's
connections we start a new server on the same listening sockets and shut the old one down. That
closes its idle connections, and leaves the busy ones open until their calls are done.
"""

import asyncio
import logging
import math
import os
import select
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import h2corn
import h2corn._lib
import h2corn._server

from sartor_core.limits import MIB
from sartor_server.settings import SILENCE, UNREAD, Settings
from sartor_server.transports.asgi.exchange import Receive, Scope, Send
from sartor_server.transports.asgi.renewal import IDLE_AGES, Renewal
from sartor_server.transports.descriptors import Descriptors
from sartor_server.transports.tls import Certificates, Pems

log = logging.getLogger(__name__)

Application = Callable[[Scope, Receive, Send], Awaitable[None]]

_STREAMS = 256  # on one connection
# Each connection keeps a buffer for one frame, and h2corn gives window back in steps of that size.
_FRAME = 256 * 1024
_WINDOW = 6 * _FRAME  # what an unread call may hold; a third as much slows streams by a quarter
_MAX_HEAD = 64 * 1024
_FOR_EVER = 1e8  # seconds
_SHARES_SOCKETS = sys.platform != "win32"
_CROWDED = 0.2  # seconds for which callers may wait outside a full port

# h2corn has no setting for either, and would do both at every renewal.
h2corn._lib.emit_banner = lambda config, tls: None
os.environ.pop("NOTIFY_SOCKET", None)  # or it tells systemd that the service is stopping


def configuration(settings: Settings, for_grpc: bool, with_tls: bool) -> h2corn.Config:
    config = h2corn.Config(
        lifespan="off",
        runtime_threads=1,
        access_log=False,
        log_format=cast(h2corn.LogFormat, settings.log_format),
        grpc=for_grpc,
        http1=not for_grpc,
        date_header=not for_grpc,
        max_concurrent_streams=_STREAMS,
        h2_max_inbound_frame_size=_FRAME,
        h2_initial_stream_window_size=_WINDOW,
        # Were it less, the calls that wait in line could starve the one whose turn it is.
        h2_initial_connection_window_size=_STREAMS * _WINDOW + MIB,
        limit_request_head_size=_MAX_HEAD,
        h2_max_header_list_size=_MAX_HEAD,
        h2_max_header_block_size=_MAX_HEAD,
        max_request_body_size=0,  # the application refuses it, and says why
        timeout_keep_alive=IDLE_AGES * settings.connection_age if for_grpc else SILENCE,
        timeout_request_header=SILENCE,
        timeout_request_body_idle=SILENCE,
        h2_timeout_response_stall=UNREAD,
        timeout_graceful_shutdown=_FOR_EVER,  # a stream may outlive many renewals
    )
    if not with_tls:
        return config
    return replace(
        config,
        certfile=settings.tls_cert,
        keyfile=settings.tls_key,
        ca_certs=settings.tls_client_ca,
        cert_reqs="required" if settings.tls_client_ca else "none",
    )


def check_tls(settings: Settings, pems: Pems) -> None:
    config = configuration(settings, for_grpc=False, with_tls=True)
    try:
        h2corn._lib.prepare_tls(config, h2corn._server.TlsMaterial(*pems))
    except OSError as error:
        raise ValueError(str(error)) from error


class Port:
    def __init__(
        self,
        application: Application,
        config: h2corn.Config,
        listeners: Sequence[socket.socket],
        descriptors: Descriptors,
        certificates: Certificates | None,
        renewal: Renewal | None = None,
    ) -> None:
        self._application = application
        self._config = config
        self._listeners = listeners
        self._descriptors = descriptors
        self._certificates, self._renewal = certificates, renewal
        self._serving: set[asyncio.Task[None]] = set()  # the newest server, and those draining
        self._crowded_since = math.inf

    async def start(self) -> None:
        self._bind = tuple(_bind_for(listener) for listener in self._listeners)
        await self._start_server(self._descriptors.for_each_port)

    async def tend(self) -> None:
        """Call this often. It renews connections that are old or that keep newcomers out, and
        takes up a new certificate."""
        is_old = self._renewal and self._renewal.is_due()
        if not _SHARES_SOCKETS:
            return
        now, pems = time.monotonic(), self._certificates and self._certificates.current
        is_due = is_old or self._newest.done() or pems is not self._pems
        if (is_due or self._is_crowded(now)) and (room := self._descriptors.room_for_a_port()):
            retired = self._server
            await self._start_server(room)
            retired.shutdown()

    async def stop(self) -> None:
        """Returns when every connection has closed."""
        self._server.shutdown()
        await asyncio.sleep(0.05)  # h2corn drops every connection if an `accept` fails
        for listener in self._listeners:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RD)  # closing would leave h2corn's copies open
        await asyncio.gather(*self._serving, return_exceptions=True)

    async def _start_server(self, room: int) -> None:
        config = replace(self._config, bind=self._bind, limit_connections=room)
        self._pems = pems = self._certificates and self._certificates.current
        if pems:  # h2corn would read the files itself, even while they are half replaced
            material = h2corn._server.TlsMaterial(*pems)
            h2corn._server.load_tls_material = lambda config: material if config.certfile else None
        server = h2corn.Server(cast(Any, self._answer), config)
        task = asyncio.create_task(server.serve())
        self._serving.add(task)
        task.add_done_callback(self._forget)
        await server.wait_started()
        self._server, self._newest, self._room = server, task, room
        self._crowded_since = math.inf
        if self._renewal:
            self._renewal.restart()

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._serving.discard(task)
        if not task.cancelled() and task.exception():
            log.error("A port stopped taking connections: %s", task.exception())

    def _answer(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "websocket":
            return send({"type": "websocket.close"})
        return self._application(scope, receive, send)

    def _is_crowded(self, now: float) -> bool:
        waiting = select.poll()
        for listener in self._listeners:
            waiting.register(listener, select.POLLIN)
        if waiting.poll(0) and self._descriptors.in_use() >= self._room:
            self._crowded_since = min(self._crowded_since, now)
        else:
            self._crowded_since = math.inf
        return now >= self._crowded_since + _CROWDED


def _bind_for(listener: socket.socket) -> str:
    if _SHARES_SOCKETS:
        return f"fd://{listener.fileno()}"
    with listener:
        host, port, *_ = listener.getsockname()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
