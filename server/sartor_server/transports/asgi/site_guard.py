"""Keeps other sites' pages out. A browser lets any page send requests to this machine."""

import ipaddress
from collections.abc import Mapping, Sequence
from functools import lru_cache

from sartor_core.errors import Forbidden
from sartor_core.text import quoted


class SiteGuard:
    def __init__(self, address: str, allowed_names: Sequence[str] = ()) -> None:
        self._names = set(map(_name_in, allowed_names))
        self._checks_host = bool(self._names) or _is_loopback(address)
        self._check_host = lru_cache(maxsize=64)(self._check_host_name)

    def check(self, headers: Mapping[bytes, bytes]) -> None:
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        if origin is not None and origin.partition(b"://")[2] != host:
            # A proxy may put its own name for us in Host, and then only Origin names the site.
            site = _name_in(origin.decode("latin-1"))
            is_own_page = headers.get(b"sec-fetch-site", b"same-origin") == b"same-origin"
            if site not in self._names or not is_own_page:
                raise Forbidden(
                    f"requests from another site's pages are refused; if {quoted(site)} is a "
                    "proxy for this server, list it with --allow-host"
                )
        if self._checks_host:
            self._check_host(host)

    def _check_host_name(self, host: bytes) -> None:
        """Another site can point its name at this machine, and then counts as the same origin."""
        name = _name_in(host.decode("latin-1"))
        if name not in {"localhost", *self._names} and not _address(name):
            raise Forbidden(
                f"the host name {quoted(name)} is not the server's; list it with --allow-host"
            )


def _name_in(text: str) -> str:
    """The host's name alone, from `name`, `name:port` or `scheme://name:port/path`."""
    host = text.rpartition("://")[2].partition("/")[0].lower()
    return host[1:].partition("]")[0] if host[:1] == "[" else host.partition(":")[0]


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _address(host)) else host == "localhost"
