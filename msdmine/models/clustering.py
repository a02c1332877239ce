"""K-means of track vectors, with the cluster count selected by silhouette (Rousseeuw, 1987)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from msdmine.core.dataset import hash_keys
from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.models.kmeans import fit_kmeans, run_lloyd

# Clusters with a lower mean silhouette are treated as an arbitrary partition of a continuum.
MIN_CLEAR_SILHOUETTE = 0.3

_MAX_AUTO_CLUSTERS = 128
_N_WARD_LEAVES = 256
_SELECTION_SAMPLE_SIZE = 4096
_SAMPLES_PER_CLUSTER = 1024
_BLOCK_SIZE = 8192


@storable("clustering")
@dataclass(frozen=True)
class Clustering:
    """Clusters in ascending order of id. Every field but `next_id` has one entry per cluster.

    Attributes
    ----------
    centroids : (n_clusters, n_features)
    separations
        Mean silhouette of each cluster's tracks.
    typical
        Keys of the tracks nearest to each centroid.
    formed_sizes
        Size of each cluster when it was created or last split.
    next_id
        Id of the next new cluster. Ids are never reused.
    """

    ids: Array
    names: tuple[str, ...]
    centroids: Array
    sizes: Array
    separations: Array
    typical: tuple[Array, ...]
    formed_sizes: Array
    next_id: int

    @property
    def separation(self) -> float:
        """Mean silhouette over all tracks."""
        return float(np.average(self.separations, weights=self.sizes))


@dataclass(frozen=True)
class ClusterSummary:
    """First and second moments of non-empty clusters, in ascending order of id.

    Attributes
    ----------
    ids, sizes : (n_clusters,)
    centroids : (n_clusters, n_features)
    variances : (n_clusters,)
        Mean squared distance from a member to its centroid.
    """

    ids: Array
    sizes: Array
    centroids: Array
    variances: Array

    @classmethod
    def from_labels(cls, vectors: Array, labels: Array) -> Self:
        """Summarize (n_vectors, n_features) `vectors` by cluster id. Label -1 is ignored."""
        from msdmine.models.quantizer import sum_by_cell

        rows = np.flatnonzero(labels >= 0)
        labels = labels[rows].astype(np.int32)
        sizes = np.bincount(labels)
        ids = np.flatnonzero(sizes)
        centroids = sum_by_cell(vectors, rows, labels, len(sizes))[ids] / sizes[ids, None]
        mean_squares = np.bincount(labels, _sum_squares(vectors)[rows])[ids] / sizes[ids]
        variances = np.maximum(mean_squares - _sum_squares(centroids), 0)
        return cls(ids, sizes[ids], centroids, variances)

    def __add__(self, other: Self) -> Self:
        """Append the clusters of `other`, whose ids must all be higher."""
        field_pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, field_pairs))

    def assign_clusters(self, vectors: Array) -> Array:
        """Return the id of each vector's nearest centroid."""
        from msdmine.models.quantizer import find_nearest_centroids

        return self.ids[find_nearest_centroids(vectors, self.centroids)[0]]

    def compute_squared_distances(self, vectors: Array, labels: Array) -> Array:
        """Return the squared distance from each vector to the centroid with its id in `labels`."""
        centroids, indices = self.centroids.astype(vectors.dtype), self.ids.searchsorted(labels)
        distances = (
            _sum_squares(vectors[block] - centroids[indices[block]])
            for block in _iter_blocks(len(vectors))
        )
        return np.concatenate([np.empty(0), *distances])

    def compute_silhouettes(self, vectors: Array, labels: Array) -> Array:
        """Return the silhouette coefficient, in [-1, 1], of each of the member `vectors`.

        The metric is squared Euclidean distance, which is proportional to cosine distance for
        unit vectors. The mean distance to a cluster then follows from its centroid and variance,
        so the cost is linear in `len(vectors)`, where scikit-learn's is quadratic.
        """
        silhouettes = np.zeros(len(vectors))
        if len(self.ids) == 1:
            return silhouettes
        weights = (-2 * self.centroids).astype(vectors.dtype)
        biases = (_sum_squares(self.centroids) + self.variances).astype(vectors.dtype)
        for block in _iter_blocks(len(vectors)):
            # Mean squared distance to each cluster, without the vector's squared norm.
            distances = weights @ vectors[block].T
            distances += biases[:, None]
            squared_norms = _sum_squares(vectors[block])
            indices = self.ids.searchsorted(labels[block])
            assigned, sizes = (indices, np.arange(len(indices))), self.sizes[indices]
            intra = np.maximum(distances[assigned] + squared_norms, 0)
            intra = intra * sizes / np.maximum(sizes - 1, 1)  # Excludes the vector itself.
            distances[assigned] = np.inf
            inter = np.maximum(distances.min(axis=0) + squared_norms, 0)
            denominators = np.maximum(intra, inter)
            is_defined = (sizes > 1) & (denominators > 0)
            np.divide(inter - intra, denominators, out=silhouettes[block], where=is_defined)
        return silhouettes


