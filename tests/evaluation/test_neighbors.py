import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from msdmine.evaluation.neighbors import compute_chance_precision, evaluate_neighbors


def test_metrics_match_a_naive_loop(monkeypatch):
    monkeypatch.setattr("msdmine.evaluation.neighbors._SCORE_BATCH_SIZE", 500)
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(60, 60))
    artists, labels = rng.integers(-1, 25, 60), rng.integers(-1, 3, 60)
    quality = evaluate_neighbors(scores.__getitem__, artists, labels, k=5)
    for query in range(60):
        ranking = [track for track in np.argsort(-scores[query]) if track != query]
        is_same_artist = (artists[ranking] == artists[query]) & (artists[query] >= 0)
        expected = (
            average_precision_score(is_same_artist, scores[query, ranking])
            if is_same_artist.any()
            else np.nan
        )
        assert quality.artist_precision[query] == pytest.approx(expected, nan_ok=True)
        neighbor_labels = [label for label in labels[ranking][~is_same_artist] if label >= 0][:5]
        expected = neighbor_labels.count(labels[query]) / 5 if labels[query] >= 0 else np.nan
        assert quality.label_precision[query] == pytest.approx(expected, nan_ok=True)


def test_label_precision_is_undefined_with_one_artist():
    quality = evaluate_neighbors(np.ones((2, 2)).__getitem__, np.zeros(2, int), np.zeros(2, int))
    assert quality.artist_precision.tolist() == [1, 1]
    assert np.isnan(quality.label_precision).all()
    assert quality.hubness.orphan_fraction == 0


def test_chance_precision_ignores_unlabeled_tracks():
    assert compute_chance_precision(np.array([0, 0, 0, 1, -1])) == pytest.approx(10 / 16)
