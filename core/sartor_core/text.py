"""Keeps users' text from acting as anything but text."""


def printable(text: object) -> str:
    """For terminals and logs: control characters become visible escapes."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in str(text)
    )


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
