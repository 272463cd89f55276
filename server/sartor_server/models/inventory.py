"""Describes the versions that are served, also those that are not loaded."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from sartor_core.errors import BadModel
from sartor_core.model import model_file
from sartor_core.model.card import Card
from sartor_server.models.discovery import Slot, Source
from sartor_server.models.routing import Listing


class Entry(NamedTuple):
    name: str
    version: int
    digest: str
    card: Card
    seconds_per_image: float = 0  # known once it is loaded
    role: str = "stored"
    traffic: float = 0  # its percentage of the unpinned requests


def peek(slot: Slot, source: Source) -> Entry | None:
    """What a file says of itself. It is checked only when it is loaded."""
    with suppress(BadModel, OSError):
        card, digest = model_file.peek(source.path)
        return Entry(*slot, digest, card)
    return None


def entry(listing: Listing, slot: Slot) -> Entry | None:
    model, source = listing.loaded.get(slot), listing.sources.get(slot)
    found = model and Entry(*slot, model.digest, model.card, model.seconds_per_image)
    if not (found := found or (source and peek(slot, source))):
        return None
    if model and (release := listing.releases.get(slot.name)):
        if model is release.live:
            return found._replace(role="live", traffic=100 - release.traffic)
        if model is release.canary:
            return found._replace(role="canary", traffic=release.traffic)
        if model is release.shadow:
            return found._replace(role="shadow")
    return found._replace(role="rolled back") if source and source.role == "rolled back" else found


def entries(listing: Listing, loaded_only: bool) -> tuple[list[Entry], dict[Slot, str]]:
    """With the reason for each file that is refused."""
    slots = sorted(listing.loaded) if loaded_only else listing.slots()
    found = {slot: entry(listing, slot) for slot in slots}
    damaged = {slot: "its card cannot be read" for slot, entry in found.items() if not entry}
    return [entry for entry in found.values() if entry], listing.refused | damaged


def matching(listing: Listing, name: str, version: int, digest: str) -> Iterator[Slot]:
    """The files that a request with this pin could mean, newest first."""
    for slot in [
        Slot(name, number) for number in ([version] if version else listing.versions(name)[::-1])
    ]:
        if slot in listing.sources and (
            not digest or ((found := entry(listing, slot)) and found.digest == digest)
        ):
            yield slot
