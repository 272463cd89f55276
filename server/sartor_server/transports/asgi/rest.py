"""Plain HTTP on ASGI: read the body, call the endpoint, and send its answer or the error."""

from http import HTTPStatus

from sartor_core.protocol.wire import Buffer
from sartor_server.calls.admission import SMALL
from sartor_server.calls.call import REQUEST_ID, Call
from sartor_server.calls.failures import Failure
from sartor_server.engine.decoding import check_size
from sartor_server.engine.engine import Engine
from sartor_server.protocols.http import JSON, Request, Response, json_response
from sartor_server.protocols.services import HTTP_ENDPOINTS
from sartor_server.settings import Settings
from sartor_server.transports import page
from sartor_server.transports.asgi.exchange import Event, Exchange, Receive, Scope, Send
from sartor_server.transports.asgi.routing import Match, Router
from sartor_server.transports.asgi.site_guard import SiteGuard

_SENT_WHOLE = 128 * 1024  # bytes
_LINGER = 5.0  # seconds. Some HTTP/2 clients hang if their upload is cut off by the answer.
_PIECE = 8 * 1024  # h2corn queues 32 pieces for an HTTP/1.1 caller, whatever their size


class Rest:
    def __init__(self, settings: Settings, engine: Engine) -> None:
        self._engine = engine
        self._router = Router([*HTTP_ENDPOINTS, *page.ENDPOINTS])
        self._site = SiteGuard(settings.host, settings.allow_host)

    async def answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = self._router.find(scope["method"], scope["raw_path"], scope["query_string"])
        call, exchange = Call(match.endpoint.route, dict(scope["headers"])), Exchange(receive, send)
        engine = self._engine
        failure = await engine.serve(call, self._run, (match, exchange))
        if failure and not exchange.has_started:
            response = _error_response(failure, match)
            if scope["http_version"] == "2" and not call.interruption:
                await exchange.discard_body(_LINGER)
            is_too_large = response.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            await send(
                _start(call, response, is_too_large or call.interruption or engine.is_stopping)
            )
            await send({"type": "http.response.body", "body": response.body})

    async def _run(self, engine: Engine, call: Call, given: tuple[Match, Exchange]) -> None:
        (endpoint, arguments), exchange = given
        if call.route.needs_token:
            self._site.check(call.metadata)
        body: Buffer = b""
        if endpoint.takes_body:
            declared, limit = int(call.metadata.get(b"content-length", 0)), call.route.max_bytes
            if declared > SMALL:
                check_size(declared, limit)
                await call.reserve(declared)
            body = exchange.chunk_in(await exchange.receive())
            if exchange.has_more:
                body, _ = await exchange.fill(call, body, declared or limit + 1)
            check_size(len(body), limit)
            if call.metadata.get(b"content-encoding", b"identity") != b"identity":
                body = await engine.inflate(call, body)
        if call.route.can_be_refused:
            call.accept()
        response = await endpoint.handle(engine, call, Request(arguments, body))
        del body  # it stops being counted now, and the caller may read slowly
        start = _start(call, response, engine.is_stopping)
        piece = _SENT_WHOLE if len(response.body) <= _SENT_WHOLE else _PIECE
        await exchange.send_body(call, start, response.body, piece, True)


def _start(call: Call, response: Response, hang_up: object) -> Event:
    headers = [*response.headers, (REQUEST_ID, call.id)]
    if len(response.body) > _SENT_WHOLE:  # the server adds it for a body that comes whole
        headers.append((b"content-length", b"%d" % len(response.body)))
    if hang_up:
        headers.append((b"connection", b"close"))
    return {"type": "http.response.start", "status": response.status, "headers": headers}


def _error_response(failure: Failure, match: Match) -> Response:
    response = json_response({"error": failure.message}, failure.status.http)
    if response.status == HTTPStatus.UNAUTHORIZED:
        response.headers = [*JSON, (b"www-authenticate", b'Bearer realm="sartor"')]
    elif response.status == HTTPStatus.METHOD_NOT_ALLOWED:
        allowed = match.endpoint.method.replace("GET", "GET, HEAD")
        response.headers = [*JSON, (b"allow", allowed.encode())]
    return response
