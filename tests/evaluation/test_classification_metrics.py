import numpy as np
import pytest

from msdmine.evaluation import classification, splits
from msdmine.evaluation.resampling import compute_margin


def test_classes_without_test_tracks_or_predictions_are_undefined():
    y_true, y_pred = np.array([0, 0, 0, 0, 1]), np.array([0, 0, 0, 2, 0])
    metrics = classification.compute_class_metrics(y_true, y_pred, 4)
    np.testing.assert_allclose(metrics["recall"], [0.75, 0, np.nan, np.nan])
    np.testing.assert_allclose(metrics["precision"], [0.75, np.nan, 0, np.nan])
    np.testing.assert_allclose(metrics["f1"], [0.75, 0, 0, np.nan])
    assert classification.compute_balanced_accuracy(y_true, y_pred) == 0.375


def test_mean_average_precision_skips_an_absent_tag():
    y_true = np.array([[1, 0, 0], [0, 1, 0], [1, 0, 0]], bool)
    scores = np.tile([[3.0], [2.0], [1.0]], 3)
    expected = ((1 + 2 / 3) / 2 + 1 / 2) / 2
    assert classification.compute_mean_average_precision(y_true, scores) == pytest.approx(expected)


@pytest.mark.parametrize(("balance", "expected"), [(False, 0), (True, 0.25)])
def test_calibration_error_is_the_gap_between_confidence_and_accuracy(balance, expected):
    arrays = np.array([0, 0, 0, 1]), np.zeros(4, int), np.full(4, 0.75)
    assert classification.compute_calibration_error(*arrays, balance=balance) == expected


def test_margin_counts_artists_when_their_errors_are_correlated():
    rng, artists = np.random.default_rng(2), np.repeat(np.arange(80, dtype=np.uint64), 10)
    y_true, margins = np.int64(artists % 2), []
    for _ in range(12):
        y_pred = np.where((rng.random(80) < 0.7)[artists], y_true, 1 - y_true)
        margins.append(
            compute_margin(classification.compute_score_replicates(y_true, y_pred, artists))
        )
    assert np.mean(margins) == pytest.approx(2.045 * np.sqrt(0.7 * 0.3 / 80), rel=0.1)


def test_margin_of_tags_matches_the_sampling_deviation():
    rng, groups = np.random.default_rng(0), np.arange(300, dtype=np.uint64)
    estimates, margins = [], []
    for _ in range(60):
        y_true = rng.random((300, 2)) < 0.3
        scores = y_true + rng.normal(size=y_true.shape)
        estimates.append(classification.compute_mean_average_precision(y_true, scores))
        margins.append(
            compute_margin(classification.compute_score_replicates(y_true, scores, groups))
        )
    assert np.mean(margins) == pytest.approx(2.045 * np.std(estimates), rel=0.25)


def test_fold_named_test_is_the_only_test_fold():
    folds = np.array([0, 1, 2, 1])
    (test_mask,) = splits.split_by_name(folds, ["Test", "train", "valid"])
    assert test_mask.tolist() == [True, False, False, False]
    pairs = [(~mask, mask) for mask in splits.split_by_name(folds, [1, 2, 3])]
    assert len(pairs) == 3
    assert splits.count_shared_groups(np.array([7, 7, 8, 9]), pairs) == 1
