"""Keeps what callers and comparisons rely on in an earlier model: its label ids and test images."""

import numpy as np

from sartor_core.datasets import Examples
from sartor_core.datasets.matching import index_of, keyed_for
from sartor_core.model.card import Card, Provenance
from sartor_core.text import quoted
from sartor_training.splits.choices import Choices
from sartor_training.splits.reading import Notes, Table


def is_same_data(earlier: Provenance | None, examples: Examples) -> bool:
    """Images may have been added, and up to half of them removed or corrected."""
    if not (earlier and earlier.sketch):
        return False
    return bool(np.isin(earlier.sketch, keyed_for(earlier, examples).keys()).mean() >= 0.5)


def to_follow(choices: Choices, table: Table) -> Card | None:
    card = choices.earlier
    return card if card and (choices.continues or is_same_data(card.data, table.examples)) else None


def in_its_order(card: Card, wanted: list[str], choices: Choices, notes: Notes) -> list[str]:
    """The earlier model's classes, and then any new ones."""
    places = {name: index_of(name, card.labels, by_number=False) for name in wanted}
    gone = [name for at, name in enumerate(card.labels) if at not in places.values()]
    added = [name for name, at in places.items() if at < 0]
    if not choices.continues:
        if choices.labels or choices.subset:
            return wanted
        if gone:
            notes.say(f"The earlier model also had {quoted(gone, 200)}, so label ids may change.")
            return wanted
    elif card.data and not choices.subset:  # what it left out on purpose stays out
        if unwanted := [name for name in added if name in card.data.classes]:
            notes.say(
                f"The earlier model left out {quoted(unwanted, 200)}, and so does this one; "
                "--classes chooses anew."
            )
        added = [name for name in added if name not in unwanted]
    if gone and added:
        notes.say(f"{quoted(gone, 200)} keep their ids. A renamed class counts as a new one.")
    if added:
        notes.say(f"The earlier model's label ids are kept, and {quoted(added, 300)} come last.")
    return [*card.labels, *added]
