import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from msdmine.models.kmeans import fit_kmeans
from msdmine.models.quantizer import find_nearest_centroids


@given(st.integers(0, 70), st.integers(1, 23), st.integers(1, 9), st.sampled_from([0, 1e4]))
def test_nearest_centroids_match_brute_force(n_vectors, n_centroids, n_features, offset):
    rng = np.random.default_rng(0)
    vectors = rng.normal(offset, 1, (n_vectors, n_features)).astype(np.float32)
    centroids = rng.normal(offset, 1, (n_centroids, n_features))
    labels, distances = find_nearest_centroids(vectors, centroids)
    all_distances = cdist(vectors, centroids, "sqeuclidean")
    np.testing.assert_array_equal(labels, all_distances.argmin(axis=1))
    np.testing.assert_allclose(distances, all_distances.min(axis=1), atol=1e-4)


def test_inertia_is_comparable_to_scikit_learn():
    rng = np.random.default_rng(0)
    vectors = np.float32(rng.normal(0, 4, (30, 6)).repeat(60, axis=0) + rng.normal(size=(1800, 6)))
    inertias = [
        cdist(vectors, fit_kmeans(vectors, 20, seed=seed), "sqeuclidean").min(axis=1).sum()
        for seed in range(12)
    ]
    expected = [KMeans(20, random_state=seed).fit(vectors).inertia_ for seed in range(12)]
    assert np.mean(inertias) < 1.04 * np.mean(expected)


def test_centroids_are_distinct():
    vectors = np.tile(np.float32([[0.1, 7], [3, 1e3], [2, 2]]), (50, 1))
    np.testing.assert_allclose(np.sort(fit_kmeans(vectors, 10)[:, 0]), [0.1, 2, 3])
