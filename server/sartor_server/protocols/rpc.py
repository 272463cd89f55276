"""The three shapes of a gRPC method, written once for every gRPC transport."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

from sartor_core.errors import Unimplemented
from sartor_core.protocol.wire import Buffer
from sartor_server.calls.admission import SMALL
from sartor_server.calls.call import Call, Route
from sartor_server.calls.failures import Failure
from sartor_server.calls.streams import Stream, StreamMessage
from sartor_server.engine.engine import Engine

Handler = Callable[[Engine, Call, Buffer], Awaitable[bytes]]


class Channel(Protocol):
    """One call's messages, as its transport carries them."""

    has_ended: bool  # known without waiting

    async def read(self, call: Call) -> list[Buffer]:
        """The next message and any small ones that came with it; none at the end."""

    async def ends(self) -> bool:
        """Whether the caller sends nothing more."""

    def write(self, call: Call, replies: list[bytes]) -> Awaitable[None]:
        """Send the replies, and empty the list so that they are held only once."""


@dataclass(frozen=True)
class Unary:
    route: Route
    handle: Handler
    call_type: ClassVar = Call

    async def run(self, engine: Engine, call: Call, channel: Channel) -> None:
        messages = await channel.read(call)
        if len(messages) != 1 or not (channel.has_ended or await channel.ends()):
            raise Unimplemented("this method takes exactly one message")
        if call.route.can_be_refused:
            call.accept()
        await channel.write(call, [await self.handle(engine, call, messages.pop(0))])


@dataclass(frozen=True)
class BidiStream:
    """Answers each message in order. A caller who does not read is not read from either."""

    route: Route
    handle: Handler
    refuse: Callable[[Buffer, Failure], bytes]  # words one message's error as its answer
    call_type: ClassVar = Stream

    async def run(self, engine: Engine, stream: Call, channel: Channel) -> None:
        assert isinstance(stream, Stream)
        with engine.streams.opened(stream):
            while replies := await self._answer_next(engine, stream, channel):
                await channel.write(stream, replies)

    async def _answer_next(self, engine: Engine, stream: Stream, channel: Channel) -> list[bytes]:
        stream.begin_reading()
        messages = await channel.read(stream)
        stream.begin_answering(len(messages))
        answers = [self._answer(engine, stream, message) for message in messages]
        # Messages that came together are answered together, so that they can share a run.
        return [await answers[0]] if len(answers) == 1 else await asyncio.gather(*answers)

    async def _answer(self, engine: Engine, stream: Stream, message: Buffer) -> bytes:
        reply = await engine.serve(StreamMessage(stream), self.handle, message)
        return self.refuse(message, reply) if isinstance(reply, Failure) else reply


@dataclass(frozen=True)
class ServerStream:
    """One request, and answers for as long as the caller stays."""

    route: Route
    follow: Callable[[Engine, Buffer], AsyncIterator[bytes]]
    call_type: ClassVar = Call

    async def run(self, engine: Engine, call: Call, channel: Channel) -> None:
        for message in (await channel.read(call))[:1]:
            async for reply in self.follow(engine, message):
                await channel.write(call, [reply])
                call.end_sending()


Method = Unary | BidiStream | ServerStream

PROBE = Route("", needs_token=False, can_be_refused=False, max_bytes=SMALL)


def service(name: str, **methods: Method) -> dict[str, Method]:
    """The methods by their paths."""
    paths = {f"/{name}/{method}": handler for method, handler in methods.items()}
    return {
        path: replace(method, route=replace(method.route, path=path))
        for path, method in paths.items()
    }
