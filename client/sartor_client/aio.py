"""The asyncio client. The blocking client does the talking, on threads."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, Unpack

from sartor_client import merging
from sartor_client.client import TARGET, Client, Options, requests_for
from sartor_client.connection import Tls
from sartor_client.inputs import BATCH_SIZE, Image, Images
from sartor_client.merging import Kind, Outcome
from sartor_client.results import Listing, Prediction, Predictions
from sartor_client.statistics import Statistics
from sartor_client.streaming import Pipeline

_END = object()


class AsyncClient:
    """`Client` for asyncio, with the same arguments. Use it from one event loop at a time."""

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
        self._client = Client(
            target, model=model, token=token, tls=tls, timeout=timeout, streams=streams
        )
        self._waiting: dict[Kind, tuple[list[Any], list[asyncio.Future[Prediction]]]] = {}
        self._sending: set[asyncio.Task[None]] = set()

    async def classify(self, image: Image, **options: Unpack[Options]) -> Prediction:
        """Calls made in the same turn of the event loop share a message."""
        kind, image = merging.prepare(image, self._client._ask(options))
        loop = asyncio.get_running_loop()
        if not (waiting := self._waiting.get(kind)):
            waiting = self._waiting[kind] = [], []
            self._sending.add(task := loop.create_task(self._send_waiting(kind)))
            task.add_done_callback(self._sending.discard)
        images, answers = waiting
        images.append(image)
        answers.append(loop.create_future())
        return await answers[-1]

    async def classify_batch(self, images: Images, **options: Unpack[Options]) -> Predictions:
        wanted: Future[None] = Future()
        try:
            return await asyncio.to_thread(self._client._classify_batch, images, options, wanted)
        finally:
            wanted.cancel()

    async def stream(
        self,
        source: "Iterable[Images | Image] | AsyncIterable[Images | Image]",
        *,
        batch_size: int = BATCH_SIZE,
        **options: Unpack[Options],
    ) -> AsyncGenerator[Predictions, None]:
        loop, ask = asyncio.get_running_loop(), self._client._ask(options)
        pulling: list[Future[Any]] = []
        if isinstance(source, AsyncIterable):
            source = _from_another_thread(source, loop, pulling)
        reader = ThreadPoolExecutor(1)  # it may wait long, so it takes no thread from a pool
        pipeline = await loop.run_in_executor(
            reader, Pipeline, self._client._connection, ask.timeout
        )
        answers = pipeline.run(requests_for(source, batch_size, ask))
        try:
            while answer := await loop.run_in_executor(reader, next, answers, None):
                yield answer
        finally:
            pipeline.close()
            for pull in pulling:
                pull.cancel()  # or it would take the source's next item and lose it
            reader.shutdown(wait=False)

    async def feedback(
        self, answer: Prediction | str, actual: str, *, model: str = "", version: int = 0
    ) -> None:
        await asyncio.to_thread(self._client.feedback, answer, actual, model=model, version=version)

    async def models(self, *, loaded_only: bool = False) -> Listing:
        return await asyncio.to_thread(self._client.models, loaded_only=loaded_only)

    async def statistics(self) -> dict[tuple[str, int], Statistics]:
        return await asyncio.to_thread(self._client.statistics)

    async def is_healthy(self) -> bool:
        return await asyncio.to_thread(self._client.is_healthy)

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _send_waiting(self, kind: Kind) -> None:
        (images, answers), connection = self._waiting.pop(kind), self._client._connection
        outcomes: Iterable[Outcome | Exception]
        try:
            async with asyncio.timeout(kind.ask.timeout):
                outcomes = await asyncio.get_running_loop().run_in_executor(
                    self._client._merger.senders, merging.send_together, connection, kind, images
                )
        except TimeoutError:
            outcomes = [connection.timed_out()] * len(images)
        except Exception as error:
            outcomes = [error] * len(images)
        for answer, outcome in zip(answers, outcomes, strict=True):
            if answer.done():
                continue  # its caller was cancelled
            if isinstance(outcome, Prediction):
                answer.set_result(outcome)
            else:
                answer.set_exception(outcome)


def _from_another_thread(
    source: AsyncIterable[Any], loop: asyncio.AbstractEventLoop, pulling: list[Future[Any]]
) -> Iterator[Any]:
    items = aiter(source)

    async def pull() -> Any:
        return await anext(items, _END)

    while True:
        pulling[:] = [asyncio.run_coroutine_threadsafe(pull(), loop)]
        if (item := pulling[0].result()) is _END:
            return
        yield item
