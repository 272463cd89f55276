"""What an HTTP endpoint is given and what it returns, without any server."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any

import orjson

from sartor_core.errors import BadInput
from sartor_core.protocol.wire import Buffer
from sartor_core.text import quoted
from sartor_server.calls.call import Call, Route
from sartor_server.engine.engine import Engine

Headers = Sequence[tuple[bytes, bytes]]

JSON = [(b"content-type", b"application/json")]
_SWITCH = {"1": True, "true": True, "0": False, "false": False, "": False}


@dataclass(slots=True)
class Request:
    arguments: Mapping[str, str]  # from the path and the query
    body: Buffer

    def is_on(self, switch: str) -> bool:
        if (value := _SWITCH.get((text := self.arguments.get(switch, "")).lower())) is None:
            raise BadInput(f"`{switch}` is {quoted(text)}; it must be 1 or 0")
        return value


@dataclass(slots=True)
class Response:
    headers: Headers
    body: bytes
    status: int = HTTPStatus.OK.value


@dataclass(frozen=True)
class Endpoint:
    route: Route
    method: str
    path: str  # each {name} in it becomes an argument
    handle: Callable[[Engine, Call, Request], Awaitable[Response]]  # OpenAPI shows its docstring
    query: tuple[str, ...] | None = ()  # the parameters that it takes; with None, it ignores any
    takes_body: bool = False

    def __post_init__(self) -> None:
        route = replace(self.route, path=self.path, http_method=self.method or "_OTHER")
        object.__setattr__(self, "route", route)


def json_response(content: Any, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(JSON, orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), status.value)
