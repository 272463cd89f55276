"""Finds the masks that segmentation data sets keep beside their photos."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from sartor_core.arrays import evenly_spaced
from sartor_core.errors import BadInput
from sartor_core.files import read_at_most
from sartor_core.limits import MAX_FILE_BYTES

_WORDS = r"masks?|gt|ground[-_ ]?truth|seg(?:mentations?)?|labels?|annotations?|trimaps?"
_TAG = re.compile(rf"[-_. ](?:{_WORDS})(?:_\d+)?$|^(?:{_WORDS})[-_. ]", re.IGNORECASE)
_FOLDER = re.compile(rf"(?:.*[-_ ])?(?:{_WORDS})", re.IGNORECASE)
_SAMPLE = 5  # pairs
_SHADES, _FLAT = 8, 0.95  # in a mask, so few shades cover this share of the pixels


def masks_among(images: list[Path]) -> set[Path]:
    """A name only raises the suspicion, since a class may be called `mask`. Its pixels decide."""
    suspects = defaultdict[str, dict[Path, Path]](dict)
    for sign, mask, photo in _named_as_masks(images):
        suspects[sign][mask] = photo
    masks = set[Path]()
    for pairs in suspects.values():
        sample = evenly_spaced(list(pairs.items()), _SAMPLE)
        if np.mean([_is_flat(mask) and not _is_flat(photo) for mask, photo in sample]) > 0.5:
            masks.update(pairs)
    return masks


def _named_as_masks(images: list[Path]) -> Iterator[tuple[str, Path, Path]]:
    """What suggests it, the file, and the photo that it would belong to."""
    by_stem, folders = defaultdict[str, list[Path]](list), set[str]()
    for file in images:
        by_stem[file.stem].append(file)
        folders.update(file.parts[-3:-1])
    mask_folders = set(filter(_FOLDER.fullmatch, folders))
    for stem, files in by_stem.items():
        if (plain := _TAG.sub("", stem)) != stem and plain in by_stem:
            yield from (("tag", file, by_stem[plain][0]) for file in files)
        elif len(files) > 1:
            twins = {file.parent: file for file in files if file.suffix.lower() != ".png"}
            outside = [file for file in files if mask_folders.isdisjoint(file.parts[-3:-1])]
            for file in files:
                if outside and (named := mask_folders.intersection(file.parts[-3:-1])):
                    yield f"folder {min(named)}", file, outside[0]
                elif twins.get(file.parent, file) != file:
                    yield "suffix", file, twins[file.parent]


def _is_flat(file: Path) -> bool:
    from sartor_core.imaging.formats import opened  # loads Pillow

    with suppress(BadInput), opened(read_at_most(file, MAX_FILE_BYTES)) as image:
        counts = np.unique(np.asarray(image)[::3, ::3], return_counts=True)[1]
        return bool(np.sort(counts)[-_SHADES:].sum() >= _FLAT * counts.sum())
    return False
