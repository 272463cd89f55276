"""The one path that every call takes. It knows no transport and no protocol."""

import asyncio
import hmac
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.errors import BadInput, DeadlineExceeded, TooLarge, Unauthenticated
from sartor_core.form import mismatch
from sartor_core.limits import MAX_FILE_BYTES, MAX_FILES_PER_REQUEST, MAX_IMAGES_PER_REQUEST, MIB
from sartor_core.scores import Scores
from sartor_core.wire import Buffer
from sartor_server.engine.admission import SMALL, Admission
from sartor_server.engine.batching import Batcher
from sartor_server.engine.call import Call
from sartor_server.engine.choosing import Chooser
from sartor_server.engine.decoding import Decoder
from sartor_server.engine.failures import Failure, explain
from sartor_server.engine.reporting import Reporter
from sartor_server.engine.shadowing import Shadows
from sartor_server.engine.streams import Streams
from sartor_server.models.catalog import Catalog
from sartor_server.models.loading import Model
from sartor_server.models.routing import Listing
from sartor_server.settings import Settings
from sartor_server.telemetry import metrics
from sartor_server.telemetry.capture import Capture
from sartor_server.telemetry.monitor import Monitor

Input = TypeVar("Input")
Result = TypeVar("Result")

_ANSWER_BYTES = 8  # for each probability: once as the model's output, and once in the answer
_GROUP_BYTES = MIB  # of decoded pixels
_LANES = 2  # so that one group is decoded while another is run


class FileAnswers(NamedTuple):
    scores: Scores
    pictures: Pixels | None  # what the model saw, if that was asked for
    failures: dict[int, BadInput]  # by position; their label_id is -1 and their scores are zero


