"""A two-dimensional projection of unit vectors that preserves neighborhoods.

A few hundred anchors are embedded by t-SNE (van der Maaten and Hinton, 2008). Every other vector
is interpolated from its nearest anchors, so its position costs one matrix product and does not
depend on which other vectors are projected.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from msdmine.core.ragged import Array
from msdmine.search.index import select_top_k

MAX_ANCHORS = 512

_MAX_PERPLEXITY = 15.0
_N_NEIGHBORS = 8
_TEMPERATURE = 0.5  # Relative to the cosine gap between the nearest and the last neighbor.
_BANDWIDTH = 0.1  # Anchors much further apart than this fraction of the map are not averaged.
_MEAN_SHIFT_ITERATIONS = 4
_ROW_BATCH_SIZE = 2048


@dataclass(frozen=True)
class Projection2D:
    """(n_anchors, n_dimensions) `anchors` and their (n_anchors, 2) `positions` in [0, 1]."""

    anchors: Array
    positions: Array

    @classmethod
    def fit(cls, anchors: Array) -> Self:
        """Embed one or more unit vectors. The result is deterministic."""
        positions = _run_tsne(anchors) if len(anchors) > 1 else np.zeros((1, 2))
        centered = positions - (positions.max(axis=0) + positions.min(axis=0)) / 2
        return cls(anchors, (0.5 + centered / max(np.ptp(centered), 1e-9)).astype(np.float32))

    def transform(self, vectors: Array) -> Array:
        """Return the (n_vectors, 2) positions of one or more vectors that are not anchors."""
        batches = np.split(vectors, range(_ROW_BATCH_SIZE, len(vectors), _ROW_BATCH_SIZE))
        return np.concatenate([self._interpolate_positions(batch) for batch in batches])

    def _interpolate_positions(self, vectors: Array) -> Array:
        neighbors, cosines = select_top_k(vectors @ self.anchors.T, _N_NEIGHBORS)
        gaps = cosines[:, :1] - cosines
        weights = np.exp(-gaps / (_TEMPERATURE * gaps[:, -1:] + 1e-9))
        neighbor_positions = self.positions[neighbors]
        positions = _compute_weighted_means(neighbor_positions, weights)
        # The mean of anchors in two clusters lies in neither, so mean shift moves it to a mode.
        for _ in range(_MEAN_SHIFT_ITERATIONS):
            offsets = neighbor_positions - positions[:, None]
            squared_distances = np.einsum("nkd,nkd->nk", offsets, offsets)
            kernel_weights = weights / (1 + squared_distances / _BANDWIDTH**2)
            positions += _compute_weighted_means(offsets, kernel_weights)
        return positions


def _compute_weighted_means(points: Array, weights: Array) -> Array:
    """Average (n, k, 2) `points` over their second axis with (n, k) `weights`."""
    return np.einsum("nk,nkd->nd", weights, points) / weights.sum(axis=1, keepdims=True)


def _run_tsne(vectors: Array) -> Array:
    """Return the (n_vectors, 2) t-SNE embedding of two or more vectors."""
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    # From a PCA initialization, scikit-learn's minimum of 250 iterations is enough if none of them
    # is spent on exaggeration. The coarsest Barnes-Hut angle halves the time at equal quality.
    tsne = TSNE(
        perplexity=min(_MAX_PERPLEXITY, max(len(vectors) / 4, 1.5)),
        early_exaggeration=1,
        max_iter=250,
        angle=1,
        init=_initialize_positions(vectors),
    )
    with threadpool_limits(1):  # The order of a parallel sum would change the result.
        return tsne.fit_transform(vectors)


def _initialize_positions(vectors: Array) -> Array:
    """Project onto the principal plane, which keeps the map's orientation between snapshots.

    Unlike `TSNE(init="pca")`, this accepts identical and one-dimensional vectors.
    """
    centered = vectors - vectors.mean(axis=0)
    axes = np.linalg.eigh(centered.T @ centered)[1][:, ::-1][:, :2]
    positions = 1e-3 * np.random.default_rng(0).standard_normal((len(vectors), 2), np.float32)
    positions[:, : axes.shape[1]] += 0.1 * centered @ (axes * np.copysign(1, axes.sum(axis=0)))
    return positions
