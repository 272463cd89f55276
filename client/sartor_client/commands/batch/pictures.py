"""The folders in which `classify` saves what the model saw, and where it looked."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from sartor_core.arrays import Pixels
from sartor_core.console import outputs
from sartor_core.errors import BadInput
from sartor_core.files import is_named_as_image, replacing, visible

_NAME = re.compile(r"\d+-.*\.png", re.IGNORECASE)
_MOST_STEM_BYTES = 200


def check(flag: str, folder: Path, paths: Iterable[Path]) -> None:
    """The folder must hold nothing that is to be classified, or that a picture could replace."""
    if not folder.is_dir():
        return
    around = {outputs.identity(folder) for folder in (folder, *folder.resolve().parents)}
    is_read = False
    for path in paths:
        is_read |= (identity := outputs.identity(path)) in around
        if identity == outputs.identity(folder) or _could_replace(folder, path):
            raise BadInput(f"{flag} {folder} holds images to classify; choose another folder")
    for file in filter(is_named_as_image, visible(folder)):
        if (is_read or _NAME.fullmatch(file.name)) and not outputs.is_our_picture(file):
            raise BadInput(
                f"{flag} {folder} holds other images, such as {file}; choose another folder"
            )


def without_pictures(files: Iterable[Path], folders: Collection[Path]) -> Iterator[Path]:
    """Leave out what this run, or an earlier one, has saved there."""
    return (file for file in files if not any(_could_replace(each, file) for each in folders))


def save(folder: Path, number: int, source: str, picture: Pixels) -> None:
    from PIL import Image, PngImagePlugin

    metadata = PngImagePlugin.PngInfo()
    for key, text in outputs.SIGNATURE.items():
        metadata.add_text(key, text)
    stem = Path(source).stem.encode(errors="replace")[:_MOST_STEM_BYTES].decode(errors="ignore")
    with replacing(folder / f"{number}-{stem}.png") as draft:
        Image.fromarray(picture).save(draft, pnginfo=metadata)


def _could_replace(folder: Path, file: Path) -> bool:
    real = file.resolve()
    return bool(_NAME.fullmatch(real.name)) and outputs.identity(real.parent) == outputs.identity(
        folder
    )
