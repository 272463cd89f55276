"""The methods that a server's client and a model in this process have in common."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Self, Unpack

from sartor_client.inputs import BATCH_SIZE, Image, Images, Options, Source
from sartor_client.results import Listing, Prediction, Predictions

if TYPE_CHECKING:
    from sartor_client.evaluation.result import Evaluation
    from sartor_core.datasets import Given
    from sartor_core.datasets.finding.index import Level


class Classifier(ABC):
    """One can be shared by any number of threads."""

    @abstractmethod
    def classify(self, image: Image, **options: Unpack[Options]) -> Prediction:
        """Label one image: a path, bytes, an open file, a PIL image or an array of raw pixels."""

    @abstractmethod
    def classify_batch(self, images: Images, **options: Unpack[Options]) -> Predictions:
        """Label any number of images with one and the same model: an array of raw pixels or a
        list of images. A `timeout` given here covers the whole call."""

    @abstractmethod
    def stream(
        self, source: Source, *, batch_size: int = BATCH_SIZE, **options: Unpack[Options]
    ) -> Generator[Predictions, None, None]:
        """Label an iterator's images or batches as they come, in order and in bounded memory.

        A large item gets several answers, of at most `batch_size` images each. A client reads the
        source on another thread, a few items ahead. `timeout` applies to each answer.
        """

    @abstractmethod
    def models(self, *, loaded_only: bool = False) -> Listing:
        """`loaded_only` leaves out the stored versions, which is quicker where there are many."""

    def evaluate(
        self,
        data: "Given | Any" = None,
        y: Any = None,
        *,
        model: str = "",
        version: int = 0,
        batch_size: int = BATCH_SIZE,
        label_column: str | int | None = None,
        group_column: str | int | None = None,
        label_folder: "Level | None" = None,
    ) -> "Evaluation":
        """Measure the model on labelled images: what `--data` takes, or images and their `y`."""
        from sartor_client.evaluation.measuring import evaluate
        from sartor_core.datasets import Hints, as_data

        given, hints = (
            data if y is None else (data, y),
            Hints.of(label_column, group_column, label_folder),
        )
        return evaluate(
            self, model, version, None if given is None else as_data(given, hints), batch_size
        )

    def is_healthy(self) -> bool:
        """Whether it is ready to classify. This needs no token."""
        return True

    @property
    def resent(self) -> int:
        """How many batches have had to be sent again, after a stream broke or was refused."""
        return 0

    def close(self) -> None:  # noqa: B027
        """End any open streams."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
