"""The blocking client."""

from typing import Unpack

from sartor_client.classifier import Classifier
from sartor_client.results import Prediction
from sartor_client.statistics import AllStatistics
from sartor_client.transport.remote import TARGET, Remote, Settings


class Client(Classifier):
    """Talks to one server or many replicas.

    `target` is HOST:PORT, or several with commas; calls are spread over all their addresses.
    It also takes `model`, `token`, `tls`, `timeout` and `streams`.
    """

    def __init__(self, target: str = TARGET, **settings: Unpack[Settings]) -> None:
        self._remote = Remote(target, **settings)
        super().__init__(self._remote)

    def feedback(
        self, answer: Prediction | str, actual: str, *, model: str = "", version: int = 0
    ) -> None:
        """Tell the true label for an answer, which counts towards that version's live accuracy.

        In place of the answer you may give its label, with `model` and `version`.
        """
        self._remote.feedback(answer, actual, model, version)

    def statistics(self) -> AllStatistics:
        """By name and version, summed over the target's addresses that answer."""
        return self._remote.statistics()

    def __repr__(self) -> str:
        return f"Client({self._remote.connection.target!r})"
