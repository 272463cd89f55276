"""The asyncio client. The talking is done on threads."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from sartor_client.client import TARGET, Client
from sartor_client.inputs import BATCH_SIZE, Image, Images, Options, Source
from sartor_client.results import Prediction, Predictions

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_END = object()


def _on_a_thread(
    method: Callable[Concatenate[Client, Arguments], Result],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    @wraps(method)
    async def call(self: "AsyncClient", /, *given: Any, **named: Any) -> Result:
        return await asyncio.to_thread(method, self._client, *given, **named)

    return call


class AsyncClient:
    """`Client` for asyncio, with the same arguments. Use it from one event loop at a time."""

    def __init__(self, target: str = TARGET, **settings: Any) -> None:
        self._client = Client(target, **settings)

    async def classify(self, image: Image, **options: Unpack[Options]) -> Prediction:
        return await self._client._merger.classify_async(image, self._client._filled(options))

    async def classify_batch(self, images: Images, **options: Unpack[Options]) -> Predictions:
        classify, cancellation = self._client._classify_batch, Future[None]()
        try:
            return await asyncio.to_thread(classify, images, options, cancellation)
        finally:
            cancellation.cancel()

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
        pipeline = self._client._pipeline(source, batch_size, options)
        answers = pipeline.run()
        try:
            while answer := await loop.run_in_executor(reader, next, answers, None):
                yield answer
        finally:
            pipeline.close()
            for pull in pulling:
                pull.cancel()  # or it would take the source's next item and lose it
            reader.shutdown(wait=False)

    evaluate = _on_a_thread(Client.evaluate)
    feedback = _on_a_thread(Client.feedback)
    models = _on_a_thread(Client.models)
    statistics = _on_a_thread(Client.statistics)
    is_healthy = _on_a_thread(Client.is_healthy)
    close = _on_a_thread(Client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"Async{self._client!r}"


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
