"""One request, as the engine sees it whichever transport brought it."""

import math
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import count

from sartor_core.limits import MAX_MESSAGE_BYTES
from sartor_server.engine.admission import Ticket
from sartor_server.engine.failures import Failure
from sartor_server.models.loading import Model
from sartor_server.telemetry import metrics
from sartor_server.telemetry.request_log import Record

REQUEST_ID = b"x-request-id"

# A caller's clock starts before ours does, and gRPC rounds its timeout up by as much as 1%.
_CLOCK_SLACK = 0.05  # seconds
_is_usable_id = re.compile(rb"[!-~]{1,128}").fullmatch
_ID_FORMAT, _numbers = os.urandom(6).hex().encode() + b"-%x", count()

Choice = tuple[str, int, str]  # a model's name, version and digest, as a request gives them


@dataclass(frozen=True, slots=True)
class Route:
    name: str  # in the metrics; with none, it is not counted
    needs_token: bool = True
    can_be_refused: bool = True  # otherwise it is answered however busy the server is
    max_bytes: int = MAX_MESSAGE_BYTES


class Call(Ticket):
    model: Model  # set by `Engine.choose`
    earlier_choices: dict[Choice, Model] | None = None  # of its stream
    hidden_failure: Failure | None = None  # the caller got it inside an answer whose status is OK
    images = 0
    queue_seconds = decode_seconds = run_seconds = 0.0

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

    def count(self, status: str, seconds: float) -> None:
        if self.route.name:
            metrics.requests[self.route.name, status, getattr(self, "model", None)].append(seconds)

    def record(self, status: str, reason: str, seconds: float) -> Record:
        stages = {
            "queue": self.queue_seconds,
            "decode": self.decode_seconds,
            "run": self.run_seconds,
        }
        return Record(
            self.id.decode(),
            self.route.name,
            status,
            reason,
            seconds,
            self.is_stream,
            getattr(self, "model", None),
            self.images,
            stages if self.images else {},
            self.metadata,
        )


class Part(Call):
    """Work within a call that has been let in already, but is answered and counted by itself."""

    def __init__(self, whole: Call) -> None:
        super().__init__(_route_within(whole.route.name), whole.metadata)
        self.id, self.slow_at, self.working_since = whole.id, math.inf, self.started


@cache
def _route_within(name: str) -> Route:
    return Route(name, needs_token=False, can_be_refused=False)
