"""What is being asked, and what each answer does. An action is saved before it takes effect."""

import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
import torch

from sartor_core.arrays import Floats, Integers
from sartor_core.datasets.finding.columns import class_key
from sartor_core.errors import BadInput
from sartor_core.limits import MAX_CLASSES
from sartor_core.text import printable, quoted
from sartor_labelling import suggesting
from sartor_labelling.folder import Folder, checked_name
from sartor_labelling.label_file import SET_ASIDE, Changes, Outdated
from sartor_labelling.photos import Photos
from sartor_training import auditing
from sartor_training.hub.sources import Source

_GRID = 6  # photos; in small grids each label teaches most. It doubles once there are plenty.
_PLENTY = 150
_RECENT = 60  # suggestions


class Tile(NamedTuple):
    photo: int
    label: str  # the suggestion, or after an undo what the person chose
    copies: list[int]
    was: str | None  # a suspect's present label


class Grid(NamedTuple):
    suggested: str
    tiles: list[Tile]


class _State(NamedTuple):
    classes: dict[str, tuple[str, ...]]  # each with all the names that it has had
    grid: Grid | None = None
    verdicts: tuple[bool, ...] = ()  # whether each recent suggestion was right


class Session:
    """One thread calls `prepare`, and any number the rest."""

    def __init__(self, folder: Folder, photos: Photos, backbone: Source) -> None:
        self.folder, self.photos, self._backbone = folder, photos, backbone
        self._file, self._lock = folder.label_file, RLock()
        self._state = _State({name: (name,) for name in folder.classes})
        self._undo: list[tuple[Changes, _State, set[int]]] = []
        self._suspects: dict[int, str] = {}  # each with its suggestion, the likeliest first
        saved, is_apart = self._file.labels, not folder.own
        # Photos that have a row only to keep their earlier label, and that nobody has looked at.
        self._carried = {at for at in saved if is_apart and saved[at] == folder.given.get(at)}
        self._revision, self._is_prepared = "", False
        self._show(self._state)

    @property
    def labels(self) -> dict[int, str]:
        """All that a person gave, here or earlier."""
        return self.folder.given | self._file.labels

    @property
    def _reviewed(self) -> set[int]:
        return self._file.labels.keys() - self._carried

    def read(self) -> None:
        torch.set_num_threads(1)  # the head's steps are too small to share
        self.photos.read(self._backbone, first=list(self._file.labels))

    def prepare(self) -> None:
        """Reads the photos, and then checks the labels that the folder came with."""
        self.read()
        with self._lock:
            ready, names = self.photos.ready, list(self._state.classes)
            labels = self._label_ids(ready)
        known = labels >= 0
        if self.folder.given.keys() - self._reviewed and len(set(labels[known])) > 1:
            chosen = ready[known]
            found = auditing.suspects(self.photos.grouped(chosen, labels[known]), len(names))
            self._suspects = {int(chosen[at]): names[suggested] for at, suggested, _ in found}
        self._is_prepared = True

    def probabilities(self, ready: Integers) -> Floats:
        classes, guesses = self._state.classes, self.folder.guesses
        prior = suggesting.prior(self.photos, ready, classes, self._backbone, guesses)
        return suggesting.probabilities(self.photos.features[ready], prior, self._label_ids(ready))

    def view(self) -> dict[str, Any]:
        """All that the page shows."""
        with self._lock:
            self._follow_file()
            if not self._state.grid and (grid := self._next_grid()):
                self._show(self._state._replace(grid=grid))
            (classes, grid, verdicts), labels = self._state, self.labels
            counts, unreadable = Counter(labels.values()), set(self.photos.unreadable)
            return {
                "revision": self._revision,
                "file": printable(self._file.path),
                "classes": [{"name": name, "count": counts[name]} for name in classes],
                "suggested": grid and grid.suggested,
                "tiles": [self._described(tile) for tile in grid.tiles] if grid else [],
                "total": len(self.folder.files),
                "read": len(self.photos.ready) + len(unreadable),
                "prepared": self._is_prepared,
                "unreadable": len(unreadable),
                "labelled": len(labels) - counts[SET_ASIDE],
                "set_aside": counts[SET_ASIDE],
                "left": len(self.folder.files) - len(labels.keys() | unreadable),
                "suspects": len(self._open_suspects()),
                "recent": {"right": sum(verdicts), "of": len(verdicts)},
                "can_undo": bool(self._undo),
            }

    def confirm(self, revision: str, labels: list[str]) -> None:
        """A label for each tile."""
        with self._acting(revision):
            classes, grid, verdicts = self._state
            if not (grid and len(labels) == len(grid.tiles) and {*labels} <= {*classes, SET_ASIDE}):
                raise BadInput("give one of the classes for each photo that is shown")
            tiles = [tile._replace(label=own) for tile, own in zip(grid.tiles, labels, strict=True)]
            verdicts += tuple(tile.label == grid.suggested for tile in tiles if tile.was is None)
            self._commit(
                {at: tile.label for tile in tiles for at in (tile.photo, *tile.copies)},
                _State(classes, None, verdicts[-_RECENT:]),
                back=self._state._replace(grid=grid._replace(tiles=tiles)),
            )

    def add(self, revision: str, name: str) -> None:
        with self._acting(revision):
            classes, name = self._state.classes, self._spelled(name)
            if name in classes:
                raise BadInput(f"there is a class {quoted(name)} already")
            if len(classes) >= MAX_CLASSES:
                raise BadInput(f"a model has at most {MAX_CLASSES:,} classes")
            self._commit({}, self._state._replace(classes=classes | {name: (name,)}), self._state)

    def rename(self, revision: str, old: str, new: str) -> None:
        """Into another class's name, it merges the two."""
        with self._acting(revision):
            if old not in self._state.classes:
                raise BadInput(f"there is no class {quoted(old)}")
            new, classes = self._spelled(new, beside=old), dict[str, tuple[str, ...]]()
            for name, earlier in self._state.classes.items():
                name = new if name == old else name
                classes[name] = (*classes.get(name, [name]), *earlier)
            if len(classes) < 2:
                raise BadInput("there must be at least two classes")
            changes = {at: new for at, label in self.labels.items() if label == old}
            self._commit(changes, _State(classes, None, self._state.verdicts), self._state)

    def undo(self, revision: str) -> None:
        with self._acting(revision):
            if not self._undo:
                raise BadInput("there is nothing to undo")
            self._file.save(self._undo[-1][0])
            _, state, self._carried = self._undo.pop()
            self._show(state)

    @contextmanager
    def _acting(self, revision: str) -> Iterator[None]:
        with self._lock:
            self._follow_file()
            if revision != self._revision:
                raise Outdated("the labels have changed in another tab or program; try again")
            yield

    def _commit(self, changes: dict[int, str], state: _State, back: _State) -> None:
        carried = self.folder.at_risk(self._file.labels | changes)
        reviewed, changes = changes.keys(), carried | changes
        before = {at: self._file.labels.get(at) for at in changes}
        self._file.save(changes)
        self._undo.append((before, back, self._carried))
        self._carried = (self._carried | carried.keys()) - reviewed
        self._show(state)

    def _show(self, state: _State) -> None:
        self._state, self._revision = state, secrets.token_hex(8)

    def _follow_file(self) -> None:
        if self._file.refresh():
            classes = self._state.classes
            new = sorted({*self.labels.values()} - {*classes, SET_ASIDE})
            named = {name: (name,) for name in new}
            self._undo.clear()
            self._show(self._state._replace(classes=classes | named, grid=None))

    def _next_grid(self) -> Grid | None:
        labels, ready = self.labels, self.photos.ready
        size = _GRID * (1 + (len(self._file.labels) >= _PLENTY))
        if suspects := self._open_suspects():
            suggested, shown = next(iter(suspects.values())), dict[int, list[int]]()
            for at in (at for at in suspects if suspects[at] == suggested):
                if len(shown) < size and not any(at in copies for copies in shown.values()):
                    alike = [other for other in suspects if labels[other] == labels[at]]
                    shown[at] = self.photos.copies_of(at, np.array(alike))
            return Grid(suggested, [Tile(at, suggested, shown[at], labels[at]) for at in shown])

        is_open = ~np.isin(ready, list(labels))
        if not is_open.any():
            return None
        probabilities, features = self.probabilities(ready), self.photos.features[ready]
        copies: dict[int, list[int]] = {}

        def copies_of(row: int) -> list[int]:
            copies[row] = self.photos.copies_of(int(ready[row]), ready[is_open])
            return np.searchsorted(ready, copies[row]).tolist()  # type: ignore[no-any-return]

        rows = suggesting.most_informative(features, probabilities, is_open, size, copies_of)
        suggested = list(self._state.classes)[probabilities[rows[0]].argmax()]
        return Grid(
            suggested, [Tile(int(ready[row]), suggested, copies[row], None) for row in rows]
        )

    def _open_suspects(self) -> dict[int, str]:
        now = {earlier: name for name, names in self._state.classes.items() for earlier in names}
        reviewed = self._reviewed
        return {
            at: now[suggested]
            for at, suggested in self._suspects.items()
            if at not in reviewed
            and now.get(suggested) not in (None, self.folder.given.get(at))
            and at in self.folder.given
        }

    def _label_ids(self, ready: Integers) -> Integers:
        ids, labels = {name: at for at, name in enumerate(self._state.classes)}, self.labels
        return np.array([ids.get(labels.get(at, SET_ASIDE), -1) for at in ready.tolist()], int)

    def _spelled(self, name: str, beside: str = "") -> str:
        """As a class has it, if one does."""
        key, others = class_key(name := checked_name(name)), self._state.classes.keys() - {beside}
        return next((other for other in others if class_key(other) == key), name)

    def _described(self, tile: Tile) -> dict[str, Any]:
        path = self.folder.files[tile.photo].relative_to(self.folder.root).as_posix()
        return tile._asdict() | {"path": path, "copies": len(tile.copies)}
