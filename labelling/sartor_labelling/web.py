"""The page's few routes, on this machine alone."""

import json
import re
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from sartor_core.errors import BadInput, Forbidden, SartorError
from sartor_labelling.label_file import Outdated
from sartor_labelling.session import Session
from sartor_server.transports.asgi.site_guard import SiteGuard

ADDRESS = "127.0.0.1"

_OURS, _SHARED = files(__package__) / "page", files("sartor_server") / "transports" / "page"
_FILES = {"/": _OURS / "index.html"}
_FILES |= {f"/{name}": _OURS / name for name in ("label.js", "label.css")}
_FILES |= {f"/{name}": _SHARED / name for name in ("dom.js", "page.css")}
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # or another site's page could show the photos
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_PHOTO = re.compile(r"/photos/(\d{1,9})/(small|large)")
_SIDES = {"small": 400, "large": 1400}
_ACTIONS: dict[str, dict[str, type]] = {
    "/confirm": {"labels": list},
    "/add": {"name": str},
    "/rename": {"old": str, "new": str},
    "/undo": {},
}
_MOST_BYTES = 64 * 1024


class Server(ThreadingHTTPServer):
    request_queue_size = 64  # a grid's photos are asked for at once

    def __init__(self, session: Session, port: int) -> None:
        self.session, self.guard = session, SiteGuard(ADDRESS)
        try:
            super().__init__((ADDRESS, port), _Handler)
        except OSError as error:
            raise BadInput(f"cannot use port {port}: {error.strerror}; give --port") from error


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60  # seconds

    def do_GET(self) -> None:
        try:
            headers = {name.lower(): value for name, value in self.headers.items()}
            self.server.guard.check({key.encode(): text.encode() for key, text in headers.items()})
            self._send(HTTPStatus.OK, *self._answer())
        except Forbidden:
            self._refuse(HTTPStatus.FORBIDDEN, f"open this page at {ADDRESS} or localhost")
        except SartorError as error:
            is_conflict = isinstance(error, Outdated)
            self._refuse(HTTPStatus.CONFLICT if is_conflict else HTTPStatus.BAD_REQUEST, str(error))
        except ConnectionError:
            pass  # the page has moved on

    do_POST = do_GET

    def log_message(self, *_: Any) -> None:
        """The terminal is for progress."""

    def _answer(self) -> tuple[str, bytes]:
        session, path = self.server.session, self.path.partition("?")[0]
        if self.command == "POST" and path in _ACTIONS:
            getattr(session, path[1:])(**self._arguments({"revision": str, **_ACTIONS[path]}))
        elif file := _FILES.get(path):
            return f"{_TYPES[PurePath(file.name).suffix]}; charset=utf-8", file.read_bytes()
        elif (photo := _PHOTO.fullmatch(path)) and int(photo[1]) < len(session.folder.files):
            return "image/jpeg", session.photos.as_jpeg(int(photo[1]), _SIDES[photo[2]])
        elif path != "/state":
            raise BadInput("there is no such page")
        return "application/json", json.dumps(session.view()).encode()

    def _arguments(self, kinds: dict[str, type]) -> dict[str, Any]:
        try:
            size = int(self.headers["Content-Length"])
            given = dict(json.loads(self.rfile.read(size if 0 < size < _MOST_BYTES else 0)))
        except (ValueError, TypeError, RecursionError):
            given = {}
        fits = {name: type(value) for name, value in given.items()} == kinds
        if not (fits and all(isinstance(label, str) for label in given.get("labels", []))):
            raise BadInput(f"expected JSON with {', '.join(kinds)}")
        return given

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._send(status, "application/json", json.dumps({"error": reason}).encode())

    def _send(self, status: HTTPStatus, kind: str, content: bytes) -> None:
        self.send_response(status)
        for name, value in {
            "Content-Type": kind,
            "Content-Length": len(content),
            **_HEADERS,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)
