"""Settles the port numbers before anything listens on them."""

import socket
import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from sartor_core.errors import BadInput
from sartor_server.settings import Settings


def with_free_ports(settings: Settings) -> Settings:
    """Refuse a port that is taken, also by a server that would share it, and pick one for 0."""
    chosen: dict[str, Any] = {}
    with ExitStack() as held:
        for name in ("port", "http_port", "probe_port"):
            if (port := getattr(settings, name)) is None:
                continue
            try:
                family, *_, address = socket.getaddrinfo(settings.host, port)[0]
                trial = held.enter_context(socket.socket(family))
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")
                trial.bind(address)
                trial.listen()
            except OSError as error:
                raise BadInput(
                    f"cannot listen on {settings.address(port)}: {error.strerror}; "
                    f"choose another --{name.replace('_', '-')} or --host"
                ) from error
            chosen[name] = trial.getsockname()[1]
    return replace(settings, **chosen)
