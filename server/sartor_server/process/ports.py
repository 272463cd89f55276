"""Settles the port numbers, and opens the sockets that listen on them."""

import socket
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from sartor_core.errors import BadInput
from sartor_server.settings import SILENCE, UNREAD, Settings

_BACKLOG = 4096
_EVERY_ADDRESS = ("", "0.0.0.0", "::")
# Where the system has them. Each accepted connection inherits these.
_TCP_OPTIONS = {
    "TCP_DEFER_ACCEPT": SILENCE,  # a connection that has said nothing takes no place
    "TCP_NOTSENT_LOWAT": 256 * 1024,  # the kernel holds little for a caller who does not read
    "TCP_USER_TIMEOUT": 1000 * UNREAD,  # and in the end drops that caller
}


def with_free_ports(settings: Settings) -> Settings:
    """Refuse a port that is taken, also by a server that would share it, and pick one for 0."""
    chosen: dict[str, Any] = {}
    with ExitStack() as held:
        for name in ("port", "http_port", "probe_port"):
            if (port := getattr(settings, name)) is not None:
                try:
                    trials = [
                        held.enter_context(listener)
                        for listener in _listen(settings.host, port, False)
                    ]
                except OSError as error:
                    flag = f"--{name.replace('_', '-')}"
                    raise _refusal(settings, port, error, flag) from error
                chosen[name] = trials[0].getsockname()[1]
    return replace(settings, **chosen)


def listen(settings: Settings, port: int) -> list[socket.socket]:
    try:
        return _listen(settings.host, port, shared=settings.workers > 1)
    except OSError as error:
        raise _refusal(settings, port, error, "port") from error


def _listen(host: str, port: int, shared: bool) -> list[socket.socket]:
    """As grpcio does: on each of the host's addresses, in both families for the special names."""
    name = None if host in (*_EVERY_ADDRESS, "localhost") else host
    flags = socket.AI_PASSIVE if host in _EVERY_ADDRESS else 0
    found = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM, flags=flags)
    addresses = dict.fromkeys((family, address) for family, *_, address in found)
    usable = [address for address in addresses if _exists(*address)] or list(addresses)
    with ExitStack() as opened:
        listeners: list[socket.socket] = []
        for family, (ip, _, *scope) in usable:
            listener = socket.create_server(
                (ip, port, *scope), family=family, backlog=_BACKLOG, reuse_port=shared
            )
            listeners.append(opened.enter_context(listener))
            port = listener.getsockname()[1]
            for name, value in _TCP_OPTIONS.items():
                with suppress(AttributeError, OSError):
                    listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        opened.pop_all()
    return listeners


def _exists(family: socket.AddressFamily, address: tuple[Any, ...]) -> bool:
    """`localhost` names an IPv6 address also on machines that have none."""
    with suppress(OSError), socket.socket(family) as trial:
        trial.bind((address[0], 0, *address[2:]))
        return True
    return False


def _refusal(settings: Settings, port: int, error: OSError, flag: str) -> BadInput:
    cause = str(error.strerror).partition(" (while")[0]
    return BadInput(
        f"cannot listen on {settings.address(port)}: {cause}; choose another {flag} or --host"
    )
