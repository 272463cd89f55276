"""What an accuracy alone would hide."""

import numpy as np

from sartor_core.datasets.groups import independent_count
from sartor_core.inference.answers import Answers
from sartor_core.statistics.metrics import Z_95, Outcomes
from sartor_core.text import counted, shortened
from sartor_training.fitting.validation import Validation
from sartor_training.splits import Splits

_FEW = 20  # test images of a class; with fewer, validation's count too
_FEW_GROUPS = 30
_LEAST_GAP = 0.02


def cautions(data: Splits, validation: Validation, answers: Answers) -> list[str]:
    test = Outcomes.of(data.test.labels, answers.probabilities)
    decided = Outcomes.of(data.test.labels, answers.probabilities, answers.label_ids)
    worth = independent_count(data.test.group_ids)
    may_add = np.array_equal(test.predicted, decided.predicted)  # validation knows of no rule
    found = [
        _weakest_class(data.labels, validation, decided, may_add),
        _disagreement(validation, test, worth),
    ]
    commonest = np.bincount(data.training.labels).argmax()
    if (share := np.mean(test.truth == commonest)) > max(0.6, test.accuracy - 0.05):
        found.append(f"Always answering {_named(data.labels, commonest)} would get {share:.0%}.")
    if worth < min(_FEW_GROUPS, len(test) / 2):
        right = np.concatenate([test.right, validation.right[validation.fair]])
        found.append(
            f"The {len(test):,} test images come from only "
            f"{counted(len(np.unique(data.test.group_ids)), 'group')}, so their accuracy is rough. "
            f"Together with validation's, {right.mean():.0%} of {len(right):,} are right."
        )
    return list(filter(None, found))


def _weakest_class(
    labels: list[str], validation: Validation, test: Outcomes, may_add: bool
) -> str | None:
    is_scarce = np.bincount(test.truth, minlength=len(labels)) < _FEW
    added = validation.fair & is_scarce[validation.labels] & may_add
    truth = np.concatenate([test.truth, validation.labels[added]])
    right = np.concatenate([test.right, validation.right[added]])
    support, hits = np.bincount(truth), np.bincount(truth, right)
    if right.all():
        return None
    at = int(np.argmin(np.where(support, hits / support.clip(min=1), 2)))
    kind = "test and validation" if at in validation.labels[added] else "test"
    verdict = " That class is mostly missed." if hits[at] < support[at] / 2 else ""
    recall = hits[at] / support[at]
    return (
        f"The weakest class is {_named(labels, at)}, with a recall of {recall:.0%}: "
        f"{hits[at]:,.0f} of its {support[at]:,} {kind} images.{verdict}"
    )


def _disagreement(validation: Validation, test: Outcomes, test_worth: float) -> str | None:
    if not validation.fair.any():
        return None
    worth, gap = (
        independent_count(validation.groups[validation.fair]),
        validation.accuracy - test.accuracy,
    )
    pooled = (validation.accuracy * worth + test.accuracy * test_worth) / (worth + test_worth)
    if abs(gap) <= max(
        _LEAST_GAP, Z_95 * (pooled * (1 - pooled) * (1 / worth + 1 / test_worth)) ** 0.5
    ):
        return None
    return (
        f"Validation and test disagree: {validation.accuracy:.1%} against {test.accuracy:.1%}. "
        f"Confidence is set by validation, so on images like the test's it is too "
        f"{'high' if gap > 0 else 'low'}."
    )


def _named(labels: list[str], at: int | np.integer) -> str:
    return shortened(labels[at], 60)
