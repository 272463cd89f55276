"""What the user and the model ask of a data set."""

from collections.abc import Sequence
from dataclasses import dataclass

from sartor_core.datasets import Data
from sartor_core.imaging.preprocessing import Framing, Preprocessing, Scaling
from sartor_core.model.card import Card


@dataclass(frozen=True)
class Choices:
    labels: list[str] | None = None  # names for numbered classes
    subset: list[str] | None = None  # the classes to keep
    side: int | None = None  # to resize the images to
    framing: Framing | None = None  # of photos; by default a subject in grey, and full in colour
    colour: bool | None = None  # by default, photos become grey and small images keep theirs
    needs_colour: bool = False  # even of grey images
    transposed: bool | None = None  # by default, only EMNIST's files are
    earlier: Card | None = None  # a model whose label ids and test images are kept
    continues: bool = False  # that model's; otherwise it is only the file that will be replaced
    more_data: Sequence[Data] = ()  # data sets whose images join the first one's
    least_held_out: float = 100  # with fewer to spare, none are held out

    @property
    def for_photos(self) -> Preprocessing:
        side = self.side or (32 if self.colour else 28)
        if not (self.colour or self.needs_colour):
            return Preprocessing(side, side, framing=self.framing or "subject")
        crop = [side] if self.framing == "subject" else None
        return Preprocessing.whole((side, side, 3), Scaling(crop))
