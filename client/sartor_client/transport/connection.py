"""The channels to a target's addresses, and unary calls over them."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path

import grpc

from sartor_client.transport import lifetime
from sartor_client.transport.resolving import Resolver
from sartor_client.transport.retries import RetryBudget
from sartor_core.errors import BadInput, DeadlineExceeded, SartorError, Unavailable
from sartor_core.limits import MAX_MESSAGE_BYTES, MIB
from sartor_core.protocol.statuses import error_for, number_of

SERVICE = "/sartor.v1.ClassifierService"
_SHUN = 3.0  # seconds for which an address that failed is tried last
_FINISHING = 0.2  # seconds
_OPTIONS = [
    ("grpc.max_receive_message_length", 2 * MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),  # `http_proxy` would otherwise apply even to localhost
    ("grpc.use_local_subchannel_pool", 1),  # a connection each, to reach several workers
    ("grpc.primary_user_agent", "sartor"),  # tells a server that any call can be sent again
    ("grpc.enable_retries", 0),  # ours also cover streams, and need no copy of each message
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.min_reconnect_backoff_ms", 3000),  # in fact the time allowed for connecting
    # Silence after a ping shows a frozen server. The ping itself may wait long behind an upload.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.http2.ping_timeout_ms", 120_000),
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
            pems = [
                Path(file).read_bytes() if file else None for file in (self.ca, self.key, self.cert)
            ]
        except OSError as error:
            raise BadInput(f"cannot read {error.filename}: {error.strerror}") from error
        return grpc.ssl_channel_credentials(*pems)


class Link:
    """One connection to one address."""

    def __init__(self, address: str, channel: grpc.Channel) -> None:
        self.address, self.channel = address, channel
        self.failed_at = -_SHUN
        self.method: Callable[[str], grpc.UnaryUnaryMultiCallable[bytes, bytes]] = cache(
            lambda name: channel.unary_unary(name if "/" in name else f"{SERVICE}/{name}")
        )


class Connection:
    """gRPC's own round robin uses only the addresses that have already connected, which leaves
    a short run on the first of them. So each address gets channels of its own, taken in turn."""

    def __init__(self, target: str, token: str | None, tls: Tls | None, streams: int) -> None:
        self.target = target
        self.metadata = (("authorization", f"Bearer {token}"),) if token else None
        self.has_answered = False
        self.resent = 0
        self._credentials = tls.credentials() if tls else None
        self._streams = streams
        self._turns = count()
        self._closed = False
        self._start_afresh()
        # A child crashes if it was forked while another thread was inside gRPC.
        lifetime.before_fork(self._await_finishing)
        lifetime.after_fork(self._start_afresh)
        lifetime.at_exit(self.close)

    def _start_afresh(self) -> None:
        """Also in a forked child, where the parent's threads, locks and sockets are of no use."""
        self.on_close: set[Callable[[], None]] = set()
        self._finishing: list[threading.Thread] = []
        self._resolver = Resolver(self.target, self._relink)
        self._links: dict[tuple[str, str, int], Link] = {}
        self._lock = threading.Lock()

    def call(self, method: str, request: bytes, timeout: float) -> bytes:
        """A unary call, repeated while that may help."""
        deadline = time.monotonic() + timeout
        retries = RetryBudget(deadline)
        while True:
            link = self.next_link(deadline)
            try:
                response = link.method(method)(request, deadline - time.monotonic(), self.metadata)
            except grpc.RpcError as failure:
                time.sleep(
                    retries.pause_after(self.translate_error(link, failure), self.has_answered)
                )
            else:
                self.has_answered = True
                return response

    def call_each(self, method: str, request: bytes, timeout: float) -> dict[str, bytes | None]:
        """The answer of each address, or None where it gave none. At least one has."""
        every = self.links(time.monotonic() + timeout)
        links = {link.address.partition(":")[2]: link for link in every}  # without "ipv4:"
        calls = {
            address: link.method(method).future(request, timeout, self.metadata)
            for address, link in links.items()
        }
        answers = {at: None if call.exception() else call.result() for at, call in calls.items()}
        if any(answer is not None for answer in answers.values()):
            return answers
        return {self.target: self.call(method, request, timeout)}

    def next_link(self, deadline: float) -> Link:
        links, now = self.links(deadline), time.monotonic()
        healthy = [link for link in links if now - link.failed_at >= _SHUN]
        if not healthy:
            return min(links, key=lambda link: link.failed_at)
        return healthy[next(self._turns) % len(healthy)]

    def links(self, deadline: float) -> list[Link]:
        self._resolver.refresh(deadline)
        links = list(self._links.values())
        if self._closed:
            raise BadInput("the client is closed")
        if not links:
            raise DeadlineExceeded(f"looking up {self.target} took too long")
        return links

    def translate_error(self, link: Link, failure: grpc.RpcError) -> SartorError:
        """The typed error for a failed call. An address that did not answer is shunned."""
        code, details = failure.code(), failure.details() or ""
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return self.timed_out()
        if "http2 header with status: 415" in details:
            return BadInput(f"{self.target} is an HTTP port; gRPC is on --port, 50051 by default")
        if code is grpc.StatusCode.UNIMPLEMENTED:
            return Unavailable(f"{self.target} is not a Sartor server")
        # A server that is stopping cancels the calls that it has not begun.
        if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            link.failed_at = time.monotonic()
            self._resolver.hurry()
            tls = (
                "with TLS, and content with our certificate" if self._credentials else "without TLS"
            )
            return Unavailable(
                f"cannot reach {self.target}: {details.rpartition('last error: ')[2][:200]}. "
                f"Is `sartor serve` running there, {tls}?"
            )
        return error_for(number_of(code), details)

    def timed_out(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"{self.target} did not answer in time")

    def let_finish(self, threads: list[threading.Thread]) -> None:
        """`close` and a fork wait a moment for them."""
        self._finishing = [thread for thread in self._finishing + threads if thread.is_alive()]

    def _await_finishing(self) -> None:
        until = time.monotonic() + _FINISHING
        for thread in set(self._finishing) - {threading.current_thread()}:
            thread.join(until - time.monotonic())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            links = list(self._links.values())
        for stop in list(self.on_close):
            stop()
        self._await_finishing()
        for link in links:
            link.channel.close()

    def _relink(self) -> None:
        known = self._resolver.addresses
        addresses = [
            (host, address) for host in self._resolver.hosts for address in known.get(host, [])
        ]
        copies = -(-self._streams // len(addresses))
        wanted = [(*address, copy) for copy in range(copies) for address in addresses]
        with self._lock:
            if not self._closed:  # a link that is dropped here lives on until its calls have ended
                self._links = {key: self._links.get(key) or self._open(*key[:2]) for key in wanted}

    def _open(self, name: str, address: str) -> Link:
        options = [*_OPTIONS, ("grpc.default_authority", name)]  # the name that TLS verifies
        if self._credentials:
            return Link(address, grpc.secure_channel(address, self._credentials, options))
        return Link(address, grpc.insecure_channel(address, options))
