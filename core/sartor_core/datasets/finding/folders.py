"""Takes the classes from the names of folders or, where there are none, of the files."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from os.path import commonprefix
from pathlib import Path

from sartor_core.datasets.finding.index import Entry, Index, Level, left_out
from sartor_core.datasets.finding.survey import Place, Survey
from sartor_core.errors import BadInput
from sartor_core.text import listed, quoted

Folders = tuple[str, ...]

_SHOWCASE = re.compile(r"(examples?|samples?|docs?|assets|figures|screenshots)([-_ ]\w+)?", re.I)
# Folders that divide images by something other than their class.
_VARIANT = re.compile(
    r"images?|imgs?|photos?|raw|orig\w*|rotat\w+|flip\w*|mirror\w+|aug\w*|crop\w*|resized|more|old"
    r"|new|[a-z]+[-_ ]?\d[-_\d]*|\d{4}[-_\d]*",
    re.I,
)
_NUMBERED = re.compile(r"(\D*?[^\W\d_])[\W_]*\d.*")
_CAMERA = re.compile(
    r"(img|image|dsc|dscn|dscf|pxl|photo|pic|frame|screenshot|scan|file)e?\b", re.I
)
_LEAST_GROUPS = 5  # in each class, for its inner folders to count as groups


class Unlabelled(BadInput):
    """Nothing in the names says what the images show."""


def ways_to_label(folder: object) -> str:
    return (
        f"Run `sartor label {folder} --classes a,b,…`, put them in a folder for each of at least "
        "two classes, or list them with their labels in a CSV file"
    )


def of_one_class(found: Survey) -> Index | None:
    """A lone folder can be a class to evaluate on."""
    names = {place.folders[-1:] for place in found.places.values()}
    if len(names) > 1 or not (name := names.pop()):
        return None
    places = found.places.items()
    return Index(
        [
            Entry(file, name[0], "", place.split)
            for at, place in places
            for file in found.images[at]
        ],
        [],
    )


def from_folders(found: Survey, level: Level | None) -> Index:
    places, notes = dict(found.places), list[str]()

    def leave_out(folders: Collection[Path], reason: str) -> None:
        notes.extend(
            left_out([file for folder in folders for file in found.images[folder]], reason)
        )
        for folder in folders:
            del places[folder]

    if any(place.split == "train" for place in places.values()):
        leave_out([folder for folder, place in places.items() if not place.split], "in no split")
    splits: dict[object, list[Path]] = defaultdict(list)
    for folder, place in places.items():
        splits[place.split].append(folder)
    names = {
        folder: name
        for folders in splits.values()
        for folder, name in _unwrapped({each: places[each].folders for each in folders}).items()
    }
    main = splits.get("train") or splits.get(None) or list(places)
    if len({names[folder] for folder in main} - {()}) < 2:
        entries = _from_file_names(found, places)
        return Index(entries, ["The labels come from the files' names.", *notes])

    classes = {names[folder] for folder in main} - {()}
    chosen = level or _level_of(found.root, classes)
    depth = 1 if chosen == "outer" or len({path[0] for path in classes if path[1:]}) != 1 else 2
    # A split with one folder has lost that name as a wrapper, though it may be a class.
    known = {name for path in classes for name in path}
    for folder, place in places.items():
        if folder not in main and not names[folder]:
            names[folder] = tuple(name for name in place.folders if name in known)
    for split, folders in splits.items():  # such as test/unknown/ in a competition
        if folders[0] not in main and not any(names[folder] for folder in folders):
            leave_out(folders, f"the {split} part has no labels" if split else "in no split")
    leave_out([folder for folder in places if len(names[folder]) < depth], "in no class's folder")
    if chosen == "outer" and not level and len({path[1:] for path in classes} - {()}) > 1:
        notes.append(
            "The outer folders are the classes; for the others, give --label-folder inner or both."
        )
    if chosen == "inner" and len({path[-1] for path in classes}) < len(classes):
        notes.append(
            "Inner folders of the same name are one class; to part them, give --label-folder both."
        )
    part = {"outer": slice(1), "inner": slice(-1, None), "both": slice(None)}[chosen]
    inner_counts = Counter(path[0] for path in classes)
    are_groups = chosen == "outer" and min(inner_counts.values()) >= _LEAST_GROUPS
    entries = [
        Entry(
            file,
            "/".join(names[folder][part]),
            "/".join([str(place.split), *names[folder][1:]]) if are_groups else "",
            place.split,
        )
        for folder, place in places.items()
        for file in found.images[folder]
    ]
    return Index(entries, notes)


def _unwrapped(paths: dict[Path, Folders]) -> dict[Path, Folders]:
    """Without the lone folders around the classes. Stray images beside those get no name."""
    named = [path for path in paths.values() if path]
    if any(len(path) > 1 for path in named):  # a repository shows some images beside its data
        named = [path for path in named if not _SHOWCASE.fullmatch(path[0])] or named
    wrapper = tuple(commonprefix(named)) if named else ()  # noqa: RUF071
    if not wrapper:
        return paths
    inner = {
        folder: path[len(wrapper) :] * (path[: len(wrapper)] == wrapper)
        for folder, path in paths.items()
    }
    return _unwrapped(inner)


def _level_of(root: Path, paths: set[Folders]) -> Level:
    """The outer folders are the classes where the inner ones cannot be."""
    nested = [path for path in paths if len(path) > 1]
    outers, inners = {path[0] for path in paths}, Counter(path[-1] for path in nested)
    hold_images_too = all(path[:1] in paths for path in nested)
    are_variants = len({path[0] for path in nested}) > 1 and _are_variants(inners)
    repeat = 1 not in inners.values() and len(inners) <= len(outers) and not _are_variants(outers)
    if hold_images_too or are_variants or repeat:
        return "outer"
    readings = {"outer": outers, "inner": {path[-1] for path in paths}}
    shown = (
        f"--label-folder {level} for the {len(names)} classes {listed(sorted(names), 200)}"
        for level, names in readings.items()
    )
    raise BadInput(f"{root} has folders within folders. Give {'; or '.join(shown)}")


def _are_variants(names: Iterable[str]) -> bool:
    return all(map(_VARIANT.fullmatch, names))


def _from_file_names(found: Survey, places: dict[Path, Place]) -> list[Entry]:
    """Such as `cat.17.jpg`. A name without a number gets no label."""
    entries = [
        Entry(file, name[1] if (name := _NUMBERED.fullmatch(file.stem)) else "", "", place.split)
        for folder, place in places.items()
        for file in found.images[folder]
    ]
    counts = Counter(entry.label for entry in entries if entry.split in (None, "train"))
    total, unnamed = counts.total(), counts.pop("", 0)
    are_classes = 2 <= len(counts) <= total / 3 and unnamed <= total / 10
    if not are_classes or any(map(_CAMERA.match, counts)):
        names = f" Their names all start with {quoted(min(counts))}." if len(counts) == 1 else ""
        raise Unlabelled(
            f"{found.root} has images, but no labels for them.{names} {ways_to_label(found.root)}"
        )
    return entries
