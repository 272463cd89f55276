"""Protobuf's length-delimited fields, read and written without copying them.

The protobuf library copies a bytes field twice in each direction and walks a packed field value
by value. For a batch of pixels that costs more than the model does. So the few large fields
travel as buffers, and the library handles the rest of each message.
"""

from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from google.protobuf.message import DecodeError
from numpy.typing import NDArray

Buffer = bytes | memoryview

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_FIELDS_SCANNED = 2048  # past this, a message of tiny fields is the library's to parse


def field(number: int, content: Buffer) -> tuple[bytes, Buffer]:
    """A field as two pieces to join. Appended to a serialised message, it becomes part of it."""
    return prefix(number, len(content)), content


def array_field(number: int, array: NDArray[Any]) -> tuple[bytes, Buffer]:
    """A contiguous array's bytes are also the encoding of a packed fixed-width field."""
    return prefix(number, array.nbytes), array.data


def fields(message: Buffer) -> Iterator[tuple[int, int, memoryview | None]]:
    """Each field's number, the offset of its end, and its content if it is length-delimited."""
    view, at, size = memoryview(message), 0, len(message)
    while at < size:
        tag, at = _read_varint(view, at)
        content = None
        if tag & 7 == _DELIMITED:
            length, at = _read_varint(view, at)
            content = view[at : at + length]
            at += length
        elif tag & 7 == _VARINT:
            _, at = _read_varint(view, at)
        elif tag & 7 in _FIXED_SIZES:
            at += _FIXED_SIZES[tag & 7]
        else:
            raise DecodeError("a field has an unknown wire type")
        if at > size:
            raise DecodeError("a field runs past the end")
        yield tag >> 3, at, content


def detach(message: Buffer, numbers: Container[int]) -> tuple[bytes, dict[int, list[memoryview]]]:
    """Split a message into a message of its other fields, and views of the given ones.

    Past some thousands of fields everything goes to the rest, so callers also look there.
    """
    rest, taken, start = [], dict[int, list[memoryview]](), 0
    for number, end, content in islice(fields(message), _FIELDS_SCANNED):
        if content is not None and number in numbers:
            taken.setdefault(number, []).append(content)
        else:
            rest.append(message[start:end])
        start = end
    rest.append(message[start:])
    return b"".join(rest), taken


def joined(pieces: Sequence[Buffer]) -> Buffer:
    """A packed field or a message that came in several pieces means the same as their sum."""
    return pieces[0] if len(pieces) == 1 else b"".join(pieces)


@lru_cache(maxsize=1024)
def prefix(number: int, length: int) -> bytes:
    """What comes before a field's content."""
    return _varint(number << 3 | _DELIMITED) + _varint(length)


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def _read_varint(view: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    for digit in view[at : at + 10]:
        at += 1
        value |= (digit & 0x7F) << shift
        if digit < 0x80:
            return value, at
        shift += 7
    raise DecodeError("a number runs past the end")
