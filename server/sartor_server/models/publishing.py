"""Adds versions to a served folder, and moves them through a rollout."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sartor_core import files
from sartor_core.cpus import usable_cpus
from sartor_core.errors import BadInput, BadModel
from sartor_core.files import read_at_most
from sartor_core.limits import MAX_MODEL_BYTES
from sartor_core.model import model_file
from sartor_core.model.card import Card
from sartor_core.progress import remark
from sartor_core.text import quoted
from sartor_server.models import contract, discovery, policy, roles, rollout
from sartor_server.models.contract import Contract
from sartor_server.models.discovery import Slot, Source
from sartor_server.models.rollout import Rollout
from sartor_server.models.served_model import ServedModel
from sartor_server.settings import Gate

_LONGEST_WRITE = 600  # seconds


@dataclass(frozen=True)
class Checks:
    gate: Gate | None
    allow_changes: bool
    allow_worse: bool


class _Version(NamedTuple):
    slot: Slot
    card: Card


def publish(file: Path, folder: Path, name: str, trial: Rollout | None, checks: Checks) -> Path:
    """Run the checks that the server will run, and only then let the file appear."""
    if not re.fullmatch(r"\w[\w .+-]*", name):
        raise BadInput(f"--name {quoted(name)} must be letters, digits, dots, dashes and spaces")
    try:
        content = read_at_most(file, MAX_MODEL_BYTES)
        model = ServedModel(Slot(name, 0), content, usable_cpus())
        policy.check_candidate(model, None, checks.gate)
        with _exclusive(folder, create=not trial):
            is_changed = _check_against_folder(model, folder, trial, checks)
            place = _claim_next_version(folder, name)
            if trial or is_changed:
                rollout.write(place, (trial or Rollout("live"))._replace(allow_changes=is_changed))
            files.write(place / discovery.FILE_NAME, content)
    except BadModel as error:
        raise type(error)(f"cannot publish {file}: {error}") from error
    return place / discovery.FILE_NAME


def _check_against_folder(
    model: ServedModel, folder: Path, trial: Rollout | None, checks: Checks
) -> bool:
    """Returns whether it changes the image size or the labels."""
    sources, name = _sources(folder), model.name
    live = _live(sources, name)
    if tried := _on_trial(sources, name, live):
        raise BadInput(
            f"{name} version {tried.version} is on trial as a {sources[tried].role}; "
            "end that with `sartor promote` or `sartor rollback` first"
        )
    if trial and not live:
        raise BadInput(
            f"a {trial.role} needs a live version, and {folder} has none of {quoted(name)}; "
            "give the live model's --name"
        )
    if not live:
        return False
    old, new = Contract.of(live.card), Contract.of(card := model.card)
    if checks.allow_changes and not contract.moved(live.card.labels, card.labels):
        Contract(old.shape if trial else new.shape, None).check(card)
    else:
        old.check(card)
    if not checks.allow_worse:
        policy.check_not_worse(card, live.card, bool(trial or checks.gate))
    if new.labels != old.labels:
        remark(f"It {contract.changes(live.card.labels, card.labels)}. No label id moves.")
    return new != old


def promote(folder: Path, name: str | None, traffic: float | None) -> Slot:
    """Make the version on trial live, or else a canary with this much traffic."""
    with _exclusive(folder):
        sources = _sources(folder)
        name = _named(sources, folder, name)
        if not (tried := _on_trial(sources, name, _live(sources, name))):
            raise BadInput(
                f"{name} has no canary or shadow; publish one with --traffic or --shadow"
            )
        if not _whole(tried, source := sources[tried]):
            raise BadModel(f"{source.path} is damaged; end its trial with `sartor rollback`")
        part = Rollout("live") if traffic is None else Rollout("canary", traffic)
        _give_role(source, part)
    return tried


def roll_back(folder: Path, name: str | None) -> tuple[Slot, Slot]:
    """Withdraws the version on trial, or else the live one. Returns that, and the one that is
    now live."""
    with _exclusive(folder):
        sources = _sources(folder)
        name = _named(sources, folder, name)
        live = _live(sources, name)
        undone = _on_trial(sources, name, live) or (live.slot if live else None)
        remaining = _live(
            {slot: source for slot, source in sources.items() if slot != undone}, name
        )
        if not (undone and remaining):
            raise BadInput(f"{name} has no earlier version to go back to")
        _give_role(sources[undone], Rollout("rolled back"))
    return undone, remaining.slot


def _give_role(source: Source, part: Rollout) -> None:
    rollout.write(source.path.parent, part._replace(allow_changes=source.allows_changes))


@contextmanager
def _exclusive(folder: Path, create: bool = False) -> Iterator[None]:
    """One command at a time changes a folder, so that two cannot both start a trial."""
    try:
        if create:
            folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            patience = _LONGEST_WRITE
            with suppress(OSError):  # NFS cannot lock a folder, and a missing one is reported later
                stack.enter_context(files.locked(folder))
                patience = 0
            _remove_drafts(folder, patience)
            yield
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}") from error


def _remove_drafts(folder: Path, patience: float) -> None:
    """A command that was killed leaves one, perhaps in the folder of a version that never came."""
    for draft in filter(files.is_draft, list(folder.glob("*/[0-9]*/.*"))):
        with suppress(OSError):
            if draft.stat().st_mtime <= time.time() - patience:
                draft.unlink()
                if not (draft.parent / discovery.FILE_NAME).exists():
                    (draft.parent / rollout.FILE_NAME).unlink(missing_ok=True)
                    draft.parent.rmdir()


def _sources(folder: Path) -> dict[Slot, Source]:
    sources, unreadable = discovery.find(folder)
    if folder in unreadable:
        raise BadInput(f"cannot read the folder {folder}")
    return sources


def _named(sources: dict[Slot, Source], folder: Path, name: str | None) -> str:
    names = sorted({slot.name for slot in sources})
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        raise BadInput(f"give --name one of the models in {folder}: {quoted(names, 400)}")
    return name


def _live(sources: dict[Slot, Source], name: str) -> _Version | None:
    return roles.live(sources, name, lambda slot: _whole(slot, sources[slot]))


def _on_trial(sources: dict[Slot, Source], name: str, live: _Version | None) -> Slot | None:
    return next(iter(roles.on_trial(sources, name, live and live.slot)), None)


def _whole(slot: Slot, source: Source) -> _Version | None:
    with suppress(BadModel):  # the server is not using that one either
        return _Version(slot, model_file.unseal(read_at_most(source.path, MAX_MODEL_BYTES))[0])
    return None


def _claim_next_version(folder: Path, name: str) -> Path:
    """Making a folder is atomic, so two publishers never get the same number."""
    flat_file = int((folder / f"{name}.onnx").exists())
    version = max(discovery.versions_in(folder / name), default=flat_file)
    (folder / name).mkdir(exist_ok=True)
    while True:
        with suppress(FileExistsError):
            (place := folder / name / str(version := version + 1)).mkdir()
            return place
