"""The one path that every call takes. It knows no transport and no protocol."""

import asyncio
import hmac
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import TypeVar

from sartor_core.errors import BadInput, DeadlineExceeded, TooLarge, Unauthenticated
from sartor_core.imaging.preprocessing import mismatch
from sartor_core.inference.answers import Answers, joined
from sartor_core.limits import MAX_FILE_BYTES, MAX_FILES_PER_REQUEST, MAX_IMAGES_PER_REQUEST, MIB
from sartor_core.protocol.wire import Buffer
from sartor_server import metrics
from sartor_server.calls.admission import SMALL, Admission
from sartor_server.calls.call import Call
from sartor_server.calls.failures import Failure, explain
from sartor_server.calls.streams import Streams
from sartor_server.engine.batching import Batcher
from sartor_server.engine.choosing import Chooser
from sartor_server.engine.decoding import Decoder
from sartor_server.engine.forecast import Forecast
from sartor_server.models.catalog import Catalog
from sartor_server.models.routing import Listing
from sartor_server.models.served_model import ServedModel
from sartor_server.settings import Settings
from sartor_server.telemetry.capture import Capture
from sartor_server.telemetry.monitor import Monitor
from sartor_server.telemetry.reporter import Reporter
from sartor_server.telemetry.shadowing import Shadows

Input = TypeVar("Input")
Result = TypeVar("Result")

_ANSWER_BYTES = 8  # for each probability: once as the model's output, and once in the answer
_GROUP_BYTES = MIB  # of decoded pixels
_OVERLOADED = 5  # seconds of the last ten in which work was refused
_LANES = 2  # so that one group is decoded while another is run


