"""Finds the HTTP endpoint for a method, path and query."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from sartor_core.errors import BadInput, ModelNotFound, SartorError, Unimplemented
from sartor_core.text import quoted
from sartor_server.calls.call import Call, Route
from sartor_server.engine.engine import Engine
from sartor_server.protocols.http import Endpoint, Request, Response

_UNKNOWN = Route("http", can_be_refused=False)


class Match(NamedTuple):
    endpoint: Endpoint
    arguments: dict[str, str]


class Router:
    def __init__(self, endpoints: Iterable[Endpoint]) -> None:
        self._endpoints = [(_pattern(endpoint.path), endpoint) for endpoint in endpoints]
        self.find = lru_cache(maxsize=64)(self._find)

    def _find(self, method: str, raw_path: bytes, query: bytes) -> Match:
        """A request that matches none gets an endpoint that says why."""
        # A proxy that removes a prefix can leave a slash too many.
        path = "/" + raw_path.decode(errors="replace").strip("/")
        for pattern, endpoint in self._endpoints:
            if not (found := pattern.fullmatch(path)):
                continue
            if endpoint.method != ("GET" if method == "HEAD" else method):
                problem = f"this path takes {endpoint.method}, not {quoted(method)}"
                return _refusal(Unimplemented, problem, _UNKNOWN, endpoint.method)
            try:
                arguments = _query_arguments(endpoint, query.decode(errors="replace"))
            except BadInput as error:
                return _refusal(BadInput, str(error), endpoint.route)
            return Match(
                endpoint, arguments | {k: unquote(v) for k, v in found.groupdict().items()}
            )
        problem = "there is no such route; try POST /v1/classify, or see /openapi.json"
        return _refusal(ModelNotFound, problem, _UNKNOWN)


def _pattern(path: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(path)))


def _query_arguments(endpoint: Endpoint, query: str) -> dict[str, str]:
    """Ignoring a misspelt `model` would give an answer from the wrong one."""
    arguments: dict[str, str] = {}
    if endpoint.query is None:
        return arguments
    for name, value in parse_qsl(query, keep_blank_values=True):
        if name not in endpoint.query:
            known = ", ".join(endpoint.query) or "none"
            raise BadInput(f"there is no query parameter {quoted(name)}; this path takes {known}")
        if arguments.setdefault(name, value) != value:
            raise BadInput(f"the query gives `{name}` twice")
    return arguments


def _refusal(kind: type[SartorError], problem: str, route: Route, method: str = "") -> Match:
    async def refuse(_engine: Engine, _call: Call, _request: Request) -> Response:
        raise kind(problem)

    return Match(Endpoint(route, method, "", refuse), {})
