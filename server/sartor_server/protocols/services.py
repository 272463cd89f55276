"""Everything that the server answers."""

from sartor_core.errors import Unimplemented
from sartor_core.protocol.wire import Buffer
from sartor_server.calls.call import Call, Route
from sartor_server.engine.engine import Engine
from sartor_server.protocols import (
    classifier,
    classifier_http,
    health,
    openapi,
    reflection,
    rpc,
    versions,
)
from sartor_server.protocols.http import Endpoint, Request, Response, json_response
from sartor_server.protocols.open_inference import grpc, rest


async def _no_such_method(_engine: Engine, _call: Call, _message: Buffer) -> bytes:
    raise Unimplemented("this port has no such method")


async def _openapi(_engine: Engine, _call: Call, _request: Request) -> Response:
    """This description."""
    return json_response(openapi.describe(HTTP_ENDPOINTS))


GRPC_METHODS = (
    classifier.METHODS | versions.METHODS | grpc.METHODS | health.METHODS | reflection.METHODS
)
PROBE_METHODS = health.METHODS
UNKNOWN_METHOD = rpc.Unary(Route("grpc"), _no_such_method)

HTTP_ENDPOINTS = [
    *rest.ENDPOINTS,
    *classifier_http.ENDPOINTS,
    *versions.ENDPOINTS,
    *health.ENDPOINTS,
    Endpoint(Route("openapi"), "GET", "/openapi.json", _openapi, query=None),
]
