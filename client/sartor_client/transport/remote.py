"""Calls to a server, for the blocking client and the asyncio client alike."""

import random
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from typing import TypedDict

from sartor.v1 import classifier_pb2 as pb
from sartor_client import inputs
from sartor_client.classifier import Options, Source, check_names
from sartor_client.inputs import Image, Images
from sartor_client.results import Listing, Prediction, Predictions
from sartor_client.statistics import AllStatistics, summed
from sartor_client.transport import merging, messages
from sartor_client.transport.connection import SERVICE, Connection, Tls
from sartor_client.transport.messages import CallOptions
from sartor_client.transport.streaming import MESSAGE_BYTES, Pipeline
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
        self._defaults = CallOptions(model, 0, "", False, min(timeout, _FOR_EVER))
        self._short_timeout = min(timeout, _LISTING_TIMEOUT)

    @property
    def resent(self) -> int:
        return self.connection.resent

    def call_options(self, options: Options) -> CallOptions:
        if not options:
            return self._defaults
        check_names(options)
        call_options = self._defaults._replace(**options)
        return call_options._replace(timeout=min(call_options.timeout, _FOR_EVER))

    def classify(self, image: Image, options: Options) -> Prediction:
        return self.merger.classify(*merging.prepare(image, self.call_options(options)))

    def classify_batch(
        self, images: Images, options: Options, cancellation: Future[None] | None = None
    ) -> Predictions:
        """Cancelling `cancellation` stops the work."""
        call_options, deadline = (
            self.call_options(options),
            time.monotonic() + options.get("timeout", float("inf")),
        )
        images = inputs.repeatable(images)  # they are needed twice if the model changes
        try:
            return self._with_one_model(images, call_options, deadline, cancellation)
        except ModelChanged:
            if call_options.digest:
                raise
            return self._with_one_model(images, call_options, deadline, cancellation)

    def stream(
        self, source: Source, size: int, options: Options
    ) -> Generator[Predictions, None, None]:
        return self.pipeline(options).run(self.requests(source, size, options))

    def pipeline(self, options: Options) -> Pipeline:
        return Pipeline(self.connection, self.call_options(options).timeout)

    def requests(self, source: Source, size: int, options: Options) -> Iterator[messages.Request]:
        call_options = self.call_options(options)
        return (
            messages.encode(it, call_options, MESSAGE_BYTES) for it in inputs.streamed(source, size)
        )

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
        self,
        images: Images,
        call_options: CallOptions,
        deadline: float,
        cancellation: Future[None] | None,
    ) -> Predictions:
        batches = inputs.batches(images)
        first = list(islice(batches, 2))
        timeout = min(call_options.timeout, deadline - time.monotonic())
        if len(first) == 1:
            return merging.send(self.connection, messages.encode(first[0], call_options), timeout)
        if not call_options.digest:
            call_options = self._pinned(call_options, timeout)
        requests = (
            messages.encode(batch, call_options, MESSAGE_BYTES) for batch in chain(first, batches)
        )
        pipeline = Pipeline(self.connection, call_options.timeout, deadline)
        if cancellation:
            cancellation.add_done_callback(lambda _: pipeline.close())
        return Predictions.join([*pipeline.run(requests)])

    def _pinned(self, call_options: CallOptions, timeout: float) -> CallOptions:
        """The messages of one call keep to one model. A canary gets its share of such calls."""
        listing = self.models(not call_options.version, timeout)
        chosen = listing.find(call_options.model, call_options.version).ref
        canary = None if call_options.version else listing.version_as("canary", chosen.name)
        if canary and random.uniform(0, 100) < listing.standings[canary].traffic:
            chosen = canary
        return call_options._replace(model=chosen.name, digest=chosen.digest)
