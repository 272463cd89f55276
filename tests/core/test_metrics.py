from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import calibration
from sklearn import metrics as reference

from sartor_core.statistics.metrics import Difference, Outcomes, wilson_interval

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def check_against_scikit_learn(truth, probabilities):
    outcomes, labels = Outcomes.of(truth, probabilities), range(probabilities.shape[1])
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    assert outcomes.accuracy == reference.accuracy_score(truth, predicted)
    assert (
        outcomes.confusion() == reference.confusion_matrix(truth, predicted, labels=labels)
    ).all()
    by_class = reference.precision_recall_fscore_support(
        truth, predicted, labels=labels, zero_division=0
    )
    np.testing.assert_allclose(outcomes.by_class(), by_class)
    loss = reference.log_loss(truth, probabilities, labels=labels)
    assert outcomes.log_loss() == pytest.approx(loss, rel=1e-5, abs=1e-7)
    for k in (1, 2, 3):
        top_k = reference.top_k_accuracy_score(truth, probabilities, k=k, labels=labels)
        assert outcomes.top_k_accuracy(k) == pytest.approx(top_k)

    right = predicted == truth
    accuracy, mean = calibration.calibration_curve(right, confidence, pos_label=True, n_bins=15)
    counts = np.histogram(confidence, 15, (0, 1))[0]
    error = np.average(abs(accuracy - mean), weights=counts[counts > 0])
    assert outcomes.calibration_error() == pytest.approx(error, abs=1e-6)
    for threshold, share, kept_accuracy in list(zip(*outcomes.coverage(), strict=True))[::97]:
        kept = confidence >= threshold
        assert (share, kept_accuracy) == pytest.approx((kept.mean(), right[kept].mean()))


def test_the_real_test_set(fashion, expected):
    check_against_scikit_learn(fashion.labels, expected)


@given(st.integers(0, 999), st.sampled_from([1, 2, 7, 200]), st.integers(3, 12), st.integers(1, 3))
def test_random_answers_with_absent_classes(seed, count, classes, present):
    random = np.random.default_rng(seed)
    probabilities = special.softmax(random.normal(0, 4, (count, classes)), axis=1)
    check_against_scikit_learn(random.integers(0, present, count), probabilities.astype(np.float32))


def test_a_tie_ranks_as_the_label_does():
    outcomes = Outcomes.of(np.array([0, 1]), np.float32([[0.5, 0.5, 0]] * 2))
    assert (outcomes.accuracy, outcomes.top_k_accuracy(1), outcomes.top_k_accuracy(2)) == (
        0.5,
        0.5,
        1,
    )


@given(st.integers(0, 5000), st.integers(0, 5000))
def test_intervals_and_mcnemar_agree_with_scipy(first, second):
    if first + second:
        test = stats.binomtest(first, first + second)
        assert Difference(first, second, 10**6).p_value == pytest.approx(
            test.pvalue, rel=1e-6, abs=1e-290
        )
        interval = test.proportion_ci(method="wilson")
        assert wilson_interval(first, first + second) == pytest.approx(interval, abs=1e-9)
    else:
        assert Difference(0, 0, 1).p_value == 1


def test_the_paired_interval_approaches_scipys():
    differences = np.repeat([1, -1, 0], [700, 400, 8900])
    interval = stats.ttest_1samp(differences, 0).confidence_interval()
    assert Difference(700, 400, 10_000).interval == pytest.approx(interval, abs=2e-5)


def test_no_difference_is_never_declared_above_an_interval_that_excludes_zero():
    for total, gained, lost in product([30, 200, 10_000], range(15), range(15)):
        was = np.arange(total) >= gained
        now = (np.arange(total) < gained) | (np.arange(total) >= gained + lost)
        difference = Difference.between(was, now)
        low, high = difference.interval
        assert (difference.verdict == "no different") == (low <= 0 <= high)