class Engine:
    def __init__(self, settings: Settings, catalog: Catalog, cpus: int) -> None:
        self.streams = Streams(settings.max_streams)
        self.decoder = Decoder(cpus, settings.max_decode_mb * MIB)
        self.is_stopping = False
        self.server_id = settings.server_id
        self._token = settings.token.encode() if settings.token else None
        self._catalog = catalog
        self._loop = asyncio.get_running_loop()
        self._admission = Admission(
            settings.max_calls,
            settings.max_queued_mb * MIB,
            max_idle=settings.max_calls + settings.max_streams,
        )
        self._chooser = Chooser(catalog)
        self._monitor = Monitor()
        self._reporter = Reporter(settings)
        self._shadows = Shadows()
        self._capture = settings.capture and Capture(
            settings.capture, settings.capture_below, settings.capture_mb * MIB
        )
        self._batcher = Batcher(self._monitor.observe, max(1, cpus - 1))  # one is the event loop's

    async def serve(
        self, call: Call, work: Callable[["Engine", Call, Input], Awaitable[Result]], given: Input
    ) -> Result | Failure:
        """Do a call's work within the token check, admission, its deadline and the telemetry."""
        status, failure, timer = "CANCELLED", None, None
        call.task = task = asyncio.current_task(self._loop)
        self._admission.enter(call)
        try:
            if self._token and call.route.needs_token:
                _check_token(self._token, call.metadata.get(b"authorization", b""))
            if self._admission.free_places <= 0 and call.route.can_be_refused:
                raise self._admission.no_place()  # before reading, while a refusal costs nothing
            if call.deadline < math.inf:
                timer = self._loop.call_later(call.deadline - call.started, _expire, call)
            result = await work(self, call, given)
            status, failure = "OK", call.hidden_failure
            return result
        except asyncio.CancelledError:
            if not (task and call.interruption):
                raise
            task.uncancel()
            return (failure := explain(call.interruption, call.id))
        except Exception as error:
            return (failure := explain(error, call.id))
        finally:
            if timer:
                timer.cancel()
            self._admission.leave(call)
            seconds = time.monotonic() - call.started
            if failure:
                status = failure.status.grpc.name
            # A caller whose deadline passes just cancels the call, so only the clock can tell.
            if status == "CANCELLED" and call.has_expired():
                status = "DEADLINE_EXCEEDED"
            call.count(status, seconds)
            if status != "OK" or seconds > self._reporter.least_seconds:
                self._reporter.report(call, status, failure.message if failure else "", seconds)

    async def choose(
        self, call: Call, name: str, version: int = 0, digest: str = "", continues: bool = False
    ) -> Model:
        """The model for this call's images."""
        if version or digest:
            call.model = await self._chooser.pinned((name, version, digest), call.earlier_choices)
        else:
            call.model = self._chooser.unpinned(name, call.earlier_choices, continues)
        return call.model

    def choose_for_each(self, name: str, requests: int) -> list[Model]:
        """For unpinned requests that came in one message. Empty if there is no canary."""
        release = self.listing.by_name.get(name)
        return (
            [self._chooser.draw(release) for _ in range(requests)]
            if release and release.canary
            else []
        )

    async def find(self, name: str, version: int) -> Model:
        """The live or the pinned model, for a call that only asks about it."""
        return await self._chooser.pinned((name, version, ""), None)

    def classify_pixels(
        self, call: Call, pixels: Buffer, shape: tuple[int, ...]
    ) -> Awaitable[Scores]:
        model = call.model
        call.images = count = shape[0]
        if count != 1:
            _check_count(model, count, MAX_IMAGES_PER_REQUEST)
        if shape[1:] != model.card.shape or len(pixels) != count * model.card.image_bytes:
            raise mismatch(model.name, model.card.shape, shape, len(pixels))
        if count != 1:
            needed = max(len(pixels), _ANSWER_BYTES * count * len(model.card.labels))
            if needed > call.held - SMALL:  # else the message holds much besides its pixels
                call.hold(needed)
        if self._reporter.wants_all or self._shadow_of(model):
            return self._classify_watched(call, pixels, count)
        return self._batcher.run(model, pixels, count, call.deadline)

    async def _classify_watched(self, call: Call, pixels: Buffer, count: int) -> Scores:
        scores = await self._run_timed(call, pixels, count)
        if shadow := self._shadow_of(call.model):
            self._shadows.offer_pixels(shadow, pixels, scores)
        return scores

    async def _run_timed(self, call: Call, pixels: Buffer, count: int) -> Scores:
        started = time.perf_counter()
        scores = await self._batcher.run(call.model, pixels, count, call.deadline)
        call.run_seconds += scores.seconds
        call.queue_seconds += max(0, time.perf_counter() - started - scores.seconds)
        return scores

    def _shadow_of(self, model: Model) -> Model | None:
        shadow = self._catalog.listing.shadows.get(model)
        return shadow if shadow and self._shadows.has_room else None

    async def classify_files(
        self, call: Call, files: Sequence[Buffer], with_pictures: bool = False
    ) -> FileAnswers:
        """Files are decoded and run a group at a time, so few of their pixels exist at once."""
        card = call.model.card
        call.images = count = len(files)
        most_pictures = MAX_FILE_BYTES // card.image_bytes if with_pictures else count
        _check_count(call.model, count, min(MAX_FILES_PER_REQUEST, most_pictures))
        group = max(1, _GROUP_BYTES // card.image_bytes)
        starts = iter(range(0, count, group))
        lanes = min(_LANES, math.ceil(count / group))
        decoded = min(count, lanes * group) + (count if with_pictures else 0)
        call.hold(call.held + decoded * card.image_bytes + count * _ANSWER_BYTES * len(card.labels))
        pictures = np.zeros((count, *card.shape), np.uint8) if with_pictures else None
        answers = FileAnswers(Scores.zeros(count, card), pictures, {})

        async def lane() -> None:
            for start in starts:
                await self._classify_group(call, files[start : start + group], start, answers)

        await (lane() if lanes == 1 else _together([lane() for _ in range(lanes)]))
        answers.scores.best()[0][list(answers.failures)] = -1
        answers = answers._replace(failures=dict(sorted(answers.failures.items())))
        self._watch_files(call, files, answers)
        return answers

    def _watch_files(self, call: Call, files: Sequence[Buffer], answers: FileAnswers) -> None:
        model, failures = call.model, answers.failures
        if failures:
            metrics.FAILED_IMAGES.labels(model.name, model.version).inc(len(failures))
        if len(failures) == len(files):
            call.hidden_failure = explain(failures[0], call.id)
        if shadow := self._shadow_of(model):
            self._shadows.offer_files(shadow, files, answers.scores)
        if self._capture:
            self._capture.offer(
                model, model.name == self.listing.default_name, files, answers.scores
            )

    async def _classify_group(
        self, call: Call, files: Sequence[Buffer], start: int, answers: FileAnswers
    ) -> None:
        started = time.perf_counter()
        pictures, failures, seconds = await self.decoder.convert(call.model.card, files)
        call.decode_seconds += seconds
        call.queue_seconds += max(0, time.perf_counter() - started - seconds)
        answers.failures.update((start + at, error) for at, error in failures.items())
        if answers.pictures is not None:
            answers.pictures[start : start + len(files)] = pictures
        if usable := [at for at in range(len(files)) if at not in failures]:
            pixels = (pictures[usable] if failures else pictures).reshape(-1).data
            scores = await self._run_timed(call, pixels, len(usable))
            answers.scores.put([start + at for at in usable], scores)

    async def inflate(self, call: Call, compressed: Buffer) -> bytes:
        content = await self.decoder.inflate(compressed, call.route.max_bytes)
        call.hold(call.held + len(content))
        return content

    @property
    def listing(self) -> Listing:
        return self._catalog.listing

    @property
    def is_ready(self) -> bool:
        return bool(self._catalog.listing.releases) and not self.is_stopping

    @property
    def is_busy(self) -> bool:
        return self._admission.is_busy()

    def sweep(self) -> None:
        """End the calls and streams that have to go."""
        self._admission.sweep()
        self.streams.end_expired(time.monotonic())

    def flush_metrics(self) -> None:
        self._monitor.flush(self._admission.calls + self.streams.messages, self._admission.bytes)
        self._reporter.log.flush()

    def close(self) -> None:
        self._shadows.close()
        self._reporter.close()
        if self._capture:
            self._capture.close()


def _check_token(token: bytes, authorization: bytes) -> None:
    scheme, _, offered = authorization.partition(b" ")
    if not hmac.compare_digest(offered, token) or scheme.lower() != b"bearer":
        raise Unauthenticated("the token is missing or wrong; send `authorization: Bearer TOKEN`")


def _expire(call: Call) -> None:
    call.interrupt(DeadlineExceeded("the deadline passed before the answer was ready"))


async def _together(coroutines: list[Coroutine[None, None, None]]) -> None:
    """As `gather`, but the first failure stops the others."""
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _check_count(model: Model, count: int, limit: int) -> None:
    if count < 1:
        raise BadInput(f"the batch is empty: its count is {count}, and must be at least 1")
    limit = min(limit, MAX_FILE_BYTES // (_ANSWER_BYTES * len(model.card.labels)))
    if count > limit:
        raise TooLarge(f"the batch has {count} images and the limit is {limit}; split it")
