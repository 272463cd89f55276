"""The files that a job is to classify."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import click

from sartor_client.commands.batch import pictures
from sartor_core.console.terminal import say
from sartor_core.errors import BadInput
from sartor_core.files import files_under, may_be_image

STANDARD_INPUT = "-"


def listed_in(listing: str) -> Iterator[str]:
    """The paths in a file, or on standard input, one to a line."""
    with click.open_file(listing, "rb") as lines:
        for line in lines:
            if b"\0" in line:
                raise BadInput(f"{listing} is not UTF-8 text with a path on each line")
            name = os.fsdecode(line.rstrip(b"\r\n")).removeprefix("\ufeff")
            if name and not os.path.lexists(name):  # as editors and Windows leave them
                name = name.strip().strip('"')
            if name:
                yield "./-" if name == STANDARD_INPUT else name


def expanded(paths: Iterable[str], picture_folders: Collection[Path]) -> Iterator[str]:
    """With each folder replaced by the image files in it."""
    skipped = 0
    for path in paths:
        if path == STANDARD_INPUT or not os.path.isdir(path):  # noqa: PTH112 (it never raises)
            yield path
            continue
        try:
            for file in pictures.without_pictures(files_under(Path(path)), picture_folders):
                if may_be_image(file):
                    yield str(file)
                else:
                    skipped += 1
        except OSError as error:
            raise BadInput(f"cannot read {error.filename}: {error.strerror}") from error
    if skipped:
        say(f"Files skipped because they are not images: {skipped}")
