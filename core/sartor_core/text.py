"""Keeps users' text from acting as anything but text."""


def printable(text: object) -> str:
    """For terminals and logs: control characters become visible escapes."""
    if (text := str(text)).isprintable():
        return text
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def cell(text: str) -> str:
    """For spreadsheets: a leading quote stops a value from being read as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def shortened(text: str, limit: int) -> str:
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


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
