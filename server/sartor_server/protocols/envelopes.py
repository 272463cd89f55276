"""Handles what surrounds a message's pixels, without copying those or trusting the rest.

A caller's messages, and their answers, usually differ only in their pixels and probabilities. So
the rest is parsed or encoded once, and `cached`.
"""

from collections.abc import Callable, Container
from functools import lru_cache
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from sartor_core.errors import TooLarge
from sartor_core.limits import MIB
from sartor_core.protocol import wire
from sartor_core.protocol.wire import Buffer

Request = TypeVar("Request")

_MAX_ENVELOPE = MIB  # parsed, a message of tiny fields takes dozens of times its size
MAX_CACHED = 512  # bytes
_CACHED = 256  # messages
_FIELDS_SEARCHED = 32

cached = lru_cache(_CACHED)


class _Layout(NamedTuple):
    head: bytes  # everything before the pixels
    field_start: int
    stop: int  # of the pixels


class Parser(Generic[Request]):
    """`parse` must depend on its bytes alone, since its result is kept across model swaps."""

    def __init__(self, pixels_field: int, parse: Callable[[Buffer], Request]) -> None:
        self._field = pixels_field
        self._parse = parse
        self._parse_cached = cached(parse)
        self._layouts: dict[int, _Layout] = {}  # by the message's length

    def read(self, message: Buffer) -> tuple[Request, Buffer | None]:
        """The request without its first field of pixels, and that field's content."""
        layout = self._layouts.get(len(message))
        if not layout or message[: len(layout.head)] != layout.head:
            layout = self._find_pixels(message)
        if not layout:
            return self._parse(message), None
        head, field_start, stop = layout
        rest = head[:field_start] + message[stop:]
        parse = self._parse_cached if len(rest) <= MAX_CACHED else self._parse
        return parse(rest), message[len(head) : stop]

    def _find_pixels(self, message: Buffer) -> _Layout | None:
        start = 0
        for number, end, content in islice(wire.fields(message), _FIELDS_SEARCHED):
            if number == self._field and content is not None:
                layout = _Layout(bytes(message[: end - len(content)]), start, end)
                if len(layout.head) <= MAX_CACHED:
                    if len(self._layouts) >= _CACHED:
                        self._layouts.clear()
                    self._layouts[len(message)] = layout
                return layout
            start = end
        return None


def unpack(message: Buffer, bulk: Container[int]) -> tuple[bytes, dict[int, list[memoryview]]]:
    """As `wire.detach`, but what remains must be small enough to hand to protobuf."""
    rest, taken = wire.detach(message, bulk)
    if len(rest) > _MAX_ENVELOPE:
        raise TooLarge(
            f"the message has too many fields, or over {_MAX_ENVELOPE // MIB} MiB in those that "
            "hold no images; split it"
        )
    return rest, taken
