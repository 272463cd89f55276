"""The photos in a folder, and what is known of their labels before anyone looks."""

from dataclasses import dataclass
from pathlib import Path

from sartor_core.datasets import Hints
from sartor_core.datasets.finding import choosing, confirmed
from sartor_core.datasets.finding.columns import class_key
from sartor_core.datasets.finding.folders import Unlabelled
from sartor_core.datasets.finding.index import left_out
from sartor_core.datasets.finding.survey import Survey, survey
from sartor_core.datasets.matching import index_of
from sartor_core.errors import BadInput
from sartor_core.progress import remark
from sartor_core.text import printable, quoted
from sartor_labelling.label_file import LabelFile

_LONGEST_NAME = 100


@dataclass(frozen=True)
class Folder:
    """A photo is its position in `files`."""

    root: Path
    files: list[Path]
    label_file: LabelFile
    classes: list[str]
    folder_names: set[str]
    own: dict[int, str]  # the labels that `train` finds here, beside those in the file
    given: dict[int, str]  # the labels that a person gave earlier, by folder or by table
    guesses: dict[int, str]  # a served model's

    def at_risk(self, saved: dict[int, str]) -> dict[int, str]:
        """The earlier labels that `train` would overlook, were these all that the file held."""
        kept = confirmed.classes_kept(self.own, saved, self.folder_names)
        return {at: label for at, label in self.given.items() if not (label in kept or at in saved)}


def open_folder(
    root: Path, out: Path, hints: Hints, stated: list[str], model_classes: list[str]
) -> Folder:
    """Where classes are `stated`, a folder of another name is no class."""
    found = survey(root).without(out)
    files = _listable([file for files in found.images.values() for file in files], root)
    if not files:
        raise BadInput(f"there are no image files in {root}")
    is_capture = confirmed.is_capture(found)
    is_needed = not (stated or model_classes or out.exists())
    own = {} if is_capture else _own_labels(found, files, hints, is_needed)
    own_classes = sorted(set(own.values()))
    label_file = LabelFile(out, found, files, spellings=[*own_classes, *stated, *model_classes])

    kept = confirmed.classes_kept(own, label_file.labels, found.folder_names)
    if stated:
        kept = {name for name in own_classes if _is_among(name, stated)}
    elif model_classes and not any(_is_among(name, model_classes) for name in own_classes):
        kept = set()
    guesses = {
        at: file.parent.name for at, file in enumerate(files) if is_capture and file.parent != root
    }

    classes = sorted({*kept, *label_file.labels.values()} - {""})
    for names in stated or model_classes, [] if stated else sorted(set(guesses.values())):
        classes += [name for name in dict.fromkeys(names) if not _is_among(name, classes)]
    if len(classes) < 2:
        raise BadInput(f"name at least two classes for {root}, as in --classes dress,hat,shoes")
    classes.sort(key=str.casefold)  # so that each keeps its key from one run to the next

    given = {at: label for at, label in own.items() if label in kept}
    if out != confirmed.path_in(root):
        if root in out.parents and set(given.values()) - found.folder_names:
            raise BadInput(f"{out} would contradict the labels beside it; leave out --out")
        own = {}
    return Folder(root, files, label_file, classes, found.folder_names, own, given, guesses)


def checked_name(name: str) -> str:
    name = name.strip()
    if not class_key(name) or printable(name) != name or len(name) > _LONGEST_NAME:
        raise BadInput(
            f"{quoted(name)} cannot name a class: it must be 1 to {_LONGEST_NAME} printable "
            "characters, and not a word that tables use for a gap"
        )
    return name


def _listable(files: list[Path], root: Path) -> list[Path]:
    def is_text(file: Path) -> bool:
        name = file.as_posix()[len(root.as_posix()) :]
        return printable(name) == name == name.strip() and "\\" not in name

    for note in left_out([file for file in files if not is_text(file)], "rename them first"):
        remark(note)
    return list(filter(is_text, files))


def _own_labels(found: Survey, files: list[Path], hints: Hints, is_needed: bool) -> dict[int, str]:
    try:
        entries = choosing.own_labels(found, hints).entries
    except BadInput as error:
        if any(hints) or (is_needed and not isinstance(error, Unlabelled)):
            raise
        return {}
    labels = {entry.path: entry.label for entry in entries if entry.label}
    own = {at: labels[file] for at, file in enumerate(files) if file in labels}
    return own if len(set(own.values())) > 1 else {}


def _is_among(name: str, classes: list[str]) -> bool:
    return index_of(name, classes, by_number=False) >= 0
