"""Fetches one file, with progress and a timeout."""

from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from sartor_core.errors import BadInput
from sartor_core.limits import MIB
from sartor_core.progress import remark, track

TIMEOUT = 15.0  # seconds of silence
_MAX_BYTES = 64 * MIB


def download(url: str, path: Path) -> None:
    """The caller verifies the content, which also catches a download that was cut short."""
    remark(f"Downloading {url}")
    with path.open("wb") as file:
        try:
            with (
                urlopen(url, timeout=TIMEOUT) as response,
                track("Bytes downloaded", response.length) as show,
            ):
                while file.tell() < _MAX_BYTES and (block := response.read(MIB // 16)):
                    file.write(block)
                    show(file.tell())
        except (OSError, HTTPException) as error:
            raise BadInput(str(getattr(error, "reason", error))) from error
