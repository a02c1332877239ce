import numpy as np
import pytest

from msdmine.evaluation.neighbors import evaluate_neighbors
from msdmine.search.embedding import Embedding, compute_scores
from msdmine.search.index import normalize_vectors


def generate_features(n_tracks=400, seed=0):
    """Return features, segment features and artists. Rank-4 noise exceeds the artist signal."""
    rng = np.random.default_rng(seed)
    artists = np.arange(n_tracks) // 4
    signal = rng.normal(size=(n_tracks, 40))[artists] + 0.7 * rng.normal(size=(n_tracks, 40))
    noise = rng.normal(size=(n_tracks, 3, 4)) @ rng.normal(size=(4, 40))
    segments = signal[:, None] + 2 * noise + 0.3 * rng.normal(size=noise.shape) + 1000
    track_means = segments.mean(axis=1, keepdims=True)
    segments = np.concatenate([track_means, segments], axis=1, dtype=np.float32)
    return segments[:, 0].copy(), segments, artists


def evaluate_vectors(vectors, bias, artists):
    return evaluate_neighbors(
        lambda rows: compute_scores(vectors[rows] @ vectors.T, bias), artists, artists
    )


def test_within_track_variation_is_suppressed():
    features, segments, artists = generate_features()
    baseline = evaluate_vectors(normalize_vectors(features - features.mean(axis=0)), 0, artists)
    fitted = evaluate_vectors(*Embedding.fit(features, segments)(features), artists)
    assert baseline.artist_precision.mean() < 0.5 < 0.8 < fitted.artist_precision.mean()


def test_feature_that_is_constant_within_tracks_does_not_dominate():
    features, segments, _ = generate_features()
    features[:, 0] = np.random.default_rng(1).normal(size=len(features))
    segments[:, :, 0] = features[:, :1]
    vectors, _ = Embedding.fit(features, segments)(features)
    assert np.abs(vectors @ vectors.T).mean() < 0.7  # A single dominant feature would give 1.


def test_features_undefined_on_short_segments_are_not_amplified():
    features, segments, artists = generate_features()
    features[:, :8] = np.random.default_rng(1).normal(size=(len(features), 8))
    segments[:, 0, :8], segments[:, 1:, :8] = features[:, :8], -7
    fitted = evaluate_vectors(*Embedding.fit(features, segments)(features), artists)
    assert fitted.artist_precision.mean() > 0.5


def test_degraded_pairs_improve_retrieval_of_degraded_copies():
    features, segments, _ = generate_features()
    degraded = features + np.random.default_rng(1).normal(0, 4, 40).astype(np.float32)

    def compute_recall(degraded_pairs):
        embedding = Embedding.fit(features, segments, degraded_pairs)
        cosines = embedding(degraded).vectors @ embedding(features).vectors.T
        return np.mean(cosines.argmax(axis=1) == np.arange(len(features)))

    assert compute_recall(np.stack([features, degraded], axis=1)[:50]) > compute_recall(None) + 0.2


def test_bias_reduces_hubness():
    features = np.random.default_rng(0).exponential(size=(800, 60)).astype(np.float32)
    features *= np.random.default_rng(1).uniform(0.7, 1.3, (800, 1))
    vectors, bias = Embedding.fit(features)(features)
    baseline, corrected = (evaluate_vectors(vectors, b, np.arange(800)).hubness for b in (0, bias))
    assert corrected.orphan_fraction < 0.005
    assert corrected.skewness < baseline.skewness


def test_vector_is_independent_of_batch_and_training_order():
    features, segments, _ = generate_features()
    expected = Embedding.fit(features[:300], segments[:300])(features)
    embedding = Embedding.fit(features[:300][::-1], segments[:300])
    for track in (7, 350):
        actual = embedding(features[track : track + 1])
        np.testing.assert_allclose(actual.vectors[0], expected.vectors[track], atol=1e-4)
        np.testing.assert_allclose(actual.bias[0], expected.bias[track], atol=1e-4)


@pytest.mark.parametrize("n_tracks", [1, 2, 5, 50])
def test_near_duplicate_ranks_its_original_first(n_tracks):
    features, segments, _ = generate_features(n_tracks)
    embedding = Embedding.fit(features, segments)
    vectors, bias = embedding(features)
    copies = embedding(features + np.random.default_rng(1).normal(0, 0.02, features.shape))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    nearest_rows = compute_scores(copies.vectors @ vectors.T, bias).argmax(axis=1)
    assert nearest_rows.tolist() == list(range(n_tracks))
