"""The model card: what a model file says about itself."""

import json
import math
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

import numpy as np

from sartor_core.arrays import Images, Pixels
from sartor_core.errors import BadModel
from sartor_core.imaging.preprocessing import Placement, Preprocessing, Scaling, Shape, shape_of
from sartor_core.imaging.resize import reshaped
from sartor_core.limits import MAX_CLASSES
from sartor_core.model.rule import Rule

FORMAT_VERSION = 3  # the newest that this release reads
_KEYS = {"preprocessing": "form"}  # in the file, where they differ from the names here

T = TypeVar("T")


@dataclass(frozen=True)
class Provenance:
    """The data that a model was fitted to."""

    name: str
    built_in: bool
    fingerprint: str  # SHA-256 of the training images and labels
    classes: list[str]  # all of the data set's, of which the model's labels may be a subset
    # The lowest content keys of the training images: a sample by which to recognise them.
    sketch: list[int] = field(default_factory=list)
    split_by_content: bool = False
    # What a photo's key is a checksum of. Files of format 1 do not say, and used its bytes.
    photo_keys: Literal["pixels", "bytes"] = "bytes"
    numbers: list[int] | None = None  # the data's label for each class that `--labels` named
    # The keys of images that went with their group to the other side of a split by content.
    moved: list[int] = field(default_factory=list)
    hints: dict[str, Any] = field(default_factory=dict)  # the flags with which it was read


@dataclass(frozen=True)
class Probe:
    """An input and the answer that it must get."""

    pixels: str  # base64; repeated as often as it takes to fill an image
    probabilities: list[float]


@dataclass(frozen=True)
class Card:
    model: str
    labels: list[str]
    height: int
    width: int
    preprocessing: Preprocessing  # the data set's own, before any resizing to height × width
    data: Provenance | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    input_statistics: dict[str, list[float]] = field(default_factory=dict)
    probes: list[Probe] = field(default_factory=list)
    format_version: int = 2
    channels: int = 1
    marks_unfamiliar: bool = False  # the graph has the second output
    probe_tolerance: float = 0.01
    test_fingerprint: str = ""  # of the images and labels behind `metrics`
    answer_statistics: dict[str, list[float]] = field(default_factory=dict)
    test_record: str = ""  # the answers to some test images; see statistics/record.py
    rule: Rule | None = None
    # For the web page, by label: a PNG file in base64. Only built-in data sets, which are public.
    samples: dict[str, str] = field(default_factory=dict)

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.height, self.width, self.channels)

    @cached_property
    def image_bytes(self) -> int:
        return math.prod(self.shape)

    @property
    def flags(self) -> list[str]:
        """What this model can say of an image besides its label."""
        return ["unfamiliar"] * self.marks_unfamiliar + ["uncertain"] * bool(self.rule)

    @property
    def promises(self) -> dict[str, float]:
        """Its rule's goals, each under the start of the flag that asks for it."""
        rule, found = self.rule or Rule(), {}
        if rule.guarded is not None and rule.recall:
            found[f"--recall {self.labels[rule.guarded]}="] = rule.recall
        if rule.answer_accuracy:
            found["--answer-accuracy "] = rule.answer_accuracy
        return found

    @property
    def oldest_format(self) -> int:
        """A file has a newer format only if an older release would misread it."""
        return 3 if self.preprocessing.deep_range or self.rule else 2

    def to_dict(self) -> dict[str, Any]:
        return {_KEYS.get(name, name): value for name, value in asdict(self).items()}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), separators=(",", ":"), allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            entries = json.loads(text)
            if (version := entries["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise BadModel(
                    f"it has format version {version} and this release reads up to "
                    f"{FORMAT_VERSION}; upgrade Sartor"
                )
            for key, kind in {"placement": Placement, "scaling": Scaling}.items():
                if nested := entries["form"].get(key):
                    entries["form"][key] = _from_known_keys(kind, nested)
            entries["preprocessing"] = _from_known_keys(Preprocessing, entries["form"])
            entries["data"] = entries["data"] and _from_known_keys(Provenance, entries["data"])
            entries["probes"] = [_from_known_keys(Probe, probe) for probe in entries["probes"]]
            entries["rule"] = entries.get("rule") and _from_known_keys(Rule, entries["rule"])
            card = _from_known_keys(cls, entries)
            if not 2 <= len(set(card.labels)) == len(card.labels) <= MAX_CLASSES:
                raise ValueError(f"it needs 2 to {MAX_CLASSES} different labels")
            if card.rule and card.rule.guarded not in (None, *range(len(card.labels))):
                raise ValueError("its rule guards a class that it does not have")
            return card
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BadModel(f"its card is malformed: {error}") from error

    def resized(self, images: Images) -> Images:
        """Images of the data set's shape, brought to the model's."""
        return reshaped(images, self.shape)

    def pixels_of(self, file: bytes, max_memory: float = math.inf) -> Pixels:
        """An image file as this model should see it."""
        from sartor_core.imaging.convert import to_pixels

        return self.resized(to_pixels(file, self.preprocessing, max_memory)[np.newaxis])[0]


def _from_known_keys(kind: type[T], entries: dict[str, Any]) -> T:
    """A later release may add keys that an earlier one can do without."""
    known = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{key: value for key, value in entries.items() if key in known})
