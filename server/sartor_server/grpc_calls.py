"""What every gRPC method shares: admission, statuses and metrics around a function on bytes."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import Message

from sartor_core.errors import BadInput, Unavailable
from sartor_core.statuses import Status
from sartor_server import metrics
from sartor_server.engine import Engine
from sartor_server.faults import explain
from sartor_server.loading import Model
from sartor_server.streams import Stream, Streams

Context = grpc.aio.ServicerContext[bytes, bytes]
Find = Callable[[str, int, str], Model]  # by name, version and digest
Respond = Callable[[bytes, Find, float | None], Awaitable[bytes]]  # the last is the time left
Refuse = Callable[[bytes, Status, str], bytes]  # words an error as a stream's answer


class Calls:
    def __init__(self, engine: Engine, streams: Streams) -> None:
        self._admission = engine.admission
        self._find = engine.catalog.find
        self._streams = streams

    @staticmethod
    def probe(report: Callable[[], Message]) -> Any:
        """A health check, which is answered however busy the server is."""

        async def handle(_requests: object, _context: Context) -> bytes:
            return report().SerializeToString()

        return grpc.stream_unary_rpc_method_handler(handle)

    def unary(self, route: str, respond: Respond) -> Any:
        async def handle(_requests: object, context: Context) -> bytes:
            started, outcome = time.perf_counter(), "CANCELLED"
            try:
                self._admission.enter()
                try:
                    message = await self._admission.read(context.read)
                    if not isinstance(message, bytes):
                        raise BadInput("the call carried no message")
                    answer = await respond(message, self._find, context.time_remaining())
                finally:
                    self._admission.leave()
                outcome = "OK"
                return answer
            except Exception as error:
                outcome = _set_status(context, error)
                return b""
            finally:
                metrics.count_request(route, outcome, time.perf_counter() - started)

        # On the wire this is a unary method. Registered as a stream of one message, it starts
        # before grpcio has read that message, and so can refuse it.
        return grpc.stream_unary_rpc_method_handler(handle)

    def stream(self, route: str, respond: Respond, refuse: Refuse) -> Any:
        async def answer(message: bytes, stream: Stream) -> bytes:
            started, outcome = time.perf_counter(), "CANCELLED"
            try:
                reply = await respond(message, stream.find, None)
                outcome = "OK"
                return reply
            except Exception as error:
                status, text = explain(error)
                outcome = status.grpc.name
                return refuse(message, status, text)
            finally:
                metrics.count_request(route, outcome, time.perf_counter() - started)

        async def converse(context: Context, stream: Stream) -> None:
            # One message at a time: a client that does not read is not read from either.
            while not stream.end_reason:
                stream.reading, stream.waiting_since = True, time.monotonic()
                message = await context.read()
                stream.reading, stream.waiting_since = False, None
                if not isinstance(message, bytes):
                    return
                message = await answer(message, stream)
                stream.waiting_since = time.monotonic()
                await context.write(message)

        async def handle(_requests: object, context: Context) -> None:
            try:
                with self._streams.open() as stream:
                    try:
                        await converse(context, stream)
                    except asyncio.CancelledError:
                        if not stream.end_reason:
                            raise
                    if stream.end_reason:
                        raise Unavailable(f"{stream.end_reason}; resend on a new stream")
            except grpc.aio.BaseError:
                pass  # the client went while it was being answered
            except Exception as error:
                metrics.count_request(route, _set_status(context, error), 0)

        return grpc.stream_stream_rpc_method_handler(handle)


def _set_status(context: Context, error: Exception) -> str:
    """Unlike `context.abort`, this does not keep the request alive in a traceback."""
    status, message = explain(error)
    context.set_code(status.grpc)
    context.set_details(message)
    return status.grpc.name
