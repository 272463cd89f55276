"""The methods that a server's client and a model in this process have in common."""

from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, Protocol, Self, TypedDict, Unpack

from sartor_client import inputs
from sartor_client.inputs import BATCH_SIZE, Image, Images
from sartor_client.results import Listing, Prediction, Predictions

if TYPE_CHECKING:
    from sartor_client.evaluation.result import Evaluation
    from sartor_core.datasets import Given

Source = Iterable["Images | Image"]


class Options(TypedDict, total=False):
    """What any call may be given."""

    model: str  # by default the client's, or else the server's
    version: int  # by default the live one, or for some calls its canary
    digest: str  # only the model with this digest may answer
    pictures: bool  # also return what the model saw
    timeout: float  # seconds, retries included


def check_names(options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"there is no option {min(unknown)!r}")


class Backend(Protocol):
    """What does the work: a server, or onnxruntime here."""

    @property
    def resent(self) -> int: ...
    def classify(self, image: Image, options: Options) -> Prediction: ...
    def classify_batch(self, images: Images, options: Options) -> Predictions: ...
    def stream(
        self, source: Source, size: int, options: Options
    ) -> Generator[Predictions, None, None]: ...
    def models(self, loaded_only: bool) -> Listing: ...
    def is_healthy(self) -> bool: ...
    def close(self) -> None: ...


class Classifier:
    """One can be shared by any number of threads."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def classify(self, image: Image, **options: Unpack[Options]) -> Prediction:
        """Label one image: a path, bytes, an open file, a PIL image or an array of raw pixels."""
        return self._backend.classify(image, options)

    def classify_batch(self, images: Images, **options: Unpack[Options]) -> Predictions:
        """Label any number of images with one and the same model: an array of raw pixels or a
        list of images. A `timeout` given here covers the whole call."""
        paths: list[str | None] = []
        answers = self._backend.classify_batch(inputs.noting_paths(images, paths), options)
        return answers.with_sources(images, paths)

    def stream(
        self, source: Source, *, batch_size: int = BATCH_SIZE, **options: Unpack[Options]
    ) -> Generator[Predictions, None, None]:
        """Label an iterator's images or batches as they come, in order and in bounded memory.

        An item of more than `batch_size` images, or 32 files, gets several answers. A client reads
        the source on another thread, a few items ahead. `timeout` applies to each answer.
        """
        return self._backend.stream(source, batch_size, options)

    def evaluate(
        self,
        data: "Given | Any" = None,
        y: Any = None,
        *,
        model: str = "",
        version: int = 0,
        batch_size: int = BATCH_SIZE,
    ) -> "Evaluation":
        """Measure the model on labelled images: what `--data` takes, or images and their `y`."""
        from sartor_client.evaluation.measuring import evaluate

        return evaluate(self, model, version, data if y is None else (data, y), batch_size)

    def models(self, *, loaded_only: bool = False) -> Listing:
        """`loaded_only` leaves out the stored versions, which is quicker where there are many."""
        return self._backend.models(loaded_only)

    def is_healthy(self) -> bool:
        """Whether it is ready to classify. This needs no token."""
        return self._backend.is_healthy()

    @property
    def resent(self) -> int:
        """How many batches have had to be sent again, after a stream broke or was refused."""
        return self._backend.resent

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
