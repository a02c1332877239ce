"""A randomized truncated SVD of the popularity-discounted play matrix."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.search.recommend.interactions import Interactions

_N_COMPONENTS = 64
_N_LEADING_COMPONENTS = 16
_N_OVERSAMPLES = 16
_N_ITERATIONS = 4
_SAMPLE_PLAYS = 1_500_000
_DISCOUNT_EXPONENT = 0.3


@storable("tastes")
@dataclass(frozen=True)
class SvdModel:
    """The leading eigenvectors of the discounted item-item matrix."""

    vectors: Array  # (n_items, n_components)
    eigenvalues: Array  # In decreasing order.
    discount: Array  # (n_items,), decreasing with popularity.
    norms: Array  # Of each item's vector, with components weighted by their singular values.

    @classmethod
    def fit(
        cls, weighted: Interactions, user_counts: Array, seed: int, prescale: Array | float = 1.0
    ) -> Self:
        """Run subspace iteration on a sample of users, then one pass over all to embed rare items.

        `prescale` is the per-item factor by which the weights have already been multiplied.
        """
        from msdmine.search.recommend.products import multiply_gram

        rng = np.random.default_rng(seed)
        discount = (np.maximum(user_counts, 1) ** -_DISCOUNT_EXPONENT).astype(np.float32)
        item_scales = discount / prescale
        sample_rate = _SAMPLE_PLAYS / max(len(weighted.items), 1)
        sample = weighted.select_users(np.flatnonzero(rng.random(len(weighted)) < sample_rate))
        sample_items, item_indices = np.unique(sample.items, return_inverse=True)
        sample = replace(sample, items=item_indices.astype(np.int32), n_items=len(sample_items))
        basis = rng.standard_normal((len(sample_items), _N_COMPONENTS + _N_OVERSAMPLES), np.float32)
        for _ in range(_N_ITERATIONS):
            basis, _ = _compute_thin_svd(multiply_gram(sample, item_scales[sample_items], basis))

        full_basis = np.zeros((weighted.n_items, min(basis.shape[1], _N_COMPONENTS)), np.float32)
        full_basis[sample_items] = basis[:, :_N_COMPONENTS]
        vectors, eigenvalues = _compute_thin_svd(multiply_gram(weighted, item_scales, full_basis))
        norms = np.sqrt(np.einsum("ij,ij,j->i", vectors, vectors, np.sqrt(eigenvalues)))
        return cls(vectors, eigenvalues, discount, np.maximum(norms, np.float32(1e-12)))

    def score_candidates(self, seeds: Array, weights: Array, candidates: Array) -> Array:
        """Score (n_histories, n_candidates) items from (n_histories, n_seeds) `weights`.

        Returns (3, n_histories, n_candidates): the history's reconstruction from the leading
        components and from all components, and the candidate's cosine with the history.
        """
        seed_vectors = self.vectors.take(seeds, axis=0)
        projections = (weights * self.discount[seeds]) @ seed_vectors
        directions = (weights / self.norms[seeds]) @ seed_vectors
        directions /= np.sqrt(directions**2 @ self._component_weights[2])[:, None] + 1e-12
        queries = np.stack([projections, projections, directions], axis=2)
        products = [
            self.vectors.take(items, axis=0) @ query
            for items, query in zip(candidates, queries * self._component_weights.T, strict=True)
        ]
        discounts = self.discount.take(candidates)
        divisors = np.stack([discounts, discounts, self.norms.take(candidates)])
        return np.stack(products).transpose(2, 0, 1) / divisors

    @cached_property
    def _component_weights(self) -> Array:
        """(3, n_components). The first two rows taper to zero, as under a nuclear-norm penalty."""
        values = self.eigenvalues
        thresholds = values[[min(_N_LEADING_COMPONENTS, len(values)) - 1, -1], None]
        return np.vstack([np.sqrt(np.maximum(1 - thresholds / values, 0)), np.sqrt(values)])


def _compute_thin_svd(matrix: Array) -> tuple[Array, Array]:
    """Return the left singular vectors and the singular values above the rounding error."""
    blocks = (b.astype(np.float64) for b in np.array_split(matrix, 1 + len(matrix) // 8192))
    eigenvalues, eigenvectors = np.linalg.eigh(sum(block.T @ block for block in blocks))
    significant = np.flatnonzero(eigenvalues > 1e-10 * eigenvalues[-1])[::-1]
    values = np.sqrt(eigenvalues[significant])
    projection = (eigenvectors[:, significant] / values).astype(np.float32)
    return matrix @ projection, values.astype(np.float32)
