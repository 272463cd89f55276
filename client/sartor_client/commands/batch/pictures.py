"""The folder in which `classify --pictures` saves what the model saw."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from sartor_client.results import Predictions
from sartor_core.arrays import Pixels
from sartor_core.console import outputs
from sartor_core.console.terminal import check_outputs
from sartor_core.errors import BadInput
from sartor_core.files import is_named_as_image, replacing, visible

_NAME = re.compile(r"\d+-.*\.png", re.IGNORECASE)
_MOST_STEM_BYTES = 200


def check(folder: Path, paths: Iterable[Path]) -> None:
    """The folder must hold nothing that is to be classified, or that a picture could replace."""
    check_outputs({"--pictures": folder / "1-image.png"})
    if not folder.is_dir():
        return
    around = {outputs.identity(folder) for folder in (folder, *folder.resolve().parents)}
    is_read = False
    for path in paths:
        is_read |= (identity := outputs.identity(path)) in around
        if identity == outputs.identity(folder) or _could_replace(folder, path):
            raise BadInput(f"--pictures {folder} holds images to classify; choose another folder")
    for file in filter(is_named_as_image, visible(folder)):
        if (is_read or _NAME.fullmatch(file.name)) and not outputs.is_our_picture(file):
            raise BadInput(
                f"--pictures {folder} holds other images, such as {file}; choose another folder"
            )


def without_pictures(files: Iterable[Path], folder: Path | None) -> Iterator[Path]:
    """Leave out what this run, or an earlier one, has saved there."""
    return (file for file in files if not (folder and _could_replace(folder, file)))


def save_all(folder: Path, first_number: int, sources: list[str], answers: Predictions) -> None:
    assert answers.pictures is not None
    for at, source in enumerate(sources):
        if at not in answers.errors:
            _save(folder, first_number + at, source, answers.pictures[at])


def _save(folder: Path, number: int, source: str, picture: Pixels) -> None:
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
