"""Which transport stands on which port."""

import socket
from collections.abc import Iterator
from functools import partial
from typing import Protocol

from sartor_server.engine.engine import Engine
from sartor_server.process.ports import listen
from sartor_server.protocols import services
from sartor_server.settings import Settings
from sartor_server.transports import grpcio
from sartor_server.transports.asgi import grpc, h2corn
from sartor_server.transports.asgi.renewal import Renewal
from sartor_server.transports.asgi.rest import Rest
from sartor_server.transports.descriptors import Descriptors
from sartor_server.transports.relay import Relay
from sartor_server.transports.tls import Certificates

_DESCRIPTORS_RELAYED = 3  # for one connection


class Port(Protocol):
    async def start(self) -> None: ...

    async def tend(self) -> None:
        """Called often, to close the connections that have to go."""

    async def stop(self) -> None:
        """Take no more calls, and return when every connection has closed."""


def certificates(settings: Settings) -> Certificates | None:
    return (
        Certificates(settings, partial(h2corn.check_tls, settings)) if settings.tls_cert else None
    )


def ports(settings: Settings, engine: Engine, tls: Certificates | None) -> Iterator[Port]:
    grpc_ports = [(settings.port, services.GRPC_METHODS, tls)]
    if settings.probe_port:
        grpc_ports.append((settings.probe_port, services.PROBE_METHODS, None))
    shares = len(grpc_ports) + (_DESCRIPTORS_RELAYED if settings.takes_http10 else 1)
    descriptors = Descriptors(settings.max_connections, shares)

    # Each port has one protocol, so that a firewall can open one without the other.
    for number, methods, own_tls in grpc_ports:
        if settings.grpc_stack == "grpcio":
            yield grpcio.Port(settings, engine, methods, number, own_tls)
        else:
            config = h2corn.configuration(settings, for_grpc=True, with_tls=bool(own_tls))
            renewal = Renewal(settings.connection_age, lambda: engine.is_overloaded)
            answer = partial(grpc.answer, engine, methods, renewal)
            yield h2corn.Port(
                answer, config, listen(settings, number), descriptors, own_tls, renewal
            )

    config = h2corn.configuration(settings, for_grpc=False, with_tls=bool(tls))
    application, listeners = Rest(settings, engine).answer, listen(settings, settings.http_port)
    if not settings.takes_http10:
        yield h2corn.Port(application, config, listeners, descriptors, tls)
        return
    private = socket.create_server(("127.0.0.1", 0), backlog=settings.max_connections)
    inner = h2corn.Port(application, config, [private], descriptors, None)
    yield Relay(listeners, inner, private.getsockname(), descriptors.for_each_port)