class Engine:
    def __init__(self, settings: Settings, catalog: Catalog, cpus: int) -> None:
        self.streams = Streams(settings.max_streams)
        self._decoder = Decoder(cpus, settings.max_decode_mb * MIB)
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
        self._chooser, self._forecast = Chooser(catalog), Forecast()
        self._refused_in = deque[int](maxlen=_OVERLOADED)  # which seconds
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
        if self._reporter.watches:
            self._reporter.watch(call)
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
                status, second = failure.status.counted_as, int(call.started)
                if status == "RESOURCE_EXHAUSTED" and second not in self._refused_in:
                    self._refused_in.append(second)
            # A caller whose deadline passes just cancels the call, so only the clock can tell.
            if status == "CANCELLED" and call.has_expired():
                status = "DEADLINE_EXCEEDED"
            self._reporter.report(call, status, failure, seconds)

    async def choose(
        self, call: Call, name: str, version: int = 0, digest: str = "", continues: bool = False
    ) -> ServedModel:
        """The model for this call's images."""
        if version or digest:
            call.model = await self._chooser.pinned((name, version, digest), call.choices)
        else:
            call.model = self._chooser.unpinned(name, call.choices, continues)
        if len(self._catalog.listing.releases) > 1 and call.is_accepted:
            self._admission.claim(call, call.model.name)
        return call.model

    async def find(self, name: str, version: int) -> ServedModel:
        """The live or the pinned model, for a call that only asks about it."""
        return await self._chooser.pinned((name, version, ""), None)

    def classify_pixels(
        self, call: Call, pixels: Buffer, shape: tuple[int, ...]
    ) -> Awaitable[Answers]:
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
        if call.is_timed or model in self._catalog.listing.shadows:
            return self._classify_watched(call, pixels, count)
        return self._batcher.run(model, pixels, count, call.deadline)

    async def _classify_watched(self, call: Call, pixels: Buffer, count: int) -> Answers:
        answers = await self._run_timed(call, pixels, count, call.deadline)
        if shadow := self._shadow_of(call.model):
            self._shadows.offer_pixels(shadow, pixels, answers)
        return answers

    async def _run_timed(self, call: Call, pixels: Buffer, count: int, deadline: float) -> Answers:
        started = time.perf_counter()
        answers = await self._batcher.run(call.model, pixels, count, deadline)
        call.run_seconds += answers.seconds
        call.queue_seconds += max(0, time.perf_counter() - started - answers.seconds)
        return answers

    def _shadow_of(self, model: ServedModel) -> ServedModel | None:
        shadow = self._catalog.listing.shadows.get(model)
        return shadow if shadow and self._shadows.has_room else None

    async def classify_files(
        self, call: Call, files: Sequence[Buffer], with_pictures: bool = False
    ) -> Answers:
        """Files are decoded and run a group at a time, so few of their pixels exist at once."""
        card = call.model.card
        call.images = count = len(files)
        most_pictures = MAX_FILE_BYTES // card.image_bytes if with_pictures else count
        _check_count(call.model, count, min(MAX_FILES_PER_REQUEST, most_pictures))
        group = max(1, _GROUP_BYTES // card.image_bytes)
        decoded = min(count, _LANES * group) + (count if with_pictures else 0)
        call.hold(call.held + decoded * card.image_bytes + count * _ANSWER_BYTES * len(card.labels))
        starts, parts = iter(range(0, count, group)), dict[int, Answers]()

        async def lane() -> None:
            for at in starts:
                parts[at] = await self._classify_group(call, files[at : at + group], with_pictures)

        with self._forecast.admitted(call, files):
            await (lane() if count <= group else _together([lane() for _ in range(_LANES)]))
        self._watch_files(call, files, answers := joined([parts[at] for at in sorted(parts)]))
        return answers

    async def _classify_group(
        self, call: Call, files: Sequence[Buffer], with_pictures: bool
    ) -> Answers:
        runner, started = call.model.runner, time.perf_counter()
        converted, seconds = await self._decoder.convert(runner, files)
        call.decode_seconds += seconds
        call.queue_seconds += max(0, time.perf_counter() - started - seconds)
        if count := len(converted.pixels):
            answers = await self._run_timed(
                call, converted.pixels.reshape(-1).data, count, math.inf
            )
        else:
            answers = runner.run(converted.pixels)
        return converted.answered(answers, with_pictures)

    def _watch_files(self, call: Call, files: Sequence[Buffer], answers: Answers) -> None:
        model, failures = call.model, answers.failures
        if failures:
            metrics.FAILED_IMAGES.add(len(failures), of=model.slot)
        if len(failures) == len(files):
            call.hidden_failure = explain(failures[0], call.id)
        if shadow := self._shadow_of(model):
            self._shadows.offer_files(shadow, files, answers)
        if self._capture:
            self._capture.offer(model, model.name == self.listing.default_name, files, answers)

    async def inflate(self, call: Call, compressed: Buffer) -> bytes:
        content = await self._decoder.inflate(compressed, call.route.max_bytes)
        call.hold(call.held + len(content))
        return content

    async def parse(
        self, call: Call, parser: Callable[[Buffer], Result], data: Buffer, peak: int, kept: float
    ) -> Result:
        """Parse some of a request within the memory bounds. As multiples of its size, `peak` is
        what the parser takes, and `kept` what its result does."""
        if len(data) <= SMALL:
            return parser(data)
        result = await self._decoder.run(partial(parser, data), peak * len(data))
        call.hold(call.held + int(kept * len(data)))
        return result

    @property
    def listing(self) -> Listing:
        return self._catalog.listing

    @property
    def is_ready(self) -> bool:
        return bool(self._catalog.listing.releases) and not self.is_stopping

    @property
    def is_overloaded(self) -> bool:
        seconds = self._refused_in
        return len(seconds) == _OVERLOADED and time.monotonic() < min(seconds) + 2 * _OVERLOADED

    def is_busy(self) -> bool:
        return self._admission.is_busy()

    def sweep(self) -> None:
        """End the calls and streams that have to go."""
        self._admission.sweep()
        self.streams.end_expired(time.monotonic())

    def flush_metrics(self) -> None:
        self._monitor.flush()
        self._reporter.flush()
        metrics.CALLS.set(self._admission.calls + self.streams.messages)
        metrics.QUEUED.set(self._admission.bytes)
        present = self.listing.sources.keys() | self.listing.loaded.keys()
        metrics.forget(lambda version: version not in present)

    def close(self) -> None:
        self._shadows.close()
        self._reporter.close()
        if self._capture:
            self._capture.close(seconds=1)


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


def _check_count(model: ServedModel, count: int, limit: int) -> None:
    if count < 1:
        raise BadInput(f"the batch is empty: its count is {count}, and must be at least 1")
    limit = min(limit, MAX_FILE_BYTES // (_ANSWER_BYTES * len(model.card.labels)))
    if count > limit:
        raise TooLarge(f"the batch has {count} images and the limit is {limit}; split it")
