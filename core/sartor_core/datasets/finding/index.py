"""The table that every layout of image files becomes, and what a user may say about reading it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from sartor_core.datasets.examples import Split
from sartor_core.errors import BadInput
from sartor_core.text import counted, quoted, shortened

Level = Literal["outer", "inner", "both"]


class Hints(NamedTuple):
    """Each is the flag of that name."""

    label_column: str | None = None  # a heading, or a position counted from 1
    group_column: str | None = None
    label_folder: Level | None = None

    @classmethod
    def of(cls, labels: str | int | None, groups: str | int | None, level: Level | None) -> "Hints":
        """From Python, where nothing has checked them."""
        if level not in (None, *get_args(Level)):
            raise BadInput(f"--label-folder must be outer, inner or both, not {quoted(level)}")
        labels, groups = (None if column is None else str(column) for column in (labels, groups))
        return cls(labels, groups, level)


class Entry(NamedTuple):
    path: Path
    label: str
    group: str = ""  # images that must stay together; empty where nothing says so
    split: Split | None = None

    @property
    def origin(self) -> str:
        """Its group, or else the photo that it was made from, which Roboflow keeps in the name."""
        photo, is_made, _ = self.path.name.partition(".rf.")
        return self.group or (f"{self.label}/{photo}" if is_made else "")


class Index(NamedTuple):
    entries: list[Entry]
    notes: list[str]  # where the labels came from, and what was left out


def left_out(names: Sequence[object], reason: str, noun: str = "image") -> list[str]:
    """A note, if there is anything to say."""
    examples = ", ".join(shortened(str(name), 200) for name in names[:3])
    more = ", …" if len(names) > 3 else ""
    return [f"Left out {counted(len(names), noun)} ({reason}): {examples}{more}"] if names else []
