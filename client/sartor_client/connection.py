"""The channels to a target's addresses, and unary calls over them."""

import os
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import grpc

from sartor_client.patience import Patience
from sartor_core.errors import BadInput, DeadlineExceeded, SartorError, Unavailable
from sartor_core.limits import MAX_MESSAGE_BYTES, MIB
from sartor_core.statuses import error_for, number_of
from sartor_core.text import quoted

SERVICE = "/sartor.v1.ClassifierService"
_RESOLVE_EVERY = 10.0  # seconds
_SHUN = 3.0  # seconds for which an address that failed is tried last
_OPTIONS = [
    ("grpc.max_receive_message_length", 2 * MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),  # `http_proxy` would otherwise apply even to localhost
    ("grpc.use_local_subchannel_pool", 1),  # a connection each, to reach several workers
    ("grpc.enable_retries", 0),  # ours also cover streams, and need no copy of each message
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.min_reconnect_backoff_ms", 3000),  # in fact the time allowed for connecting
    ("grpc.keepalive_time_ms", 2000),  # with the ping timeout, this notices a frozen server
    ("grpc.http2.ping_timeout_ms", 4000),
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.lookahead_bytes", MIB),
    ("grpc.enable_channelz", 0),
]


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca` the usual public roots are trusted; `cert` and `key` are for mTLS."""

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None

    def credentials(self) -> grpc.ChannelCredentials:
        if bool(self.cert) != bool(self.key):
            raise BadInput("a client certificate and its key go together; give both")
        try:
            pems = [Path(it).read_bytes() if it else None for it in (self.ca, self.key, self.cert)]
        except OSError as error:
            raise BadInput(f"cannot read {error.filename}: {error.strerror}") from error
        return grpc.ssl_channel_credentials(*pems)


class Link:
    """One connection to one address."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self.failed_at = -_SHUN
        self.classify: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        self.classify = channel.unary_unary(f"{SERVICE}/Classify")


class Connection:
    """gRPC's own round robin uses only the addresses that have already connected, which leaves
    a short run on the first of them. So each address gets channels of its own, taken in turn."""

    def __init__(self, target: str, token: str | None, tls: Tls | None, streams: int) -> None:
        self.target = target
        self.metadata = (("authorization", f"Bearer {token}"),) if token else None
        self.has_answered = False
        self.resent = 0
        self.on_close: set[Callable[[], None]] = set()
        self._hosts = _hosts(target)
        self._credentials = tls.credentials() if tls else None
        self._streams = streams
        self._links: dict[tuple[str, str, int], Link] = {}
        self._resolve_at = 0.0
        self._turns = count()
        self._lock = threading.Lock()
        self._closed = False

    def call(self, method: str, request: bytes, timeout: float) -> bytes:
        """A unary call, repeated while that may help."""
        deadline = time.monotonic() + timeout
        patience = Patience(deadline)
        while True:
            link = self.next_link()
            send = link.classify if method == "Classify" else link.channel.unary_unary(method)
            try:
                response = send(request, deadline - time.monotonic(), self.metadata)
            except grpc.RpcError as failure:
                time.sleep(patience.pause_after(self.blame(link, failure), self.has_answered))
            else:
                self.has_answered = True
                return response

    def next_link(self) -> Link:
        links, now = self.links(), time.monotonic()
        healthy = [link for link in links if now - link.failed_at >= _SHUN]
        if not healthy:
            return min(links, key=lambda link: link.failed_at)
        return healthy[next(self._turns) % len(healthy)]

    def links(self) -> list[Link]:
        with self._lock:
            if self._closed:
                raise BadInput("the client is closed")
            if time.monotonic() >= self._resolve_at:
                self._resolve()
            return list(self._links.values())

    def blame(self, link: Link, failure: grpc.RpcError) -> SartorError:
        """The typed error for a failed call. An address that did not answer is shunned."""
        code, details = failure.code(), failure.details() or ""
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return self.timed_out()
        if code is grpc.StatusCode.UNIMPLEMENTED:
            return Unavailable(f"{self.target} is not a Sartor server")
        # A server that is stopping cancels the calls that it has not begun.
        if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            link.failed_at = time.monotonic()
            self._resolve_at = min(self._resolve_at, link.failed_at + 0.5)
            tls = "with" if self._credentials else "without"
            return Unavailable(
                f"cannot reach {self.target}: {details.rpartition('last error: ')[2][:200]}. "
                f"Is `sartor serve` running there, {tls} TLS?"
            )
        return error_for(number_of(code), details)

    def timed_out(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"{self.target} did not answer in time")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            links = list(self._links.values())
        for stop in list(self.on_close):
            stop()
        for link in links:
            link.channel.close()

    def _resolve(self) -> None:
        addresses = [(name, address) for name in self._hosts for address in _addresses(name)]
        copies = -(-self._streams // len(addresses))
        wanted = [(*address, copy) for copy in range(copies) for address in addresses]
        # A link that is dropped here lives on until its calls have ended.
        self._links = {key: self._links.get(key) or self._open(*key[:2]) for key in wanted}
        self._resolve_at = time.monotonic() + _RESOLVE_EVERY

    def _open(self, name: str, address: str) -> Link:
        options = [*_OPTIONS, ("grpc.default_authority", name)]  # the name that TLS verifies
        if self._credentials:
            return Link(grpc.secure_channel(address, self._credentials, options))
        return Link(grpc.insecure_channel(address, options))


def _hosts(target: str) -> list[str]:
    hosts = [it.strip() for it in target.removeprefix("dns:///").removeprefix("ipv4:").split(",")]
    for host in hosts:
        name, _, port = host.rpartition(":")
        if not name or "/" in name or not port.isdecimal() or not 0 < int(port) < 65536:
            raise BadInput(f"the target {quoted(host)} is not HOST:PORT, as in 127.0.0.1:50051")
    return hosts


def _addresses(host: str) -> list[str]:
    name, _, port = host.rpartition(":")
    try:
        found = socket.getaddrinfo(name.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return [host]  # gRPC will fail to resolve it too, and say so
    ips = sorted({str(entry[4][0]) for entry in found})
    return [f"ipv6:[{ip}]:{port}" if ":" in ip else f"ipv4:{ip}:{port}" for ip in ips]
