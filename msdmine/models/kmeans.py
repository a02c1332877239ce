"""Lloyd's k-means with greedy k-means++ initialization (Arthur and Vassilvitskii, 2007)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from msdmine.core.ragged import Array

# Size of the subsample that k-means++ draws from. A larger one does not reduce the distortion.
_CANDIDATES_PER_CENTROID = 32
_MIN_CANDIDATES = 4096


@dataclass(frozen=True)
class CellStatistics:
    """Sums over the vectors in each centroid's Voronoi cell, additive across partitions.

    Attributes
    ----------
    counts : (n_centroids,)
    sums : (n_centroids, n_features)
    squared_errors : (n_centroids,)
        Sum of squared distances to the centroid.
    """

    counts: Array
    sums: Array
    squared_errors: Array

    @classmethod
    def from_vectors(
        cls,
        vectors: Array,
        centroids: Array,
        *,
        rows: Array | None = None,
        scale: Array | float = 1.0,
    ) -> Self:
        """Assign `vectors[rows] / scale` to the nearest `centroids`, and summarize each cell."""
        from msdmine.models.quantizer import find_nearest_centroids, sum_by_cell

        rows = np.arange(len(vectors)) if rows is None else rows
        labels, distances = find_nearest_centroids(vectors, centroids, rows=rows, scale=scale)
        n_centroids = len(centroids)
        return cls(
            np.bincount(labels, minlength=n_centroids),
            sum_by_cell(vectors, rows, labels, n_centroids) / scale,
            np.bincount(labels, distances, n_centroids),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.counts + other.counts,
            self.sums + other.sums,
            self.squared_errors + other.squared_errors,
        )

    @property
    def distortion(self) -> float:
        """Mean squared distance from a vector to its centroid."""
        return float(self.squared_errors.sum() / max(self.counts.sum(), 1))

    def compute_centroids(self, previous: Array) -> Array:
        """Return the mean of each cell, or the `previous` centroid for an empty cell."""
        counts = self.counts[:, None]
        return np.where(counts > 0, self.sums / np.maximum(counts, 1), previous)


def fit_kmeans(
    vectors: Array,
    n_centroids: int,
    *,
    seed: int = 0,
    max_iterations: int = 50,
    tolerance: float = 1e-3,
) -> Array:
    """Return `n_centroids` centroids of `vectors`, or fewer if fewer vectors are distinct."""
    centroids = initialize_centroids(vectors, n_centroids, seed)
    return run_lloyd(vectors, centroids, max_iterations=max_iterations, tolerance=tolerance)


def run_lloyd(vectors: Array, centroids: Array, *, max_iterations: int, tolerance: float) -> Array:
    """Refine `centroids` until the distortion decreases by less than the fraction `tolerance`."""
    previous_distortion = np.inf
    for _ in range(max_iterations):
        cells = CellStatistics.from_vectors(vectors, centroids)
        centroids = cells.compute_centroids(centroids)
        if cells.distortion >= previous_distortion * (1 - tolerance):
            break
        previous_distortion = cells.distortion
    return centroids


def initialize_centroids(vectors: Array, n_centroids: int, seed: int) -> Array:
    """Select up to `n_centroids` distinct `vectors` by greedy k-means++.

    scikit-learn's `kmeans_plusplus` returns duplicates when too few vectors are distinct.
    """
    rng = np.random.default_rng(seed)
    max_candidates = max(_CANDIDATES_PER_CENTROID * n_centroids, _MIN_CANDIDATES)
    candidates = vectors[rng.permutation(len(vectors))[:max_candidates]].astype(np.float64)
    points = np.ascontiguousarray((candidates - candidates.mean(axis=0)).T)
    squared_norms = (points**2).sum(axis=0)
    rounding_errors = 1e-12 * squared_norms
    n_trials = 2 + int(np.log(n_centroids))
    selected = [0]
    distances = ((points - points[:, :1]) ** 2).sum(axis=0)  # Squared, to the nearest centroid.
    while len(selected) < n_centroids:
        distances[distances <= rounding_errors] = 0
        cumulative = np.cumsum(distances)
        if cumulative[-1] == 0:
            break
        trials = np.searchsorted(cumulative, rng.random(n_trials) * cumulative[-1], side="right")
        trial_distances = (-2 * points[:, trials].T) @ points
        trial_distances += squared_norms
        trial_distances += squared_norms[trials, None]
        np.minimum(trial_distances, distances, out=trial_distances)
        best_trial = trial_distances.sum(axis=1).argmin()
        selected.append(trials[best_trial])
        distances = trial_distances[best_trial]
    return candidates[selected]
