"""The model file: an ONNX graph, then its card, then the SHA-256 of both.

Card and digest are ordinary ONNX metadata. Protobuf lets fields be appended to a message, so
neither writing nor reading them needs the onnx package.
"""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from sartor_core.errors import BadModel
from sartor_core.model.card import Card
from sartor_core.protocol import wire

_METADATA = 14  # ModelProto.metadata_props
_CARD, _DIGEST = b"sartor.card", b"sartor.sha256"
_TAILS = (32 << 10, 8 << 20)  # bytes; the first holds most cards, and the second any
STANDARD_DOMAINS = {b"", b"ai.onnx", b"ai.onnx.ml"}

# For each ONNX message, the fields through which a tensor or an operator can be reached.
_CONTENTS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute", 7: "domain"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {13: "external data"},
}


def seal(graph: bytes, card: Card) -> bytes:
    body = graph + _entry(_CARD, card.to_json().encode())
    return body + _entry(_DIGEST, hashlib.sha256(body).hexdigest().encode())


def unseal(content: bytes) -> tuple[Card, str]:
    """Check that the file is whole and self-contained, and return its card and digest."""
    try:
        metadata = _metadata(content)
        if _CARD not in metadata:
            raise BadModel(
                "it has no Sartor model card. If it is a whole ONNX model from elsewhere, "
                "wrap it with `sartor import`"
            )
        digest = hashlib.sha256(memoryview(content)[: -_trailer_size()]).hexdigest()
        if not content.endswith(_entry(_DIGEST, digest.encode())):
            raise BadModel("it does not match its SHA-256 digest: it was damaged or edited")
        _check_self_contained(content)
    except (DecodeError, RecursionError) as error:
        raise BadModel(f"it is truncated, damaged or not an ONNX file ({error})") from error
    return Card.from_json(metadata[_CARD]), digest


def peek(path: Path) -> tuple[Card, str]:
    """The card and the digest from the file's end, without reading or checking the rest."""
    key = b"".join(wire.field(1, _CARD))
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        for length in _TAILS:
            file.seek(max(0, size - length))
            if (at := (tail := file.read()).rfind(key)) >= 0:
                text = tail[tail.find(b'{"', at) : -_trailer_size()]
                return Card.from_json(text), tail[-64:].decode(errors="replace")
    raise BadModel("it has no Sartor model card")


def _trailer_size() -> int:
    return len(_entry(_DIGEST, bytes(64)))


def _entry(key: bytes, value: bytes) -> bytes:
    pair = b"".join([*wire.field(1, key), *wire.field(2, value)])
    return b"".join(wire.field(_METADATA, pair))


def _metadata(content: bytes) -> dict[bytes, bytes]:
    pairs = (
        {number: bytes(text or b"") for number, _, text in wire.fields(entry)}
        for number, _, entry in wire.fields(content)
        if number == _METADATA and entry
    )
    return {pair.get(1, b""): pair.get(2, b"") for pair in pairs}


def _check_self_contained(content: bytes) -> None:
    for kind, part in _walk(content, "model"):
        if kind == "external data":
            raise BadModel("it refers to data in another file; `sartor import` embeds such data")
        if kind == "domain" and bytes(part) not in STANDARD_DOMAINS:
            raise BadModel(f"it uses operators outside the ONNX standard: {bytes(part[:80])!r}")


def _walk(message: wire.Buffer, kind: str) -> Iterator[tuple[str, memoryview]]:
    for number, _, part in wire.fields(message):
        if part is not None and (inner := _CONTENTS[kind].get(number)):
            yield inner, part
            if inner in _CONTENTS:
                yield from _walk(part, inner)
