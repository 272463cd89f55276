"""Adds a model file to a served folder as the next version."""

import re
from contextlib import suppress
from pathlib import Path

from sartor_core import model_file
from sartor_core.card import Card
from sartor_core.cpus import usable_cpus
from sartor_core.errors import BadInput, BadModel
from sartor_core.files import read_at_most, replacing
from sartor_core.limits import MAX_MODEL_BYTES
from sartor_core.text import quoted
from sartor_server.models import discovery, loading, policy
from sartor_server.models.discovery import Slot
from sartor_server.settings import Gate


def publish(file: Path, folder: Path, name: str, gate: Gate | None, allow_changes: bool) -> Path:
    """Run the checks that the server will run, and only then let the file appear."""
    if not re.fullmatch(r"\w[\w .+-]*", name):
        raise BadInput(f"--name {quoted(name)} must be letters, digits, dots, dashes and spaces")
    try:
        content = read_at_most(file, MAX_MODEL_BYTES)
        model = loading.load(Slot(name, 0), content, usable_cpus())
        policy.check_candidate(model, None if allow_changes else _newest_card(folder, name), gate)
    except BadModel as error:
        raise type(error)(f"cannot publish {file}: {error}") from error

    path = _claim_next_version(folder, name) / discovery.FILE_NAME
    with replacing(path) as draft:
        draft.write_bytes(content)
    return path


def _newest_card(folder: Path, name: str) -> Card | None:
    for slot, source in sorted(discovery.find(folder).sources.items(), reverse=True):
        if slot.name == name:
            with suppress(BadModel):  # the server is not using that one either
                return model_file.unseal(read_at_most(source.path, MAX_MODEL_BYTES))[0]
    return None


def _claim_next_version(folder: Path, name: str) -> Path:
    """Making a folder is atomic, so two publishers never get the same number."""
    flat_file = int((folder / f"{name}.onnx").exists())
    version = max(discovery.versions_in(folder / name), default=flat_file)
    while True:
        version += 1
        try:
            (place := folder / name / str(version)).mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise BadInput(f"cannot write to {folder}: {error.strerror}") from error
        return place
