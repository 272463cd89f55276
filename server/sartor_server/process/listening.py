"""Which transport stands on which port."""

import socket
import ssl
from collections.abc import Iterator
from functools import partial
from typing import Protocol

from sartor_core.errors import BadInput
from sartor_server.engine.engine import Engine
from sartor_server.process.ports import listen
from sartor_server.protocols import services
from sartor_server.settings import Settings
from sartor_server.transports import grpcio
from sartor_server.transports.asgi import grpc, h2corn
from sartor_server.transports.asgi.rest import Rest
from sartor_server.transports.descriptors import Descriptors
from sartor_server.transports.relay import Relay

_DESCRIPTORS_RELAYED = 3  # for one connection


class Port(Protocol):
    async def start(self) -> None: ...

    async def tend(self) -> None:
        """Called often, to close the connections that have to go."""

    async def stop(self) -> None:
        """Take no more calls, and return when every connection has closed."""


def ports(settings: Settings, engine: Engine) -> Iterator[Port]:
    has_tls = bool(settings.tls_cert)
    grpc_ports = [(settings.port, services.GRPC_METHODS, has_tls)]
    if settings.probe_port:
        grpc_ports.append((settings.probe_port, services.PROBE_METHODS, False))
    shares = len(grpc_ports) + (_DESCRIPTORS_RELAYED if settings.takes_http10 else 1)
    descriptors = Descriptors(settings.max_connections, shares)

    # Each port has one protocol, so that a firewall can open one without the other.
    for number, methods, with_tls in grpc_ports:
        if settings.grpc_stack == "grpcio":
            yield grpcio.Port(settings, engine, methods, number, with_tls)
        else:
            config = h2corn.configuration(settings, for_grpc=True, with_tls=with_tls)
            answer, listeners = partial(grpc.answer, engine, methods), listen(settings, number)
            yield h2corn.Port(answer, config, listeners, descriptors, settings.connection_age)

    config = h2corn.configuration(settings, for_grpc=False, with_tls=has_tls)
    application, listeners = Rest(settings, engine).answer, listen(settings, settings.http_port)
    if not settings.takes_http10:
        yield h2corn.Port(application, config, listeners, descriptors)
        return
    private = socket.create_server(("127.0.0.1", 0), backlog=settings.max_connections)
    inner = h2corn.Port(application, config, [private], descriptors)
    yield Relay(listeners, inner, private.getsockname(), descriptors.for_each_port)


def check_tls(settings: Settings) -> None:
    if not settings.tls_cert:
        return
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise BadInput(
            f"cannot use the TLS files; they must be PEM, and {settings.tls_key} the unencrypted "
            f"key of {settings.tls_cert}: {error}"
        ) from error
    try:
        if settings.tls_client_ca:
            context.load_verify_locations(settings.tls_client_ca)
    except OSError as error:
        raise BadInput(f"{settings.tls_client_ca} holds no PEM certificate: {error}") from error
