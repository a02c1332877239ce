"""Kernel ridge regression on in-memory vectors, for methods that are fitted on parts of tracks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from msdmine.classifiers.kernels import Kernel, Standardizer
from msdmine.core.ragged import Array
from msdmine.core.serialization import storable

_BLOCK_ROWS = 4096


@storable("vector-ridge", stored_names={"standardizer": "standardiser"})
@dataclass(frozen=True)
class KernelRidge:
    """Scores are near 1 for a vector's class, and near 0 for other classes and for outliers."""

    standardizer: Standardizer
    kernel: Kernel
    coefficients: Array

    @classmethod
    def fit(
        cls,
        vectors: Array,
        targets: Array,
        weights: Array,
        *,
        n_landmarks: int,
        penalty: float,
        seed: int,
    ) -> Self:
        """Fit (n_vectors, n_classes) `targets`, with landmarks sampled from `vectors`."""
        standardizer = Standardizer.fit(vectors, [vectors.shape[1]])
        standardized, weights = standardizer(vectors), weights / weights.sum()
        rng, size = np.random.default_rng(seed), min(len(vectors), n_landmarks)
        landmarks = standardized[rng.choice(len(vectors), size, replace=False, p=weights)]
        kernel = Kernel.from_landmarks(landmarks, is_divergence=False)
        scatter = penalty * kernel(landmarks) + 1e-7 * np.eye(size)
        moments = np.zeros((size, targets.shape[1]))
        for start in range(0, len(vectors), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            root_weights = np.sqrt(weights[block, None])
            rows = kernel(standardized[block]) * root_weights
            scatter += rows.T @ rows
            moments += rows.T @ (targets[block] * root_weights)
        return cls(standardizer, kernel, np.linalg.solve(scatter, moments).astype(np.float32))

    def score_vectors(self, vectors: Array) -> Array:
        """Return (n_vectors, n_classes) scores."""
        blocks = np.array_split(self.standardizer(vectors), len(vectors) // _BLOCK_ROWS + 1)
        return np.concatenate([self.kernel(block) @ self.coefficients for block in blocks])
