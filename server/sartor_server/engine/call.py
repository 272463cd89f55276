"""One request, as the engine sees it whichever transport brought it."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

from sartor_core.limits import MAX_MESSAGE_BYTES
from sartor_server.engine.admission import Ticket
from sartor_server.models.loading import Model
from sartor_server.telemetry import metrics

# A caller's clock starts before ours does, and gRPC rounds its timeout up by as much as 1%.
_CLOCK_SLACK = 0.05  # seconds


@dataclass(frozen=True, slots=True)
class Route:
    name: str  # in the metrics; with none, it is not counted
    needs_token: bool = True
    can_be_refused: bool = True  # otherwise it is answered however busy the server is
    max_bytes: int = MAX_MESSAGE_BYTES


class Call(Ticket):
    model: Model  # set by `Engine.choose`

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
        self.pinned: dict[tuple[str, int, str], Model] | None = None  # a stream's earlier choices

    def has_expired(self) -> bool:
        return time.monotonic() > self.deadline - _CLOCK_SLACK

    def count(self, status: str) -> None:
        if self.route.name:
            metrics.requests[self.route.name, status].append(time.monotonic() - self.started)
