"""A model of the probability that a shortlisted item is played, given its features."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from msdmine.core.ragged import Array
from msdmine.core.serialization import storable

MIN_EXAMPLES_PER_CLASS = 100

_NEGATIVES_PER_POSITIVE = 10
_MAX_POSITIVES = 25_000
# Sets the regularization strength, because scikit-learn 1.10 renamed the parameter for it.
_SAMPLE_WEIGHT = 0.05


@storable(
    "recommendation blend",
    stored_names={"lower_bounds": "lows", "upper_bounds": "highs", "means": "centres"},
)
@dataclass(frozen=True)
class Reranker:
    """Logistic regression on log-scaled features and their pairwise products.

    Arrays have one row per feature. Features are clipped to the bounds of the training set,
    because a quadratic extrapolates badly.
    """

    scales: Array
    lower_bounds: Array
    upper_bounds: Array
    means: Array
    linear: Array
    quadratic: Array
    intercept: float

    @classmethod
    def fit(cls, features: Array, labels: Array, seed: int) -> Self:
        """Fit to (n_features, n_examples) `features` and boolean `labels`, subsampled by class."""
        from sklearn.linear_model import LogisticRegression

        positive_rate = min(1, _MAX_POSITIVES / labels.sum())
        max_negatives = _NEGATIVES_PER_POSITIVE * positive_rate * labels.sum()
        negative_rate = min(1, max_negatives / (~labels).sum())
        draws = np.random.default_rng(seed).random(len(labels))
        sample_mask = draws < np.where(labels, positive_rate, negative_rate)
        features, labels = features[:, sample_mask], labels[sample_mask]

        scales = 1 / np.maximum(np.median(np.abs(features), axis=1, keepdims=True), 1e-9)
        values = _apply_signed_log(features, scales)
        means = values.mean(axis=1, keepdims=True)
        deviations = np.maximum(values.std(axis=1, keepdims=True), 0.02)
        z_scores = (values - means) / deviations
        rows, columns = np.triu_indices(len(features))
        terms = np.vstack([z_scores, z_scores[rows] * z_scores[columns]]).T
        regression = LogisticRegression(solver="newton-cholesky").fit(terms, labels, _SAMPLE_WEIGHT)

        quadratic = np.zeros((len(features), len(features)))
        linear, quadratic[rows, columns] = np.split(regression.coef_[0], [len(features)])
        lower_bounds, upper_bounds = np.quantile(values, [0.0001, 0.9999], axis=1, keepdims=True)
        return cls(
            scales.astype(np.float32),
            lower_bounds.astype(np.float32),
            upper_bounds.astype(np.float32),
            means.astype(np.float32),
            (linear[:, None] / deviations).astype(np.float32),
            (quadratic / deviations / deviations.T).astype(np.float32),
            float(regression.intercept_[0] + np.log(negative_rate / positive_rate)),
        )

    def predict_probabilities(self, features: Array) -> Array:
        """Return (n_examples,) probabilities for (n_features, n_examples) `features`."""
        values = _apply_signed_log(features, self.scales)
        values = np.minimum(np.maximum(values, self.lower_bounds), self.upper_bounds)
        values -= self.means
        logits = np.einsum("ij,ij->j", self.quadratic @ values + self.linear, values)
        return 1 / (1 + np.exp(np.minimum(-logits - self.intercept, 80)))


def _apply_signed_log(features: Array, scales: Array) -> Array:
    return np.copysign(np.log(1 + np.abs(features) * scales), features)
