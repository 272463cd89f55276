"""Lays out users' text in the columns of a terminal."""

from collections.abc import Callable, Iterable, Sequence
from os.path import commonprefix

from sartor_core.text import printable, shortened


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], align: str, gap: str = "  "
) -> str:
    """Lay out plain text. `align` has a < or > for each column."""
    lines = [list(header), *([printable(value) for value in row] for row in rows)]
    widths = [max(map(width_of, column)) for column in zip(*lines, strict=True)]
    return "\n".join(gap.join(map(padded, line, align, widths)).rstrip() for line in lines)


def padded(text: str, side: str, width: int) -> str:
    return f"{text:{side}{max(1, width + len(text) - width_of(text))}}"


def width_of(text: str) -> int:
    """In a terminal's columns, of which a Japanese character takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def short_names(names: Sequence[str], limit: int) -> dict[str, str]:
    """Each name within `limit` characters, or as many more as it takes to tell them apart."""
    whole = {name: printable(name) for name in names}
    shared = len(commonprefix([text for text in whole.values() if len(text) > limit]))  # noqa: RUF071
    ways: list[Callable[[str], str]] = [
        lambda name: name.rpartition(" > ")[2],  # a category's own name, or else the start
        lambda name: name[shared:],
        lambda name: name[1 - limit :],
    ]
    for way in ways:
        ends = {name: way(text) if len(text) > limit else text for name, text in whole.items()}
        short = {
            text: shortened(end if end == whole[text] else f"…{end}", limit)
            for text, end in ends.items()
        }
        if len(set(short.values())) == len(set(whole.values())) and all(
            ends[name] for name in ends if name
        ):
            return short
    return short_names(names, limit + 1 + limit // 4)
