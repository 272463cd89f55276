"""What the user says about a model, because its file does not."""

from dataclasses import dataclass

from sartor_core.form import Framing


@dataclass(frozen=True)
class Choices:
    input_max: float
    mean: float = 0.0
    std: float = 1.0
    labels: list[str] | None = None
    output: str | None = None
    scores: str | None = None
    size: tuple[int, int] | None = None
    fill: float | None = None
    framing: Framing | None = None
    transposed: bool | None = None
    data: str | None = None
