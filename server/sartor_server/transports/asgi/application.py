"""The one ASGI application. It needs nothing of its server but the trailers extension."""

from collections.abc import Awaitable

from sartor_server.engine.engine import Engine
from sartor_server.protocols import services
from sartor_server.settings import Settings
from sartor_server.transports.asgi import grpc
from sartor_server.transports.asgi.exchange import Receive, Scope, Send
from sartor_server.transports.asgi.rest import Rest


class Application:
    """The port decides the protocol, so that a firewall can open one without the other."""

    def __init__(self, settings: Settings, engine: Engine) -> None:
        self._engine = engine
        self._rest = Rest(settings, engine)
        self._grpc_methods = {
            settings.port: services.GRPC_METHODS,
            settings.probe_port: services.PROBE_METHODS,
        }

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "websocket":
            return _refuse_websocket(send)
        if methods := self._grpc_methods.get(scope["server"][1]):
            return grpc.answer(self._engine, methods, scope, receive, send)
        return self._rest.answer(scope, receive, send)


async def _refuse_websocket(send: Send) -> None:
    await send({"type": "websocket.close"})
