"""The blocking client."""

import random
import time
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from itertools import chain, islice
from typing import Any, Self, TypedDict, Unpack

from sartor.v1 import classifier_pb2 as pb
from sartor_client import inputs, merging, messages
from sartor_client.connection import SERVICE, Connection, Tls
from sartor_client.inputs import BATCH_SIZE, Image, Images
from sartor_client.messages import Ask
from sartor_client.results import Listing, Prediction, Predictions
from sartor_client.statistics import Statistics, summed
from sartor_client.streaming import MESSAGE_BYTES, Pipeline
from sartor_core.errors import BadInput, ModelChanged, SartorError
from sartor_core.token import checked_token, read_token

TARGET = "127.0.0.1:50051"
_LISTING_TIMEOUT = 6.0
_FOR_EVER = 1e6  # seconds; longer waits overflow the clocks below us


class Options(TypedDict, total=False):
    """What any call may be given."""

    model: str  # by default the client's, or else the server's
    version: int  # by default the live one, or for some calls its canary
    digest: str  # only the model with this digest may answer
    pictures: bool  # also return what the model saw
    timeout: float  # seconds, retries included


class Client:
    """Talks to one server or many replicas. One client can be shared by any number of threads.

    `target` is HOST:PORT, or several with commas; calls are spread over all their addresses.
    `token` defaults to SARTOR_TOKEN. `streams` is the least number of connections to use.
    """

    def __init__(
        self,
        target: str = TARGET,
        *,
        model: str = "",
        token: str | None = None,
        tls: Tls | None = None,
        timeout: float = 30.0,
        streams: int = 2,
    ) -> None:
        token = checked_token(token, "`token`") if token else read_token()
        self._connection = Connection(target, token, tls, max(1, streams))
        self._merger = merging.Merger(self._connection)
        self._defaults = Ask(model, 0, "", False, min(timeout, _FOR_EVER))

    def classify(self, image: Image, **options: Unpack[Options]) -> Prediction:
        """Label one image: a path, bytes, an open file, a PIL image or an array of raw pixels."""
        outcome = self._merger.classify(*merging.prepare(image, self._ask(options)))
        if isinstance(outcome, SartorError):
            raise outcome
        return outcome

    def classify_batch(self, images: Images, **options: Unpack[Options]) -> Predictions:
        """Label any number of images with one and the same model: an array of raw pixels or a
        list of images. A `timeout` given here covers the whole call."""
        return self._classify_batch(images, options, Future())

    def stream(
        self,
        source: "Iterable[Images | Image]",
        *,
        batch_size: int = BATCH_SIZE,
        **options: Unpack[Options],
    ) -> Generator[Predictions, None, None]:
        """Label an iterator's images or batches as they come, in order and in bounded memory.

        An item of more than `batch_size` images, or 32 files, gets several answers. The source
        is read on another thread, a few items ahead. `timeout` applies to each answer.
        """
        ask = self._ask(options)
        return Pipeline(self._connection, ask.timeout).run(requests_for(source, batch_size, ask))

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
        request = pb.FeedbackRequest(
            model=model or self._defaults.model, version=version, predicted=answer, actual=actual
        )
        self._connection.call(
            f"{SERVICE}/Feedback", request.SerializeToString(), self._defaults.timeout
        )

    def models(self, *, loaded_only: bool = False) -> Listing:
        """`loaded_only` leaves out the stored versions, which is quicker where there are many."""
        return self._models(min(self._defaults.timeout, _LISTING_TIMEOUT), loaded_only)

    def statistics(self) -> dict[tuple[str, int], Statistics]:
        """By name and version, summed over the target's addresses that answer."""
        request = pb.ListModelsRequest(with_statistics=True).SerializeToString()
        timeout = min(self._defaults.timeout, _LISTING_TIMEOUT)
        return summed(self._connection.call_each(f"{SERVICE}/ListModels", request, timeout))

    def is_healthy(self) -> bool:
        """Whether the server is serving. This needs no token."""
        from grpc_health.v1.health_pb2 import HealthCheckResponse

        timeout = min(self._defaults.timeout, _LISTING_TIMEOUT)
        reply = self._connection.call("/grpc.health.v1.Health/Check", b"", timeout)
        return HealthCheckResponse.FromString(reply).status == HealthCheckResponse.SERVING

    @property
    def resent(self) -> int:
        """How many batches have had to be sent again, after a stream broke or was refused."""
        return self._connection.resent

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _models(self, timeout: float, loaded_only: bool) -> Listing:
        request = pb.ListModelsRequest(loaded_only=loaded_only).SerializeToString()
        return messages.decode_listing(
            self._connection.call(f"{SERVICE}/ListModels", request, timeout)
        )

    def _pinned(self, ask: Ask, timeout: float) -> Ask:
        """The messages of one call keep to one model. A canary gets its share of such calls."""
        listing = self._models(timeout, loaded_only=not ask.version)
        chosen = listing.find(ask.model, ask.version).ref
        canary = None if ask.version else listing.version_as("canary", chosen.name)
        if canary and random.uniform(0, 100) < listing.standings[canary].traffic:
            chosen = canary
        return ask._replace(model=chosen.name, digest=chosen.digest)

    def _ask(self, options: Options) -> Ask:
        if not options:
            return self._defaults
        ask = self._defaults._replace(**options)
        return ask._replace(timeout=min(ask.timeout, _FOR_EVER))

    def _classify_batch(
        self, images: Images, options: Options, wanted: Future[None]
    ) -> Predictions:
        """Cancelling `wanted` stops the work."""
        ask, deadline = self._ask(options), time.monotonic() + options.get("timeout", float("inf"))
        images = inputs.repeatable(images)  # they are needed twice if the model changes
        try:
            return self._with_one_model(images, ask, deadline, wanted)
        except ModelChanged:
            if ask.digest:
                raise
            return self._with_one_model(images, ask, deadline, wanted)

    def _with_one_model(
        self, images: Images, ask: Ask, deadline: float, wanted: Future[None]
    ) -> Predictions:
        batches = inputs.batches(images)
        first = list(islice(batches, 2))
        timeout = min(ask.timeout, deadline - time.monotonic())
        if len(first) == 1:
            return merging.send(self._connection, messages.encode(first[0], ask), timeout)
        if not ask.digest:
            ask = self._pinned(ask, timeout)
        requests = (messages.encode(batch, ask, MESSAGE_BYTES) for batch in chain(first, batches))
        pipeline = Pipeline(self._connection, ask.timeout, deadline)
        wanted.add_done_callback(lambda _: pipeline.close())
        return Predictions.join([*pipeline.run(requests)])


def requests_for(
    source: "Iterable[Images | Image]", size: int, ask: Ask
) -> Iterable[messages.Request]:
    whole = inputs.is_array(source) or inputs.is_single(source)
    items: Iterable[Any] = [source] if whole else source
    for item in items:
        for batch in inputs.batches(item, size):
            yield messages.encode(batch, ask, MESSAGE_BYTES)
