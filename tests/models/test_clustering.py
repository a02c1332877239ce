import numpy as np
import pytest
from sklearn import metrics

from msdmine.models.clustering import (
    Clustering,
    ClusterSummary,
    compute_mean_silhouette,
    find_clusters,
)
from msdmine.models.reclustering import ClusterChanges, inherit_ids, update_clusters

CENTERS = np.random.default_rng(0).normal(size=(40, 48))


def make_blobs(labels, noise=0.5):
    """Return unit vectors around `CENTERS[labels]`."""
    labels = np.asarray(labels)
    vectors = CENTERS[labels] + np.random.default_rng(1).normal(0, noise, (len(labels), 48))
    return np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def make_uniform_vectors(n_tracks):
    return make_blobs([0] * n_tracks, noise=1e3)


def make_keys(vectors):
    return np.arange(len(vectors), dtype=np.uint64)


def make_clustering(vectors, labels, formed_sizes=None):
    summary = ClusterSummary.from_labels(vectors, labels)
    return Clustering(
        ids=summary.ids,
        names=(),
        centroids=summary.centroids,
        sizes=summary.sizes,
        separations=np.full(len(summary.ids), compute_mean_silhouette(vectors, labels)),
        typical=(),
        formed_sizes=summary.sizes if formed_sizes is None else np.array(formed_sizes),
        next_id=labels.max() + 1,
    )


def run_update(vectors, old_labels, previous=None):
    """Update a clustering. Rows of `vectors` after `len(old_labels)` are new tracks."""
    previous_labels = np.concatenate([old_labels, np.full(len(vectors) - len(old_labels), -1)])
    previous = previous or make_clustering(vectors[: len(old_labels)], old_labels)
    keys = make_keys(vectors)
    labels = update_clusters(vectors, keys, previous_labels, previous, restructure=True)
    return labels, ClusterChanges.from_assignments(previous_labels, labels, previous.ids)


def test_silhouettes_match_scikit_learn_cosine():
    labels = np.array([9, *[0, 3, 7] * 30])
    vectors = make_blobs(labels, noise=2)
    expected = metrics.silhouette_samples(vectors, labels, metric="cosine")
    actual = ClusterSummary.from_labels(vectors, labels).compute_silhouettes(vectors, labels)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("n_tracks", "n_clusters"), [(12, 2), (50, 7), (1400, 3), (6000, 37)])
def test_separated_clusters_are_recovered_in_size_order(n_tracks, n_clusters):
    true_labels = (np.linspace(0, 1, n_tracks, endpoint=False) ** 1.3 * n_clusters).astype(int)
    vectors = make_blobs(true_labels)
    labels = find_clusters(vectors, make_keys(vectors))
    assert metrics.adjusted_rand_score(true_labels, labels) == 1
    assert (np.diff(np.bincount(labels)) <= 0).all()


@pytest.mark.parametrize(("n_tracks", "expected"), [(1, 1), (2, 1), (5, 1), (50, 4), (1400, 11)])
def test_uniform_data_gets_default_cluster_count(n_tracks, expected):
    vectors = make_uniform_vectors(n_tracks)
    assert len(set(find_clusters(vectors, make_keys(vectors)))) == expected


def test_many_small_groups_do_not_determine_cluster_count():
    vectors = make_blobs(np.arange(160) % 40, noise=0.1)
    assert len(set(find_clusters(vectors, make_keys(vectors)))) == 5


@pytest.mark.parametrize(("n_clusters", "expected"), [(None, 3), (2, 2), (300, 3)])
def test_cluster_count_is_limited_to_distinct_vectors(n_clusters, expected):
    vectors = np.tile(make_uniform_vectors(3), (40, 1))
    assert len(set(find_clusters(vectors, make_keys(vectors), n_clusters))) == expected


def test_labels_are_independent_of_row_order():
    vectors = make_uniform_vectors(300)
    labels = find_clusters(vectors, make_keys(vectors))
    reversed_labels = find_clusters(vectors[::-1], make_keys(vectors)[::-1])
    np.testing.assert_array_equal(labels, reversed_labels[::-1])


@pytest.mark.parametrize("distortion", [0, 0.15])
def test_ids_are_stable_after_small_addition_and_change_of_basis(distortion):
    vectors = make_uniform_vectors(3030)
    old_labels = find_clusters(vectors[:3000], make_keys(vectors[:3000]))
    basis = np.eye(48)[::-1] + np.random.default_rng(0).normal(0, distortion, (48, 48))
    labels, changes = run_update(np.float32(vectors @ basis), old_labels)
    assert changes == ClusterChanges([], {}, {}, [], (labels[:3000] != old_labels).sum())
    assert changes.moved_count <= 90
    assert (changes.moved_count > 30) == (distortion > 0)


def test_only_distinct_new_tracks_create_clusters():
    true_labels = np.array([0, 1, 2] * 110 + [8] * 12 + [9] * 10)
    labels, changes = run_update(make_blobs(true_labels), true_labels[:300])
    assert changes == ClusterChanges([3, 4], {}, {}, [], 0)
    assert metrics.adjusted_rand_score(true_labels, labels) == 1


def test_grown_bimodal_cluster_is_split():
    true_labels = np.array([0, 1] * 400 + [2] * 40 + [3] * 15)
    vectors, old_labels = make_blobs(true_labels), np.minimum(true_labels, 2)
    previous = make_clustering(vectors, old_labels, formed_sizes=[400, 400, 30])
    labels, changes = run_update(vectors, old_labels, previous)
    assert changes == ClusterChanges([], {3: 2}, {}, [], 15)
    np.testing.assert_array_equal(labels, true_labels)


def test_grown_uniform_data_is_split_within_move_limit():
    vectors = make_uniform_vectors(1000)
    old_labels = find_clusters(vectors, make_keys(vectors), 4)
    previous = make_clustering(vectors, old_labels, formed_sizes=[16] * 4)
    _, changes = run_update(vectors, old_labels, previous)
    assert changes.split
    assert changes.moved_count == 25


def test_shrunken_cluster_is_merged_and_empty_cluster_is_removed():
    true_labels = np.arange(240) % 8
    old_labels = true_labels.copy()
    old_labels[[0, 8]] = 8
    previous = make_clustering(make_blobs(range(10)), np.arange(10), formed_sizes=[30] * 10)
    labels, changes = run_update(make_blobs(true_labels), old_labels, previous)
    assert changes == ClusterChanges([], {}, {8: 0}, [9], 2)
    np.testing.assert_array_equal(labels, true_labels)


def test_refitted_clusters_inherit_ids_by_overlap():
    previous_labels = np.array([7, 7, 7, 7, 7, 2, 2, 4, -1, -1])
    labels = inherit_ids(np.array([0, 0, 1, 1, 1, 2, 2, 2, 3, 3]), previous_labels, next_id=9)
    assert labels.tolist() == [9, 9, 7, 7, 7, 2, 2, 2, 10, 10]
    changes = ClusterChanges.from_assignments(previous_labels, labels, np.array([2, 4, 7]))
    assert changes == ClusterChanges([10], {9: 7}, {4: 2}, [], 3)
