"""gRPC on grpcio's own server: slower than the default, and the reference for its behaviour."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import grpc

from sartor_core.errors import BadInput, Cancelled
from sartor_core.limits import MAX_MESSAGE_BYTES, MIB
from sartor_core.protocol.wire import Buffer
from sartor_server.calls.call import REQUEST_ID, Call
from sartor_server.engine.engine import Engine
from sartor_server.protocols import rpc
from sartor_server.protocols.services import UNKNOWN_METHOD
from sartor_server.settings import Settings
from sartor_server.transports.tls import Certificates, Pems

Context = grpc.aio.ServicerContext[bytes, bytes]

_READERS = 16
_CANCELLING = 0.01  # seconds
_TURN = 0.25  # seconds, after which a slow sender reads on without holding up the others


class Port:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        methods: Mapping[str, rpc.Method],
        port: int,
        certificates: Certificates | None,
    ) -> None:
        self._settings = settings
        self._server = grpc.aio.server(
            handlers=[_Methods(engine, methods)], options=_options(settings)
        )
        try:
            if certificates:
                self._server.add_secure_port(settings.address(port), _credentials(certificates))
            else:
                self._server.add_insecure_port(settings.address(port))
        except RuntimeError as error:
            raise BadInput(f"cannot listen on {settings.address(port)}: {error}") from error

    async def start(self) -> None:
        await self._server.start()

    async def tend(self) -> None:
        """grpcio retires old connections by itself."""

    async def stop(self) -> None:
        await self._server.stop(self._settings.grace)


class _Methods(grpc.GenericRpcHandler):
    def __init__(self, engine: Engine, methods: Mapping[str, rpc.Method]) -> None:
        self._engine = engine
        self._methods = methods
        self._turns = asyncio.Semaphore(_READERS)

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        # Taken as a stream of one message, a unary call starts before grpcio has read that
        # message, and so can be refused cheaply.
        method = self._methods.get(handler_call_details.method, UNKNOWN_METHOD)
        if isinstance(method, rpc.Unary):
            return grpc.stream_unary_rpc_method_handler(partial(self._answer, method))
        return grpc.stream_stream_rpc_method_handler(partial(self._answer, method))

    async def _answer(self, method: rpc.Method, _requests: object, context: Context) -> bytes:
        metadata = {
            name.encode(): value.encode(errors="replace") if isinstance(value, str) else value
            for name, value in context.invocation_metadata() or ()
        }
        call = method.call_type(method.route, metadata, context.time_remaining())
        is_unary = isinstance(method, rpc.Unary)
        channel = _UnaryChannel(context, self._turns) if is_unary else _Channel(context)
        if failure := await self._engine.serve(call, method.run, channel):
            # Unlike `context.abort`, this does not keep the request alive in a traceback.
            context.set_code(failure.status.grpc)
            context.set_details(failure.message)
            context.set_trailing_metadata(_id_of(call))
        return channel.last_reply


class _Channel:
    last_reply = b""
    has_ended = _has_begun = False

    def __init__(self, context: Context) -> None:
        self._context = context

    async def read(self, call: Call) -> list[Buffer]:
        message = await self._context.read()
        if not isinstance(message, bytes):
            # A cancellation first shows as the end of the messages.
            await asyncio.sleep(_CANCELLING)
            return []
        await call.reserve(len(message))
        return [message]

    async def ends(self) -> bool:
        return not isinstance(await self._context.read(), bytes)

    async def write(self, call: Call, replies: list[bytes]) -> None:
        call.begin_sending(sum(map(len, replies)))
        try:
            await self._begin(call)
            while replies:
                await self._context.write(replies.pop(0))
        except grpc.aio.BaseError:
            raise Cancelled("the caller has gone") from None

    async def _begin(self, call: Call) -> None:
        if not self._has_begun:
            self._has_begun = True
            await self._context.send_initial_metadata(_id_of(call))


class _UnaryChannel(_Channel):
    def __init__(self, context: Context, turns: asyncio.Semaphore) -> None:
        super().__init__(context)
        self._turns = turns
        self._has_turn = False

    async def read(self, call: Call) -> list[Buffer]:
        """grpcio tells a message's size only once it holds it, so few are read at a time."""
        if call.route.can_be_refused:
            self._has_turn = await self._turns.acquire()
        timer = asyncio.get_running_loop().call_later(_TURN, self._end_turn)
        try:
            return await super().read(call)
        finally:
            timer.cancel()
            self._end_turn()

    async def write(self, call: Call, replies: list[bytes]) -> None:
        self.last_reply = replies.pop()
        await super().write(call, [])

    def _end_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._turns.release()


def _id_of(call: Call) -> tuple[tuple[str, str]]:
    return ((REQUEST_ID.decode(), call.id.decode()),)


def _options(settings: Settings) -> list[tuple[str, int]]:
    return [
        # By default a second server would silently share the port.
        ("grpc.so_reuseport", settings.workers > 1),
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        # With probing, each call's window grows until unread messages fill the memory.
        ("grpc.http2.bdp_probe", False),
        ("grpc.http2.lookahead_bytes", MIB // 2),
        ("grpc.max_connection_age_ms", int(settings.connection_age * 1000)),
        # Clients ping, to notice a frozen server.
        ("grpc.http2.min_ping_interval_without_data_ms", 1000),
        ("grpc.http2.max_ping_strikes", 0),
    ]


def _credentials(certificates: Certificates) -> grpc.ServerCredentials:
    @lru_cache(maxsize=1)
    def configuration(pems: Pems) -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(pems.key, pems.chain)], pems.client_ca)

    return grpc.dynamic_ssl_server_credentials(
        configuration(certificates.current),
        lambda: configuration(certificates.current),
        require_client_authentication=bool(certificates.current.client_ca),
    )
