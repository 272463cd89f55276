"""What a restarted worker needs in order to answer as its siblings do.

The files on disk are not enough. One of them may have been damaged since the other workers
loaded it, and the default model depends on which came first.
"""

from contextlib import suppress
from pathlib import Path

from sartor_core.errors import BadInput
from sartor_core.files import replacing
from sartor_server.models import discovery
from sartor_server.models.discovery import Slot, Source


class Handover:
    """Without a folder, as in a server of one process, it keeps nothing."""

    def __init__(self, folder: Path | None = None, is_replacement: bool = False) -> None:
        self.is_replacement = is_replacement
        self._folder = folder

    def sources(self) -> dict[Slot, Source]:
        return discovery.find(self._folder).sources if self._folder else {}

    def default_name(self) -> str:
        if self._folder and (self._folder / ".default").exists():
            return (self._folder / ".default").read_bytes().decode()
        return ""

    def keep(self, slot: Slot, content: bytes) -> None:
        self._write(_place(slot), content)

    def keep_default_name(self, name: str) -> None:
        self._write(Path(".default"), name.encode())

    def drop(self, slot: Slot) -> None:
        if self._folder:
            (self._folder / _place(slot)).unlink(missing_ok=True)

    def _write(self, place: Path, content: bytes) -> None:
        if self._folder:
            # A full temporary folder is no reason to refuse a model.
            with suppress(BadInput), replacing(self._folder / place) as draft:
                draft.write_bytes(content)


def _place(slot: Slot) -> Path:
    return Path(slot.name, str(slot.version), discovery.FILE_NAME)
