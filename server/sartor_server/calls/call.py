"""One request, as the engine sees it whichever transport brought it."""

import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from sartor_core.limits import MAX_MESSAGE_BYTES
from sartor_server.calls.admission import Ticket
from sartor_server.calls.failures import Failure
from sartor_server.models.served_model import ServedModel

REQUEST_ID = b"x-request-id"

# A caller's clock starts before ours does, and gRPC rounds its timeout up by as much as 1%.
_CLOCK_SLACK = 0.05  # seconds
_is_usable_id = re.compile(rb"[!-~]{1,128}").fullmatch
_ID_FORMAT, _numbers = os.urandom(6).hex().encode() + b"-%x", count()

Pin = tuple[str, int, str]  # a model's name, version and digest, as a request gives them


@dataclass
class Choices:
    """The models that a stream has used, and keeps to."""

    pinned: dict[Pin, ServedModel] = field(default_factory=dict)
    live: dict[str, ServedModel] = field(default_factory=dict)  # by name
    previous: ServedModel | None = None  # that answered its latest unpinned message

    def models(self) -> Iterator[ServedModel]:
        return filter(None, [*self.pinned.values(), *self.live.values(), self.previous])


@dataclass(frozen=True, slots=True)
class Route:
    name: str  # in the metrics; with none, it is not counted
    needs_token: bool = True
    can_be_refused: bool = True  # otherwise it is answered however busy the server is
    max_bytes: int = MAX_MESSAGE_BYTES
    path: str = ""  # for traces: a gRPC method's, or an HTTP endpoint's pattern
    http_method: str = ""


class Call(Ticket):
    model: ServedModel  # set by `Engine.choose`
    choices: Choices | None = None  # of its stream
    hidden_failure: Failure | None = None  # the caller got it inside an answer whose status is OK
    images = 0
    is_traced = is_timed = False
    queue_seconds = decode_seconds = run_seconds = 0.0
    # Once it has ended:
    status, seconds = "", 0.0
    failure: Failure | None = None

    def __init__(
        self,
        route: Route,
        metadata: Mapping[bytes, bytes],  # by lower-case name
        timeout: float | None = None,
        connection: object = None,
    ) -> None:
        self.started = now = time.monotonic()
        Ticket.__init__(self, now, connection)
        self.route = route
        self.metadata = metadata
        self.deadline = math.inf if timeout is None else now + 0.99 * timeout
        given = metadata.get(REQUEST_ID)
        self.id: bytes = given if given and _is_usable_id(given) else _ID_FORMAT % next(_numbers)

    def has_expired(self) -> bool:
        return time.monotonic() > self.deadline - _CLOCK_SLACK

    def facts(self) -> dict[str, Any]:
        """For the log and for traces."""
        facts: dict[str, Any] = {"request_id": self.id.decode(), "status": self.status}
        if model := getattr(self, "model", None):
            facts |= {"model": model.name, "version": model.version, "images": self.images}
        stages = ["queue_seconds", "decode_seconds", "run_seconds"] if self.images else []
        return facts | {stage: round(getattr(self, stage), 6) for stage in stages}
