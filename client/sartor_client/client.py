"""The client of a server. It blocks, and `AsyncClient` runs it on threads."""

import random
import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import chain, islice
from typing import Unpack

from sartor.v1 import classifier_pb2 as pb
from sartor_client import inputs
from sartor_client.classifier import Classifier
from sartor_client.inputs import BATCH_SIZE, Image, Images, Options, Source
from sartor_client.results import Listing, Prediction, Predictions
from sartor_client.statistics import AllStatistics, summed
from sartor_client.transport import messages
from sartor_client.transport.connection import Connection, Tls
from sartor_client.transport.costs import Costs
from sartor_client.transport.merging import Merger, send
from sartor_client.transport.messages import CallOptions, Request
from sartor_client.transport.streaming import MESSAGE_BYTES, Pipeline
from sartor_core.errors import BadInput, ModelChanged
from sartor_core.limits import MAX_IMAGES_PER_REQUEST
from sartor_core.protocol.token import checked_token, read_token

TARGET = "127.0.0.1:50051"
_LISTING_TIMEOUT = 6.0
_FOR_EVER = 1e6  # seconds; longer waits overflow the clocks below us


class Client(Classifier):
    """Talks to one server or many replicas.

    `target` is HOST:PORT, or several with commas; calls are spread over all their addresses.
    """

    def __init__(
        self,
        target: str = TARGET,
        *,
        model: str = "",  # for calls that name none
        token: str | None = None,  # by default SARTOR_TOKEN
        tls: Tls | None = None,
        timeout: float = 30.0,  # seconds
        streams: int = 2,  # the least number of connections to use
    ) -> None:
        token = checked_token(token, "`token`") if token else read_token()
        self._connection = Connection(target, token, tls, max(1, streams))
        self.target, self._costs = target, Costs(self._connection)
        self._merger = Merger(self._connection, self._costs)
        self._defaults = CallOptions(model, 0, "", False, min(timeout, _FOR_EVER))
        self._short_timeout = min(timeout, _LISTING_TIMEOUT)

    def classify(self, image: Image, **options: Unpack[Options]) -> Prediction:
        return self._merger.classify(image, self._filled(options))

    def classify_batch(self, images: Images, **options: Unpack[Options]) -> Predictions:
        return self._classify_batch(images, options, Future())

    def stream(
        self, source: Source, *, batch_size: int = BATCH_SIZE, **options: Unpack[Options]
    ) -> Generator[Predictions, None, None]:
        return self._pipeline(source, batch_size, options).run()

    def feedback(
        self, answer: Prediction | str, actual: str, *, model: str = "", version: int = 0
    ) -> None:
        """Tell the true label for an answer, which counts towards that version's live accuracy.

        In place of the answer you may give its label, with `model` and `version`.
        """
        if isinstance(answer, Prediction):
            (model, version, _), answer = answer.model, answer.label
        if not (isinstance(answer, str) and isinstance(actual, str)):
            raise BadInput("feedback takes one answer or its label, and the true label as text")
        if not 0 <= version < 2**63:
            raise BadInput(f"there is no version {version}")
        request = pb.FeedbackRequest(
            model=model or self._defaults.model, version=version, predicted=answer, actual=actual
        )
        self._connection.call("Feedback", request.SerializeToString(), self._defaults.timeout)

    def models(self, *, loaded_only: bool = False) -> Listing:
        return self._listing(loaded_only, self._short_timeout)

    def statistics(self) -> AllStatistics:
        """By name and version, summed over the target's addresses that answer."""
        request = pb.ListModelsRequest(with_statistics=True).SerializeToString()
        return summed(self._connection.call_each("ListModels", request, self._short_timeout))

    def is_healthy(self) -> bool:
        from grpc_health.v1.health_pb2 import HealthCheckResponse

        reply = self._connection.call("/grpc.health.v1.Health/Check", b"", self._short_timeout)
        return HealthCheckResponse.FromString(reply).status == HealthCheckResponse.SERVING

    @property
    def resent(self) -> int:
        return self._connection.resent

    def close(self) -> None:
        self._connection.close()

    def __repr__(self) -> str:
        return f"Client({self.target!r})"

    def _filled(self, options: Options) -> CallOptions:
        if not options:
            return self._defaults
        inputs.check_names(options)
        filled = self._defaults._replace(**options)
        return filled._replace(timeout=min(filled.timeout, _FOR_EVER))

    def _listing(self, loaded_only: bool, timeout: float) -> Listing:
        request = pb.ListModelsRequest(loaded_only=loaded_only).SerializeToString()
        return messages.decode_listing(self._connection.call("ListModels", request, timeout))

    def _pipeline(self, source: Source, batch_size: int, options: Options) -> Pipeline:
        filled = self._filled(options)

        def batches() -> Iterator[inputs.Batch]:  # on the pipeline's thread, as asking may be slow
            yield from inputs.streamed(source, self._costs.batch_size(filled, batch_size))

        most = partial(self._costs.batch_size, filled, MAX_IMAGES_PER_REQUEST)
        return Pipeline(self._connection, _requests(batches(), filled), most, filled.timeout)

    def _classify_batch(
        self, images: Images, options: Options, cancellation: Future[None]
    ) -> Predictions:
        filled, deadline = self._filled(options), time.monotonic() + options.get("timeout", 1e9)
        noted, paths = inputs.with_paths(images)
        noted = inputs.repeatable(noted)  # they are needed twice if the model changes
        try:
            answers = self._with_one_model(noted, filled, deadline, cancellation)
        except ModelChanged:
            if filled.digest:
                raise
            answers = self._with_one_model(noted, filled, deadline, cancellation)
        return answers.with_sources(images, paths)

    def _with_one_model(
        self, images: Images, options: CallOptions, deadline: float, cancellation: Future[None]
    ) -> Predictions:
        batches = inputs.batches(images, self._costs.batch_size(options, BATCH_SIZE))
        first = list(islice(batches, 2))
        timeout = min(options.timeout, deadline - time.monotonic())
        if len(first) == 1:
            return send(self._connection, first[0], options, timeout)
        requests = _requests(chain(first, batches), self._pinned(options, timeout))
        most = partial(self._costs.batch_size, options, MAX_IMAGES_PER_REQUEST)
        pipeline = Pipeline(self._connection, requests, most, options.timeout, deadline)
        cancellation.add_done_callback(lambda _: pipeline.close())
        return Predictions.join([*pipeline.run()])

    def _pinned(self, options: CallOptions, timeout: float) -> CallOptions:
        """The messages of one call keep to one model. A canary gets its share of such calls."""
        if options.digest:
            return options
        listing = self._listing(not options.version, timeout)
        chosen = listing.find(options.model, options.version).ref
        canary = None if options.version else listing.version_as("canary", chosen.name)
        if canary and random.uniform(0, 100) < listing.statuses[canary].traffic:
            chosen = canary
        return options._replace(model=chosen.name, digest=chosen.digest)


def _requests(batches: Iterable[inputs.Batch], options: CallOptions) -> Iterator[Request]:
    return (messages.encode(batch, options, MESSAGE_BYTES) for batch in batches)
