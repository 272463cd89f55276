"""Reads a REST request's JSON in little more memory than its text takes.

Parsed whole, a tensor's numbers would take ten times as much, and hold up every other thread
meanwhile. So their text is cut out, and turned into bytes a slice at a time.
"""

import base64
import math
import re
from collections.abc import Sequence
from typing import Any

import orjson

from sartor_core.errors import BadInput, TooLarge
from sartor_core.limits import MIB
from sartor_core.protocol.wire import Buffer

_MAX_BYTES = 32 * MIB
_MAX_OTHER_VALUES = 20_000
_MOST_ARRAYS = 8
_SLICE = 128 * 1024  # bytes
_DATA = re.compile(rb'"data"\s*:\s*(?=\[)')
_BRACKETS_TO_SPACES = bytes.maketrans(b"[]", b"  ")


def loads(text: bytes) -> tuple[Any, dict[str, bytes]]:
    """The JSON with a key in place of each `data` array of numbers, and those arrays by key."""
    if len(text) > _MAX_BYTES:
        raise TooLarge(f"the JSON is over {_MAX_BYTES // MIB} MiB; split it or send binary")
    kept, arrays, at = [], dict[str, bytes](), 0
    for _ in range(_MOST_ARRAYS):
        if not (found := _DATA.search(text, at)):
            break
        kept.append(text[at : found.end()])
        at = found.end()
        beyond = min((end for mark in b'"{}' if (end := text.find(mark, at)) >= 0), default=at)
        if end := text.rfind(b"]", at, beyond) + 1:
            arrays[key := f"\0{len(arrays)}"] = text[at:end]
            kept.append(orjson.dumps(key))
            at = end
    rest = b"".join([*kept, text[at:]])
    if len(rest) > _MAX_OTHER_VALUES and sum(map(rest.count, b",[{")) > _MAX_OTHER_VALUES:
        raise TooLarge("the JSON has too many values outside one tensor's `data`; split it")
    return orjson.loads(rest), arrays


def pixels(array: bytes | None, shape: Sequence[int]) -> bytes:
    """A flat or nested array's numbers."""
    if not array or b"e" in array:  # true and false would pass as 1 and 0
        raise _not_pixels()
    if array.find(b"[", 1) > 0 or array.find(b"]") < len(array) - 1:
        outline = array.translate(None, b"0123456789 \t\r\n")
        if outline.translate(None, b"[],"):
            raise _not_pixels()
        if not _has_shape(outline, shape):
            raise BadInput(f"the nested data does not have the shape {list(shape)}")
        array = array.translate(_BRACKETS_TO_SPACES)
    slices, start, last = [], 1, len(array) - 1
    while start < last:
        end = array.find(b",", start + _SLICE)
        end = end if end > 0 else last
        try:
            # After leading spaces orjson expects few values, and fails if there are many.
            slices.append(bytes(orjson.loads(b"[%b]" % array[start:end].lstrip())))
        except (ValueError, TypeError):
            raise _not_pixels() from None
        start = end + 1
    return b"".join(slices)


def files(data: Any) -> list[Buffer]:
    """An array of base64 texts, each alone or in an array of one."""
    try:
        texts = [
            text[0] if isinstance(text, list) and len(text) == 1 else text
            for text in list.copy(data)
        ]
        return [base64.b64decode(text, validate=True) for text in texts]
    except (ValueError, TypeError):
        raise BadInput("BYTES data must be an array of base64 texts") from None


def _has_shape(outline: bytes, shape: Sequence[int]) -> bool:
    """Whether the brackets and commas are those of the shape, with its last axes flat or not."""
    if min(shape) < 1 or math.prod(shape) > len(outline):
        return False
    for depth in range(1, len(shape)):
        expected = b""
        for length in reversed([*shape[:depth], math.prod(shape[depth:])]):
            expected = b"[%b%b]" % ((expected + b",") * (length - 1), expected)
        if outline == expected:
            return True
    return False


def _not_pixels() -> BadInput:
    return BadInput("UINT8 data must be an array of whole numbers within 0–255")
