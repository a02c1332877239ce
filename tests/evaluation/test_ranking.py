import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import skew
from sklearn.metrics import average_precision_score

from msdmine.evaluation.ranking import (
    compute_average_precision,
    compute_hubness,
    rank_relevant_items,
)


@given(seed=st.integers(0, 1000), n_relevant=st.integers(1, 40))
def test_average_precision_matches_scikit_learn(seed, n_relevant):
    scores, relevant = np.random.default_rng(seed).normal(size=40), np.arange(40) < n_relevant
    actual = compute_average_precision(rank_relevant_items(scores, relevant))
    assert actual == pytest.approx(average_precision_score(relevant, scores))


def test_ties_rank_relevant_items_last():
    assert rank_relevant_items(np.ones(5), np.array([0, 1])).tolist() == [4, 5]


def test_truncated_average_precision_counts_missed_items():
    actual = compute_average_precision(np.array([1, 4]), n_relevant=3)
    assert actual == pytest.approx((1 + 2 / 4) / 3)


def test_average_precision_is_zero_without_relevant_items():
    assert compute_average_precision(rank_relevant_items(np.ones(3), np.zeros(3, bool))) == 0


def test_hubness_matches_occurrence_counts():
    actual = compute_hubness(np.array([[1, 2], [0, 2], [0, 1], [0, 1], [0, 2]]), 5)
    assert actual == pytest.approx((0.4, skew([4, 3, 3, 0, 0]), 4))
    assert compute_hubness(np.array([[1], [0]]), 2) == (0, 0, 1)
