"""What a restarted worker needs in order to answer as its siblings do.

The files on disk are not enough. One of them may have been damaged since the other workers
loaded it, and the default model depends on which came first.
"""

from contextlib import suppress
from pathlib import Path

from sartor_core.errors import BadInput, SartorError
from sartor_core.files import read_at_most, write
from sartor_core.limits import MAX_MODEL_BYTES
from sartor_core.model import model_file
from sartor_server.models import discovery
from sartor_server.models.discovery import Slot, Source
from sartor_server.models.routing import Listing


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

    def follow(self, before: Listing, listing: Listing) -> None:
        """Keep the default name, and a copy of each live model."""
        if not self._folder:
            return
        if listing.default_name != before.default_name:
            self._write(self._folder / ".default", listing.default_name.encode())
        old, new = (
            {release.live for release in each.releases.values()} for each in (before, listing)
        )
        for model in new - old:
            with suppress(SartorError):
                content = read_at_most(listing.sources[model.slot].path, MAX_MODEL_BYTES)
                if model_file.unseal(content)[1] == model.digest:
                    self._write(self._folder / _place(model.slot), content)
        for slot in {model.slot for model in old} - {model.slot for model in new}:
            (self._folder / _place(slot)).unlink(missing_ok=True)

    def _write(self, path: Path, content: bytes) -> None:
        # A full temporary folder is no reason to refuse a model.
        with suppress(BadInput):
            write(path, content)


def _place(slot: Slot) -> Path:
    return Path(slot.name, str(slot.version), discovery.FILE_NAME)
