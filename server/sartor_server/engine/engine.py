"""The one path that every call takes. It knows no transport and no protocol."""

import asyncio
import hmac
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.errors import BadInput, DeadlineExceeded, TooLarge, Unauthenticated
from sartor_core.limits import MAX_FILE_BYTES, MAX_FILES_PER_REQUEST, MAX_IMAGES_PER_REQUEST, MIB
from sartor_core.scores import Scores
from sartor_core.text import dimensions
from sartor_core.wire import Buffer
from sartor_server.engine.admission import SMALL, Admission
from sartor_server.engine.batching import Batcher
from sartor_server.engine.call import Call
from sartor_server.engine.decoding import Decoder
from sartor_server.engine.failures import Failure, explain
from sartor_server.engine.streams import Streams
from sartor_server.models.catalog import Catalog
from sartor_server.models.loading import Model
from sartor_server.models.policy import Listing
from sartor_server.settings import Settings
from sartor_server.telemetry.monitor import Monitor

Input = TypeVar("Input")
Result = TypeVar("Result")

_ANSWER_BYTES = 8  # for each probability: once as the model's output, and once in the answer


class FileAnswers(NamedTuple):
    scores: Scores
    pictures: Pixels  # what the model saw
    failures: dict[int, BadInput]  # by position; their label_id is -1 and their scores are zero


class Engine:
    def __init__(self, settings: Settings, catalog: Catalog, cpus: int) -> None:
        self.streams = Streams(settings.max_streams)
        self.decoder = Decoder(cpus, settings.max_decode_mb * MIB)
        self.is_stopping = False
        self._token = settings.token.encode() if settings.token else None
        self._catalog = catalog
        self._loop = asyncio.get_running_loop()
        self._admission = Admission(
            settings.max_calls,
            settings.max_queued_mb * MIB,
            max_idle=settings.max_calls + settings.max_streams,
        )
        self._monitor = Monitor()
        self._batcher = Batcher(self._monitor.observe, max(1, cpus - 1))  # one is the event loop's

    async def serve(
        self, call: Call, work: Callable[["Engine", Call, Input], Awaitable[Result]], given: Input
    ) -> Result | Failure:
        """Do a call's work within the token check, admission, its deadline and the metrics."""
        status, timer = "CANCELLED", None
        call.task = task = asyncio.current_task(self._loop)
        self._admission.enter(call)
        try:
            if self._token and call.route.needs_token:
                _check_token(self._token, call.metadata.get(b"authorization", b""))
            if self._admission.places <= 0 and call.route.can_be_refused:
                raise self._admission.no_place()  # before reading, while a refusal costs nothing
            if call.deadline < math.inf:
                timer = self._loop.call_later(call.deadline - call.started, _expire, call)
            result = await work(self, call, given)
            status = "OK"
            return result
        except asyncio.CancelledError:
            if not (task and call.interruption):
                raise
            task.uncancel()
            failure = explain(call.interruption)
            status = failure.status.grpc.name
            return failure
        except Exception as error:
            failure = explain(error)
            status = failure.status.grpc.name
            return failure
        finally:
            if timer:
                timer.cancel()
            self._admission.leave(call)
            # A caller whose deadline passes just cancels the call, so only the clock can tell.
            timed_out = status == "CANCELLED" and call.has_expired()
            call.count("DEADLINE_EXCEEDED" if timed_out else status)

    def choose(self, call: Call, name: str, version: int = 0, digest: str = "") -> Model:
        """On one stream, the same question always gets the same model."""
        listing = self._catalog.listing
        if call.pinned is None:
            call.model = listing.find(name, version, digest)
        elif (key := (name or listing.default_name, version, digest)) in call.pinned:
            call.model = call.pinned[key]
        else:
            call.model = call.pinned[key] = listing.find(*key)
        return call.model

    def classify_pixels(
        self, call: Call, pixels: Buffer, shape: Sequence[int]
    ) -> Awaitable[Scores]:
        model, (count, height, width) = call.model, shape
        if count != 1:
            _check_count(model, count, MAX_IMAGES_PER_REQUEST)
        if (height, width) != model.card.size or len(pixels) != count * height * width:
            raise _mismatch(model, len(pixels), shape)
        if count != 1:
            needed = max(len(pixels), _ANSWER_BYTES * count * len(model.card.labels))
            if needed > call.held - SMALL:  # else the message holds much besides its pixels
                call.hold(needed)
        return self._batcher.run(model, pixels, count, call.deadline)

    async def classify_files(self, call: Call, files: Sequence[Buffer]) -> FileAnswers:
        model, card = call.model, call.model.card
        _check_count(model, len(files), MAX_FILES_PER_REQUEST)
        each = math.prod(card.size) + _ANSWER_BYTES * len(card.labels)
        call.hold(max(call.held, len(files) * each))
        pictures, failures = await self.decoder.convert(card, files)

        probabilities = np.zeros((len(files), len(card.labels)), np.float32)
        if usable := [at for at in range(len(files)) if at not in failures]:
            pixels = pictures[usable].tobytes()
            scores = await self._batcher.run(model, pixels, len(usable), call.deadline)
            probabilities[usable] = scores.probabilities
        scores = Scores(probabilities)
        scores.best()[0][list(failures)] = -1
        return FileAnswers(scores, pictures, failures)

    async def inflate(self, call: Call, compressed: Buffer) -> bytes:
        content = await self.decoder.inflate(compressed, call.route.max_bytes)
        call.hold(call.held + len(content))
        return content

    @property
    def listing(self) -> Listing:
        return self._catalog.listing

    @property
    def is_ready(self) -> bool:
        return bool(self._catalog.listing.models) and not self.is_stopping

    @property
    def is_busy(self) -> bool:
        return self._admission.is_busy()

    def sweep(self) -> None:
        """End the calls and streams that have to go."""
        self._admission.sweep()
        self.streams.end_expired(time.monotonic())

    def flush_metrics(self) -> None:
        self._monitor.flush(self._admission.calls + self.streams.messages, self._admission.bytes)


def _check_token(token: bytes, authorization: bytes) -> None:
    scheme, _, offered = authorization.partition(b" ")
    if not hmac.compare_digest(offered, token) or scheme.lower() != b"bearer":
        raise Unauthenticated("the token is missing or wrong; send `authorization: Bearer TOKEN`")


def _expire(call: Call) -> None:
    call.interrupt(DeadlineExceeded("the deadline passed before the answer was ready"))


def _mismatch(model: Model, size: int, shape: Sequence[int]) -> BadInput:
    count, height, width = shape
    if (height, width) != model.card.size:
        return BadInput(
            f"{model.name} takes images of {dimensions(model.card.size)} pixels, "
            f"not {height}×{width}"
        )
    expected = count * height * width
    hint = "; send one uint8 for each pixel" if size in (4 * expected, 8 * expected) else ""
    return BadInput(
        f"a count of {count} images of {height}×{width} needs {expected} bytes, "
        f"but {size} came{hint}"
    )


def _check_count(model: Model, count: int, limit: int) -> None:
    if count < 1:
        raise BadInput(f"the batch is empty: its count is {count}, and must be at least 1")
    limit = min(limit, MAX_FILE_BYTES // (_ANSWER_BYTES * len(model.card.labels)))
    if count > limit:
        raise TooLarge(f"the batch has {count} images and the limit is {limit}; split it")
