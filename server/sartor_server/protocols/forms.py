"""Takes the files out of a multipart form."""

import codecs
from collections.abc import Container
from dataclasses import dataclass, field

from sartor_core.errors import BadInput, TooLarge
from sartor_core.limits import MAX_FILES_PER_REQUEST
from sartor_core.protocol.wire import Buffer, joined
from sartor_core.text import quoted


@dataclass
class _Part:
    disposition: dict[bytes, bytes] = field(default_factory=dict)
    pieces: list[memoryview] = field(default_factory=list)


def files(content_type: bytes, options: Container[str], body: Buffer) -> list[Buffer]:
    """A text field is an error: it is no image, and ignoring it could hide a misplaced option."""
    found: list[Buffer] = []
    for part in _parts(content_type, body):
        content = joined(part.pieces)
        name = part.disposition.get(b"name", b"").decode(errors="replace")
        if b"filename" not in part.disposition and (name in options or _is_text(content)):
            raise BadInput(
                f"give `{name}` in the query string, not in the form"
                if name in options
                else f"the form's field {quoted(name)} is text, not a file; send image files "
                "alone, as `curl -F image=@shirt.jpg` does"
            )
        found.append(content)
    return found


def _parts(content_type: bytes, body: Buffer) -> list[_Part]:
    from python_multipart.multipart import MultipartParser, parse_options_header

    parts: list[_Part] = []
    copy = bytes(body)  # the parser needs bytes, but the files can be views of the original
    ended = []

    def begin_part() -> None:
        if len(parts) == MAX_FILES_PER_REQUEST:
            raise TooLarge(f"the form has more than {MAX_FILES_PER_REQUEST} files; split it")
        parts.append(_Part())

    def read_header(data: bytes, start: int, end: int) -> None:
        kind, parameters = parse_options_header(data[start:end])
        if kind == b"form-data":
            parts[-1].disposition = parameters

    def read_content(data: bytes, start: int, end: int) -> None:
        parts[-1].pieces.append(memoryview(body if data is copy else data)[start:end])

    try:
        MultipartParser(
            parse_options_header(content_type)[1][b"boundary"],
            {
                "on_part_begin": begin_part,
                "on_header_value": read_header,
                "on_part_data": read_content,
                "on_end": lambda: ended.append(True),
            },
        ).write(copy)
    except (ValueError, KeyError) as error:
        raise BadInput("the multipart form is malformed") from error
    if not ended:
        raise BadInput("the multipart form is cut short")
    return parts


def _is_text(content: Buffer) -> bool:
    """Some clients give a file no name. Every image format has binary bytes near its start."""
    try:
        return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(content[:256])
    except UnicodeDecodeError:
        return False