def find_clusters(
    vectors: Array, keys: Array, n_clusters: int | None = None, seed: int = 0
) -> Array:
    """Return each vector's cluster label, with labels in descending order of cluster size.

    Ward's method merges the cells of a fine k-means partition of a sample, which initializes
    every cluster count at once. Lloyd's algorithm then refines the selected partition.

    Parameters
    ----------
    vectors : (n_tracks, n_features)
    keys : (n_tracks,)
        Track keys. They select the sample, so the result does not depend on row order.
    n_clusters
        By default, the count at a peak of the mean silhouette, or `get_default_cluster_count`
        if no peak reaches `MIN_CLEAR_SILHOUETTE`. Limited to the number of distinct vectors.
    """
    from msdmine.models.quantizer import find_nearest_centroids

    permutation = np.argsort(hash_keys(keys, seed))
    sample = vectors[permutation[: max(_SELECTION_SAMPLE_SIZE, 16 * (n_clusters or 0))]]
    leaves = fit_kmeans(sample, max(_N_WARD_LEAVES, n_clusters or 0), seed=seed, max_iterations=5)
    leaf_labels = find_nearest_centroids(sample, leaves)[0]
    partitions = dict(_iter_ward_partitions(sample, leaf_labels, min_clusters=n_clusters or 1))
    n_clusters = n_clusters or _select_cluster_count(sample, partitions, len(vectors))
    n_clusters = min(n_clusters, max(partitions))

    centroids = ClusterSummary.from_labels(sample, partitions[n_clusters]).centroids
    sample = vectors[permutation[: _SAMPLES_PER_CLUSTER * min(n_clusters, _MAX_AUTO_CLUSTERS)]]
    centroids = run_lloyd(sample, centroids, max_iterations=100, tolerance=2e-5)
    labels = find_nearest_centroids(vectors, centroids)[0]
    size_ranks = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
    return size_ranks[labels]


def get_default_cluster_count(n_tracks: int) -> int:
    """Return the count for data without distinct clusters: the cube root of `n_tracks`."""
    return max(min(round(n_tracks ** (1 / 3)), _get_max_cluster_count(n_tracks)), 1)


def compute_mean_silhouette(vectors: Array, labels: Array) -> float:
    summary = ClusterSummary.from_labels(vectors, labels)
    return float(summary.compute_silhouettes(vectors, labels).mean())


def _get_max_cluster_count(n_tracks: int) -> int:
    return min(n_tracks // 3, int(1.5 * n_tracks**0.5), _MAX_AUTO_CLUSTERS)


def _select_cluster_count(sample: Array, partitions: dict[int, Array], n_tracks: int) -> int:
    """Return the count at the highest silhouette peak that reaches `MIN_CLEAR_SILHOUETTE`.

    A count is no peak if up to 50% more clusters score higher: a silhouette that keeps rising
    indicates many small groups, such as albums.
    """
    score = cache(lambda count: compute_mean_silhouette(sample, partitions[count]))
    counts = range(2, min(_get_max_cluster_count(n_tracks), max(partitions)) + 1)
    for count in sorted(counts, key=score, reverse=True):
        larger_counts = range(count + 1, min(count * 3 // 2 + 1, max(partitions)) + 1)
        if score(count) >= MIN_CLEAR_SILHOUETTE and all(
            score(larger) <= score(count) for larger in larger_counts
        ):
            return count
    return get_default_cluster_count(n_tracks)


def _iter_ward_partitions(
    vectors: Array, labels: Array, min_clusters: int
) -> Iterator[tuple[int, Array]]:
    """Yield `(n_clusters, labels)` for the initial partition and after each Ward merge.

    SciPy's `linkage` cannot start from clusters of unequal size.
    """
    summary = ClusterSummary.from_labels(vectors, labels)
    sizes, centroids = summary.sizes.astype(float), summary.centroids
    labels, is_active = summary.ids.searchsorted(labels), np.ones(len(sizes), bool)
    yield len(sizes), labels
    if len(sizes) <= min_clusters:
        return

    def compute_merge_costs(cluster: int) -> Array:
        added_error = _sum_squares(centroids - centroids[cluster])
        added_error /= 1 / sizes + 1 / sizes[cluster]
        return np.where(is_active & (np.arange(len(sizes)) != cluster), added_error, np.inf)

    costs = np.array([compute_merge_costs(cluster) for cluster in range(len(sizes))])
    for n_clusters in range(len(sizes) - 1, min_clusters - 1, -1):
        target, source = pair = list(divmod(int(costs.argmin()), len(costs)))
        centroids[target] = np.average(centroids[pair], axis=0, weights=sizes[pair])
        sizes[target], is_active[source] = sizes[pair].sum(), False
        costs[source] = costs[:, source] = np.inf
        costs[target] = costs[:, target] = compute_merge_costs(target)
        labels = np.where(labels == source, target, labels)
        yield n_clusters, labels


def _sum_squares(vectors: Array) -> Array:
    return np.einsum("ij,ij->i", vectors, vectors)


def _iter_blocks(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK_SIZE) for start in range(0, n_rows, _BLOCK_SIZE))
