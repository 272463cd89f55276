"""Who may call: the token, TLS, and the checks that keep other sites' pages out."""

import hmac
import ipaddress
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from sartor_core.errors import BadInput, Forbidden, Unauthenticated
from sartor_server import metrics
from sartor_server.faults import explain
from sartor_server.settings import Settings

_OPEN_METHODS = (
    "/grpc.health.v1.Health/",
    "/inference.GRPCInferenceService/ServerLive",
    "/inference.GRPCInferenceService/ServerReady",
)


def check_token(token: str, authorization: str) -> None:
    scheme, _, offered = authorization.partition(" ")
    matches = hmac.compare_digest(offered.encode(errors="replace"), token.encode())
    if not matches or scheme.lower() != "bearer":
        raise Unauthenticated("the token is missing or wrong; send `authorization: Bearer TOKEN`")


class TokenInterceptor(grpc.aio.ServerInterceptor):
    """Guards every method that is not listed as open, before any message is read."""

    def __init__(self, token: str) -> None:
        self._token = token

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        if not handler_call_details.method.startswith(_OPEN_METHODS):
            metadata = dict(handler_call_details.invocation_metadata or ())
            try:
                check_token(self._token, str(metadata.get("authorization", "")))
            except Unauthenticated as error:
                return _refusal(error)
        return await continuation(handler_call_details)


def _refusal(error: Unauthenticated) -> Any:
    status, message = explain(error)
    metrics.count_request("grpc", status.grpc.name, 0)

    async def refuse(_requests: object, context: grpc.aio.ServicerContext[bytes, bytes]) -> None:
        context.set_code(status.grpc)
        context.set_details(message)

    return grpc.stream_stream_rpc_method_handler(refuse)


class SiteGuard:
    """A browser lets any page send requests to this machine, so the server must tell them apart."""

    def __init__(self, settings: Settings) -> None:
        self._names = {name.lower() for name in settings.allow_host}
        self._checks_host = bool(self._names) or _is_loopback(settings.host)

    def check(self, host_header: bytes | None, origin: bytes | None) -> None:
        host = (host_header or b"localhost").decode("latin-1")
        if origin is not None and origin.partition(b"://")[2] != host_header:
            raise Forbidden("requests from another site's pages are refused")
        # Another site can point its own name at this machine, and then counts as the same origin.
        name = (host[1:].partition("]")[0] if host[:1] == "[" else host.partition(":")[0]).lower()
        if self._checks_host and name not in {"localhost", *self._names} and not _address(name):
            raise Forbidden("this host name is not the server's; list it with --allow-host")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _address(host)) else host == "localhost"


def tls(settings: Settings) -> tuple[grpc.ServerCredentials, ssl.SSLContext] | tuple[None, None]:
    """The same certificate, and the same demand for a client's, on both ports."""
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert and key):
        return None, None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
        if client_ca:
            context.load_verify_locations(client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise BadInput(
            f"cannot use the TLS files; they must be PEM, and {key} the unencrypted key "
            f"of {cert}: {error}"
        ) from error
    credentials = grpc.ssl_server_credentials(
        [(key.read_bytes(), cert.read_bytes())],
        client_ca.read_bytes() if client_ca else None,
        require_client_auth=bool(client_ca),
    )
    return credentials, context
