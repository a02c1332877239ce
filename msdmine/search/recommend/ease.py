"""EASE (Steck, 2019) on the head items: the most played, for which a dense model is affordable.

Each head item is regressed on all the others, so two items that only share the audience of a third
do not recommend each other.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from msdmine.core.ragged import Array
from msdmine.core.serialization import storable

N_HEAD_ITEMS = 3072

# The ridge penalty grows with an item's user count, so the most popular items do not dominate.
_RIDGE_SCALE, _RIDGE_EXPONENT = 25, 0.6


@storable("hit regression", stored_names={"item_indices": "places"})
@dataclass(frozen=True)
class EaseModel:
    """`item_indices` maps items to rows and columns; all tail items map to a last one of zeros."""

    item_indices: Array
    coefficients: Array

    @classmethod
    def fit(cls, gram: Array, head_items: Array, user_counts: Array) -> Self:
        """Fit to `gram`, the co-occurrences of `head_items`. `user_counts` covers all items."""
        from scipy.linalg import lapack

        ridge = _RIDGE_SCALE * np.maximum(user_counts[head_items], 1) ** _RIDGE_EXPONENT
        cholesky_factor, _ = lapack.spotrf(gram + np.diag(ridge.astype(np.float32)))
        upper_inverse, _ = lapack.spotri(cholesky_factor)
        coefficients = -(upper_inverse + upper_inverse.T) / np.diag(upper_inverse)
        np.fill_diagonal(coefficients, 0)
        item_indices = np.full(len(user_counts), len(head_items), np.int32)
        item_indices[head_items] = np.arange(len(head_items))
        return cls(item_indices, np.pad(np.ascontiguousarray(coefficients), (0, 1)))

    def score_candidates(self, seeds: Array, weights: Array, candidates: Array) -> Array:
        """Score (n_histories, n_candidates) items from (n_histories, n_seeds) `weights`.

        Returns (2, n_histories, n_candidates): the prediction, and the root mean square of its
        positive terms, which is high where a single seed strongly predicts the item.
        """
        size, flat_coefficients = len(self.coefficients), self.coefficients.ravel()
        rows, columns = self.item_indices[seeds], self.item_indices.take(candidates)
        row_starts = rows[:, None].astype(np.intp) * size
        scores = np.zeros((2, *candidates.shape), np.float32)
        for i, seed_mask in enumerate((weights > 0) & (rows < size - 1)):
            (head,) = np.nonzero(columns[i] < size - 1)
            terms = flat_coefficients.take(row_starts[seed_mask] + columns[i].take(head))
            seed_weights = weights[i, seed_mask]
            scores[0, i, head] = seed_weights @ terms
            scores[1, i, head] = seed_weights @ np.maximum(terms, 0) ** 2
        np.sqrt(scores[1], out=scores[1])
        return scores
