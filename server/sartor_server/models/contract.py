"""What callers rely on, and so a new version may change only if that is allowed."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from sartor_core.errors import BadModel
from sartor_core.imaging.preprocessing import Shape, described
from sartor_core.model.card import Card
from sartor_core.text import listed
from sartor_server.models.discovery import Slot, Source


class Contract(NamedTuple):
    shape: Shape
    labels: list[str] | None  # None where they may change

    @classmethod
    def of(cls, card: Card) -> Self:
        return cls(card.shape, card.labels)

    def check(self, card: Card) -> None:
        if card.shape != self.shape:
            raise BadModel(
                f"it changes the image size from {described(self.shape)} to "
                f"{described(card.shape)}; use another name, or --allow-changes without a canary "
                "or shadow"
            )
        if self.labels and card.labels != self.labels:
            cure = (
                _KEEP_IDS if moved(self.labels, card.labels) else "Publish it with --allow-changes"
            )
            raise BadModel(f"it changes the labels: it {changes(self.labels, card.labels)}. {cure}")


_KEEP_IDS = (
    "Callers would get wrong labels for their ids. Train it with --from and the live model's "
    "file, or use another name"
)


def changes(old: list[str], new: list[str]) -> str:
    kinds = {
        "adds": [name for name in new if name not in old],
        "removes": [name for name in old if name not in new],
        "moves": [f"{name} ({old.index(name)} to {new.index(name)})" for name in moved(old, new)],
    }
    return "; ".join(
        f"{verb} {listed(names[:3], 200)}{f' and {len(names) - 3:,} more' * (len(names) > 3)}"
        for verb, names in kinds.items()
        if names
    )


def moved(old: list[str], new: list[str]) -> list[str]:
    places = {name: at for at, name in enumerate(new)}
    return [name for at, name in enumerate(old) if places.get(name, at) != at]


def last_change(sources: Mapping[Slot, Source], one: Slot, other: Slot) -> Slot | None:
    """The last version that was allowed a change, on the way from one of these to the other."""
    low, high = sorted([one, other])
    allowed = (slot for slot, source in sources.items() if source.allows_changes)
    return max((slot for slot in allowed if low < slot <= high), default=None)
