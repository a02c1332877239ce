"""Texture statistics, and the Mahalanobis distance to each class mean."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from msdmine.classifiers.calibration import fit_calibration
from msdmine.classifiers.kernels import Standardizer
from msdmine.classifiers.parameters import ClassifierParameters
from msdmine.classifiers.spec import ClassifierSpec, FitResult
from msdmine.classifiers.training_set import Member, TrainingSet
from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.features.streams import TEXTURE

_SHRINKAGES = (0.003, 0.03, 0.1, 0.3, 1.0)  # As fractions of a statistic's variance.


@storable("class-means", stored_names={"standardizer": "standardiser"})
@dataclass(frozen=True)
class ClassMeans:
    """Scores are half the squared distance to the global mean minus half that to the class mean.

    The classes share one covariance matrix, so that difference is linear.
    """

    standardizer: Standardizer
    coefficients: Array
    intercepts: Array

    @classmethod
    def fit(cls, vectors: Array, targets: Array, weights: Array, shrinkage: float) -> Self:
        standardizer = Standardizer.fit(vectors, [vectors.shape[1]])
        standardized = standardizer(vectors)
        means = (targets.T * weights) @ standardized / np.maximum(weights @ targets, 1e-12)[:, None]
        residuals = standardized - targets @ means / np.maximum(targets.sum(axis=1), 1)[:, None]
        covariance = (residuals.T * weights) @ residuals / weights.sum()
        covariance += np.diag(shrinkage * standardizer.gain**2)
        coefficients = np.linalg.solve(covariance, means.T)
        return cls(standardizer, coefficients, -np.vecdot(means, coefficients.T) / 2)

    def score_tracks(self, batch: Batch) -> Array:
        return self.score_vectors(_read_textures(batch))

    def score_vectors(self, vectors: Array) -> Array:
        return self.standardizer(vectors) @ self.coefficients + self.intercepts


def fit(training_set: TrainingSet, parameters: ClassifierParameters) -> FitResult:
    vectors = training_set.sample.gather(_read_textures, title="Reading textures")
    targets, weights = training_set.targets, training_set.weights

    def fit_means(shrinkage: float, rows: Array | slice) -> ClassMeans:
        return ClassMeans.fit(vectors[rows], targets[rows], weights[rows], shrinkage)

    def score_rows(means: ClassMeans, test_mask: Array) -> Array:
        return means.score_vectors(vectors[test_mask])

    trials = {
        shrinkage: training_set.cross_validate(partial(fit_means, shrinkage), score_rows)
        for shrinkage in _SHRINKAGES
    }
    best = min(trials, key=lambda key: fit_calibration(training_set, [trials[key].scores])[1])
    return FitResult((Member(fit_means(best, slice(None)), trials[best]),))


def _read_textures(batch: Batch) -> Array:
    return batch[TEXTURE.name].pack()


SPEC = ClassifierSpec(fit=fit, streams=(TEXTURE.name,), version=3)
