"""What the user or a configuration says about a model, because its graph does not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sartor_core.datasets import Data
from sartor_core.imaging.preprocessing import Framing, Interpolation, Scaling
from sartor_training.export.graph import Normalisation
from sartor_training.fitting.deciding import Promises


@dataclass(frozen=True)
class Choices:
    input_max: float = 1.0
    mean: Sequence[float] = (0.0,)  # one value, or one for each channel
    std: Sequence[float] = (1.0,)
    bgr: bool | None = None
    resize: int | None = None
    crop: int | None = None
    interpolation: Interpolation | None = None
    labels: list[str] | None = None
    output: str | None = None
    scores: str | None = None
    size: tuple[int, int] | None = None
    fill: float | None = None
    framing: Framing | None = None
    transposed: bool | None = None
    data: Data | None = None
    promises: Promises = field(default_factory=Promises)
    classes: list[str] | None = None  # as its configuration or metadata names them
    # Only a model from the hub has these.
    scaling: Scaling | None = None
    credit: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def normalisation(self) -> Normalisation:
        return Normalisation(self.input_max, self.mean, self.std, bool(self.bgr))
