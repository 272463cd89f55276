"""Answers keep each row with its image, however they are cut and joined."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sartor_core.errors import BadInput
from sartor_core.inference.answers import joined
from sartor_core.inference.runner import answers_from


@pytest.mark.parametrize("count", [60, 600])
def test_the_likeliest_class_is_the_first_of_equals(count):
    probabilities = np.random.default_rng(0).integers(0, 4, (count, 5)).astype(np.float32)
    answers = answers_from([probabilities])
    assert answers.label_ids.tolist() == [row.index(max(row)) for row in probabilities.tolist()]
    assert answers.confidences.tolist() == probabilities.max(axis=1).tolist()


@given(st.lists(st.booleans(), min_size=1, max_size=9), st.integers(0, 9))
def test_failures_keep_their_places(has_failed, cut):
    failures = {at: BadInput(str(at)) for at in np.flatnonzero(has_failed).tolist()}
    usable = np.flatnonzero(np.logical_not(has_failed))
    outputs = [np.eye(9, dtype=np.float32)[usable], usable.astype(np.float32)]
    whole = answers_from(outputs).around(failures)
    for answers in (whole, joined([whole.rows(slice(cut)), whole.rows(slice(cut, None))])):
        expected = [-1 if failed else at for at, failed in enumerate(has_failed)]
        assert answers.label_ids.tolist() == expected
        assert answers.flags["unfamiliar"].tolist() == [at > 1 for at in expected]
        assert answers.failures == failures
