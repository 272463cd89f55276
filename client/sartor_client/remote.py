"""Calls to a server, for the blocking client and the asyncio client alike."""

import random
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from typing import TypedDict

from sartor.v1 import classifier_pb2 as pb
from sartor_client import inputs, merging, messages
from sartor_client.classifier import Options, Source
from sartor_client.connection import SERVICE, Connection, Tls
from sartor_client.inputs import Image, Images
from sartor_client.messages import Ask
from sartor_client.results import Listing, Prediction, Predictions
from sartor_client.statistics import AllStatistics, summed
from sartor_client.streaming import MESSAGE_BYTES, Pipeline
from sartor_core.errors import BadInput, ModelChanged
from sartor_core.token import checked_token, read_token

TARGET = "127.0.0.1:50051"
_LISTING_TIMEOUT = 6.0
_FOR_EVER = 1e6  # seconds; longer waits overflow the clocks below us


class Settings(TypedDict, total=False):
    model: str  # for calls that name none
    token: str | None  # by default SARTOR_TOKEN
    tls: Tls | None
    timeout: float  # seconds; 30 by default
    streams: int  # the least number of connections to use


class Remote:
    def __init__(
        self,
        target: str,
        model: str = "",
        token: str | None = None,
        tls: Tls | None = None,
        timeout: float = 30.0,
        streams: int = 2,
    ) -> None:
        token = checked_token(token, "`token`") if token else read_token()
        self.connection = Connection(target, token, tls, max(1, streams))
        self.merger = merging.Merger(self.connection)
        self._defaults = Ask(model, 0, "", False, min(timeout, _FOR_EVER))
        self._short_timeout = min(timeout, _LISTING_TIMEOUT)

    @property
    def resent(self) -> int:
        return self.connection.resent

    def ask(self, options: Options) -> Ask:
        if not options:
            return self._defaults
        ask = self._defaults._replace(**options)
        return ask._replace(timeout=min(ask.timeout, _FOR_EVER))

    def classify(self, image: Image, options: Options) -> Prediction:
        return self.merger.classify(*merging.prepare(image, self.ask(options)))

    def classify_batch(
        self, images: Images, options: Options, wanted: Future[None] | None = None
    ) -> Predictions:
        """Cancelling `wanted` stops the work."""
        ask, deadline = self.ask(options), time.monotonic() + options.get("timeout", float("inf"))
        images = inputs.repeatable(images)  # they are needed twice if the model changes
        try:
            return self._with_one_model(images, ask, deadline, wanted)
        except ModelChanged:
            if ask.digest:
                raise
            return self._with_one_model(images, ask, deadline, wanted)

    def stream(
        self, source: Source, size: int, options: Options
    ) -> Generator[Predictions, None, None]:
        return self.pipeline(options).run(self.requests(source, size, options))

    def pipeline(self, options: Options) -> Pipeline:
        return Pipeline(self.connection, self.ask(options).timeout)

    def requests(self, source: Source, size: int, options: Options) -> Iterator[messages.Request]:
        ask = self.ask(options)
        return (messages.encode(it, ask, MESSAGE_BYTES) for it in inputs.streamed(source, size))

    def feedback(self, answer: Prediction | str, actual: str, model: str, version: int) -> None:
        if isinstance(answer, Prediction):
            (model, version, _), answer = answer.model, answer.label
        if not (isinstance(answer, str) and isinstance(actual, str)):
            raise BadInput("feedback takes one answer or its label, and the true label as text")
        if not 0 <= version < 2**63:
            raise BadInput(f"there is no version {version}")
        request = pb.FeedbackRequest(
            model=model or self._defaults.model, version=version, predicted=answer, actual=actual
        )
        self.connection.call(
            f"{SERVICE}/Feedback", request.SerializeToString(), self._defaults.timeout
        )

    def models(self, loaded_only: bool, timeout: float | None = None) -> Listing:
        request = pb.ListModelsRequest(loaded_only=loaded_only).SerializeToString()
        reply = self.connection.call(
            f"{SERVICE}/ListModels", request, timeout or self._short_timeout
        )
        return messages.decode_listing(reply)

    def statistics(self) -> AllStatistics:
        request = pb.ListModelsRequest(with_statistics=True).SerializeToString()
        return summed(
            self.connection.call_each(f"{SERVICE}/ListModels", request, self._short_timeout)
        )

    def is_healthy(self) -> bool:
        from grpc_health.v1.health_pb2 import HealthCheckResponse

        reply = self.connection.call("/grpc.health.v1.Health/Check", b"", self._short_timeout)
        return HealthCheckResponse.FromString(reply).status == HealthCheckResponse.SERVING

    def close(self) -> None:
        self.connection.close()

    def _with_one_model(
        self, images: Images, ask: Ask, deadline: float, wanted: Future[None] | None
    ) -> Predictions:
        batches = inputs.batches(images)
        first = list(islice(batches, 2))
        timeout = min(ask.timeout, deadline - time.monotonic())
        if len(first) == 1:
            return merging.send(self.connection, messages.encode(first[0], ask), timeout)
        if not ask.digest:
            ask = self._pinned(ask, timeout)
        requests = (messages.encode(batch, ask, MESSAGE_BYTES) for batch in chain(first, batches))
        pipeline = Pipeline(self.connection, ask.timeout, deadline)
        if wanted:
            wanted.add_done_callback(lambda _: pipeline.close())
        return Predictions.join([*pipeline.run(requests)])

    def _pinned(self, ask: Ask, timeout: float) -> Ask:
        """The messages of one call keep to one model. A canary gets its share of such calls."""
        listing = self.models(not ask.version, timeout)
        chosen = listing.find(ask.model, ask.version).ref
        canary = None if ask.version else listing.version_as("canary", chosen.name)
        if canary and random.uniform(0, 100) < listing.standings[canary].traffic:
            chosen = canary
        return ask._replace(model=chosen.name, digest=chosen.digest)
