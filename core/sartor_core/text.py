"""Keeps users' text from acting as anything but text."""

import re
import unicodedata
from itertools import accumulate

_JOINERS_AND_MARKS = "\u200c\u200d\u200e\u200f\u061c"  # part of spelling in Persian, for one
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_HARMLESS = ("Zs", "Co", "Cn")  # spaces of any width, and characters that Python does not know


def printable(text: object) -> str:
    """For terminals and logs: control characters become visible escapes."""
    if (text := str(text)).isprintable():
        return text
    return "".join(
        character if _is_harmless(character) else ascii(character)[1:-1] for character in text
    )


def _is_harmless(character: str) -> bool:
    is_usual = character.isprintable() or character in _JOINERS_AND_MARKS
    return is_usual or unicodedata.category(character) in _HARMLESS


def cell(text: str) -> str:
    """For spreadsheets: a leading quote stops a value from being read as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def shortened(text: str, limit: int) -> str:
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def cause_of(error: BaseException, limit: int = 400) -> str:
    """What went wrong in another library, on one line."""
    return shortened(" ".join(_COLOUR_CODE.sub("", str(error)).split()), limit)


def quoted(text: object, limit: int = 80) -> str:
    """For error messages: quoted, and short enough to fit in a status."""
    shown = repr(text[: limit + 1] if isinstance(text, str | list) else text)
    return shown if len(shown) <= limit else f"{shown[:limit]}…"


def dimensions(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: list[str], limit: int) -> str:
    """As many as fit, and how many more there are."""
    separator = "; " if any("," in name for name in names) else ", "
    ends = accumulate(len(name) + len(separator) for name in names)
    count = max(1, sum(end - len(separator) <= limit for end in ends))
    rest = f" and {len(names) - count:,} more" if len(names) > count else ""
    return shortened(separator.join(names[:count]), limit) + rest
