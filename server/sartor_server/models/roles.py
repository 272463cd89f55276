"""Which version is live, and which are on trial. Servers and commands both ask here."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from sartor_server.models.discovery import Slot, Source, newest_first
from sartor_server.models.rollout import ON_TRIAL

Opened = TypeVar("Opened")


def live(
    sources: Mapping[Slot, Source], name: str, open_: Callable[[Slot], Opened | None]
) -> Opened | None:
    """The highest version that opens, of those that are neither on trial nor rolled back."""
    slots = (slot for slot in newest_first(sources, name) if sources[slot].role == "live")
    return next(filter(None, map(open_, slots)), None)


def on_trial(sources: Mapping[Slot, Source], name: str, live: Slot | None) -> list[Slot]:
    above = (slot for slot in newest_first(sources, name) if not live or slot > live)
    return [slot for slot in above if sources[slot].role in ON_TRIAL]
