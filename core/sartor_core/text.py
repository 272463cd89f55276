"""Keeps users' text from acting as anything but text."""

import unicodedata
from collections.abc import Callable, Sequence
from os.path import commonprefix

_JOINERS_AND_MARKS = "\u200c\u200d\u200e\u200f\u061c"  # part of spelling in Persian, for one
_HARMLESS = ("Zs", "Co", "Cn")  # spaces of any width, and characters that Python does not know


def printable(text: object) -> str:
    """For terminals and logs: control characters become visible escapes."""
    if (text := str(text)).isprintable():
        return text
    return "".join(it if _is_harmless(it) else ascii(it)[1:-1] for it in text)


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


def short_names(names: Sequence[str], limit: int) -> dict[str, str]:
    """Each name within `limit` characters, or as many more as it takes to tell them apart."""
    whole = {name: printable(name) for name in names}
    shared = len(commonprefix([it for it in whole.values() if len(it) > limit]))  # noqa: RUF071
    ways: list[Callable[[str], str]] = [
        lambda name: name.rpartition(" > ")[2],  # a category's own name, or else the start
        lambda name: name[shared:],
        lambda name: name[1 - limit :],
    ]
    for way in ways:
        ends = {name: way(it) if len(it) > limit else it for name, it in whole.items()}
        short = {
            it: shortened(end if end == whole[it] else f"…{end}", limit) for it, end in ends.items()
        }
        if len(set(short.values())) == len(set(whole.values())) and all(
            ends[it] for it in ends if it
        ):
            return short
    return short_names(names, limit + 1 + limit // 4)


def quoted(text: object, limit: int = 80) -> str:
    """For error messages: quoted, and short enough to fit in a status."""
    shown = repr(text[: limit + 1] if isinstance(text, str | list) else text)
    return shown if len(shown) <= limit else f"{shown[:limit]}…"


def dimensions(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: list[str], limit: int) -> str:
    return shortened(("; " if any("," in name for name in names) else ", ").join(names), limit)
