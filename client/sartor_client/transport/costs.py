"""Sizes batches by what the server has measured an image to cost."""

import math
import time

from sartor.v1 import classifier_pb2 as pb
from sartor_client.transport.connection import Connection
from sartor_client.transport.messages import CallOptions

_REMEMBERED_FOR = 10.0  # seconds
_LOADED = pb.ListModelsRequest(loaded_only=True).SerializeToString()


class Costs:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._listing, self._asked_at = pb.ListModelsResponse(), -math.inf

    def batch_size(self, options: CallOptions, most: int, seconds: float = 1.0) -> int:
        """As many images as the model runs in those seconds, and well within the timeout."""
        if time.monotonic() > self._asked_at + _REMEMBERED_FOR:
            reply = self._connection.call("ListModels", _LOADED, options.timeout)
            self._listing = pb.ListModelsResponse.FromString(reply)
            self._asked_at = time.monotonic()
        name = options.model or self._listing.default_model
        versions = [served for served in self._listing.models if served.model.name == name]
        likely = [served for served in versions if _may_answer(served, options)] or versions
        cost = max((served.seconds_per_image for served in likely), default=0)
        return min(most, max(1, int(min(seconds, options.timeout / 10) / cost))) if cost else most


def _may_answer(served: pb.ServedModel, options: CallOptions) -> bool:
    if options.version or options.digest:
        return options.version == served.model.version or options.digest == served.model.digest
    return served.role in ("live", "canary")
