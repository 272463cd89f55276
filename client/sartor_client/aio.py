"""The asyncio client. The talking is done on threads."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self, Unpack

from sartor_client import inputs
from sartor_client.classifier import Classifier, Options, Source
from sartor_client.inputs import BATCH_SIZE, Image, Images
from sartor_client.results import Listing, Prediction, Predictions
from sartor_client.statistics import AllStatistics
from sartor_client.transport import merging
from sartor_client.transport.remote import TARGET, Remote, Settings

if TYPE_CHECKING:
    from sartor_client.evaluation.result import Evaluation
    from sartor_core.datasets import Given

_END = object()


class AsyncClient:
    """`Client` for asyncio, with the same arguments. Use it from one event loop at a time."""

    def __init__(self, target: str = TARGET, **settings: Unpack[Settings]) -> None:
        self._remote = Remote(target, **settings)

    async def classify(self, image: Image, **options: Unpack[Options]) -> Prediction:
        return await self._remote.merger.classify_async(
            *merging.prepare(image, self._remote.call_options(options))
        )

    async def classify_batch(self, images: Images, **options: Unpack[Options]) -> Predictions:
        cancellation: Future[None] = Future()
        noted = inputs.noting_paths(images, paths := list[str | None]())
        try:
            answers = await asyncio.to_thread(
                self._remote.classify_batch, noted, options, cancellation
            )
        finally:
            cancellation.cancel()
        return answers.with_sources(images, paths)

    async def stream(
        self,
        source: "Source | AsyncIterable[Images | Image]",
        *,
        batch_size: int = BATCH_SIZE,
        **options: Unpack[Options],
    ) -> AsyncGenerator[Predictions, None]:
        loop, pulling = asyncio.get_running_loop(), list[Future[Any]]()
        if isinstance(source, AsyncIterable):
            source = _from_another_thread(source, loop, pulling)
        reader = ThreadPoolExecutor(1)  # it may wait long, so it takes no thread from a pool
        pipeline = await loop.run_in_executor(reader, self._remote.pipeline, options)
        answers = pipeline.run(self._remote.requests(source, batch_size, options))
        try:
            while answer := await loop.run_in_executor(reader, next, answers, None):
                yield answer
        finally:
            pipeline.close()
            for pull in pulling:
                pull.cancel()  # or it would take the source's next item and lose it
            reader.shutdown(wait=False)

    async def evaluate(
        self,
        data: "Given | Any" = None,
        y: Any = None,
        *,
        model: str = "",
        version: int = 0,
        batch_size: int = BATCH_SIZE,
    ) -> "Evaluation":
        return await asyncio.to_thread(
            Classifier(self._remote).evaluate,
            data,
            y,
            model=model,
            version=version,
            batch_size=batch_size,
        )

    async def feedback(
        self, answer: Prediction | str, actual: str, *, model: str = "", version: int = 0
    ) -> None:
        await asyncio.to_thread(self._remote.feedback, answer, actual, model, version)

    async def models(self, *, loaded_only: bool = False) -> Listing:
        return await asyncio.to_thread(self._remote.models, loaded_only)

    async def statistics(self) -> AllStatistics:
        return await asyncio.to_thread(self._remote.statistics)

    async def is_healthy(self) -> bool:
        return await asyncio.to_thread(self._remote.is_healthy)

    async def close(self) -> None:
        await asyncio.to_thread(self._remote.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"AsyncClient({self._remote.connection.target!r})"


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
