"""The bearer token, which never appears on a command line."""

import os
from pathlib import Path

from sartor_core.errors import BadInput


def read_token(file: Path | None = None) -> str | None:
    """From the file, or else from SARTOR_TOKEN."""
    if file:
        source, token = str(file), file.read_text(encoding="utf-8-sig", errors="replace")
    elif "SARTOR_TOKEN" in os.environ:
        source, token = "SARTOR_TOKEN", os.environ["SARTOR_TOKEN"]
    else:
        return None
    return checked_token(token, source)


def checked_token(token: str, source: str) -> str:
    # An empty token is a secret that failed to arrive, not a wish to go without one.
    if not (token := token.strip()) or not (token.isascii() and token.isprintable()):
        raise BadInput(f"{source} must hold a token: one line of printable ASCII")
    return token
