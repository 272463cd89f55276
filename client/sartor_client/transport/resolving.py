"""Keeps a target's addresses up to date, without ever making a call wait for a slow lookup."""

import socket
import threading
import time
from collections.abc import Callable

from sartor_core.errors import BadInput
from sartor_core.text import quoted

_EVERY = 10.0  # seconds
_AFTER_FAILURE = 0.5
_STRAGGLERS = 1.0  # seconds for which a first call waits for every host, though one would do


class Resolver:
    """Lookups run on threads of their own. One that fails leaves the addresses as they were."""

    def __init__(self, target: str, on_change: Callable[[], None]) -> None:
        self.hosts = _hosts(target)
        self.addresses: dict[str, list[str]] = {}  # by host
        self._on_change = on_change
        self._due = 0.0
        self._running: set[str] = set()
        self._changed = threading.Condition()
        self._has_started = False

    def refresh(self, deadline: float) -> None:
        """Begin any lookups that are due, and wait only if no address is known yet."""
        if self._has_started and time.monotonic() < self._due:
            return
        with self._changed:
            if time.monotonic() >= self._due:
                self._due = time.monotonic() + _EVERY
                for host in set(self.hosts) - self._running:
                    self._running.add(host)
                    threading.Thread(target=self._look_up, args=(host,), daemon=True).start()
            if not self._has_started:
                seconds = min(_STRAGGLERS, (deadline - time.monotonic()) / 2)
                self._changed.wait_for(lambda: not self._running, seconds)
                self._changed.wait_for(lambda: self.addresses, deadline - time.monotonic())
                self._has_started = bool(self.addresses)

    def hurry(self) -> None:
        """An address has failed, so look again soon."""
        self._due = min(self._due, time.monotonic() + _AFTER_FAILURE)

    def _look_up(self, host: str) -> None:
        found = _addresses(host)
        with self._changed:
            self._running.discard(host)
            # Given a bare name, gRPC will fail to resolve it too, and say so.
            self.addresses = self.addresses | {host: found or self.addresses.get(host, [host])}
            self._on_change()
            self._changed.notify_all()


def _hosts(target: str) -> list[str]:
    hosts = [
        host.strip() for host in target.removeprefix("dns:///").removeprefix("ipv4:").split(",")
    ]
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
        return []
    ips = sorted({str(entry[4][0]) for entry in found})
    return [f"ipv6:[{ip}]:{port}" if ":" in ip else f"ipv4:{ip}:{port}" for ip in ips]
