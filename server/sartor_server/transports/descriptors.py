"""Shares out the process's file descriptors, so that connections can never use them all."""

import os
import sys
from contextlib import suppress

_RESERVED = 64  # for model files, lazy imports and the event loop


class Descriptors:
    def __init__(self, max_connections: int, ports: int) -> None:
        # Twice over: while a port's connections are renewed, it has both the old and the new.
        wanted = 2 * ports * max_connections + 2 * _RESERVED
        self._usable = min(wanted, _raise_limit(wanted)) - _RESERVED
        self._ports = ports
        self.for_each_port = max(1, (self._usable - _RESERVED) // (2 * ports))

    def in_use(self) -> int:
        return len(os.listdir("/dev/fd"))  # noqa: PTH208, a Path for each would be slow

    def room_for_a_port(self) -> int:
        """How many more connections one port may take, even if the others fill up."""
        free = self._usable - self.in_use() - (self._ports - 1) * self.for_each_port
        return max(0, min(free, self.for_each_port))


def _raise_limit(wanted: int) -> int:
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard)
            )
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return wanted if soft < 0 else soft
