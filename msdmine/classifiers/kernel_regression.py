"""The default regressor: kernel ridge regression on the vectors of the default classifier.

A squared error on a skewed label, such as the release year, is dominated by the long tail. The
labels are therefore also fitted as normal scores and mapped back through their quantiles. A
monotonic map preserves medians, so that fit estimates the conditional median, which minimizes the
absolute error. The leave-one-group-out absolute error selects the scale and the penalty.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from msdmine.classifiers import fusion
from msdmine.classifiers.fisher import FisherEncoder
from msdmine.classifiers.kernel_machine import Encoder, KernelMachine, fit_kernel_features
from msdmine.classifiers.kernel_solver import KernelSolver
from msdmine.classifiers.parameters import KernelRidgeParameters
from msdmine.classifiers.regressor import RegressionSet, RegressorSpec
from msdmine.classifiers.training_set import CrossValidation, Member
from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.features.streams import DESCRIPTORS
from msdmine.models.frames import FrameView

_NOISE_VARIANCES = np.logspace(-2, 1.5, 8)  # Of a track's target; the kernel's variance is 1.
_MAX_KNOTS = 256


@storable("target-transform")
@dataclass(frozen=True)
class TargetTransform:
    """A monotonic, piecewise linear map between labels and scores of about unit variance.

    It is constant beyond its ascending (n_knots,) knots, so predictions stay within the range of
    the training labels.
    """

    values: Array
    scores: Array

    @classmethod
    def fit_linear(cls, values: Array) -> Self:
        limits = np.array([values.min(), values.max()])
        return cls(limits, (limits - values.mean()) / values.std())

    @classmethod
    def fit_normal(cls, values: Array) -> Self:
        """Map each label to the normal quantile of its mid-rank."""
        from scipy.special import ndtri

        distinct, counts = np.unique(values, return_counts=True)
        scores = ndtri((np.cumsum(counts) - counts / 2) / len(values))
        if len(distinct) <= _MAX_KNOTS:
            return cls(distinct, scores)
        knots = np.unique(np.searchsorted(scores, np.linspace(scores[0], scores[-1], _MAX_KNOTS)))
        return cls(distinct[knots], scores[knots])

    def transform(self, values: Array) -> Array:
        return np.interp(values, self.values, self.scores)

    def inverse_transform(self, scores: Array) -> Array:
        return np.interp(scores, self.scores, self.values)


@storable("kernel-regressor")
@dataclass(frozen=True)
class KernelRegressor:
    """A kernel machine with one output, which is on the score scale of `target_transform`."""

    machine: KernelMachine
    target_transform: TargetTransform

    def score_tracks(self, batch: Batch) -> Array:
        return self.target_transform.inverse_transform(self.machine.score_tracks(batch))


@storable("concatenated-encoder")
@dataclass(frozen=True)
class ConcatenatedEncoder:
    encoders: tuple[Encoder, ...]

    def __call__(self, batch: Batch) -> Array:
        return np.hstack([encoder(batch) for encoder in self.encoders])


def fit(training_set: RegressionSet, parameters: KernelRidgeParameters) -> Member:
    encoder, block_widths = _fit_encoder(training_set, parameters)
    features, mean, rows, landmark_kernel = fit_kernel_features(
        training_set, encoder, n_landmarks=parameters.landmarks, block_widths=block_widths
    )
    values, groups, mask = training_set.values, training_set.groups, training_set.validation_mask
    transforms = TargetTransform.fit_normal(values), TargetTransform.fit_linear(values)
    targets = np.column_stack([transform.transform(values) for transform in transforms])
    solver = KernelSolver.from_features(rows, landmark_kernel, targets, training_set.weights)

    penalties = _NOISE_VARIANCES / len(values)
    scores = solver.score_without_groups(penalties, groups, mask)
    trials = np.array([t.inverse_transform(scores[:, :, i]) for i, t in enumerate(transforms)])
    errors = np.abs(trials - values[mask]) @ training_set.weights[mask]
    column, best = np.unravel_index(errors.argmin(), errors.shape)
    transform, penalty = transforms[column], float(penalties[best])

    predictions = np.zeros(len(values))
    predictions[mask] = trials[column, best]
    remaining_mask = training_set.scored_mask & ~mask
    (scores,) = solver.score_without_groups(np.array([penalty]), groups, remaining_mask)
    predictions[remaining_mask] = transform.inverse_transform(scores[:, column])

    def fit_scorer(train_mask: Array) -> KernelRegressor:
        coefficients, intercepts = solver.solve_ridge(penalty, train_mask)
        solution = coefficients[:, column].copy(), intercepts[[column]]
        return KernelRegressor(KernelMachine(features, mean, *solution, penalty), transform)

    folds = np.unique(training_set.folds) if training_set.needs_fold_scorers else ()
    fold_scorers = tuple(fit_scorer(training_set.folds != fold) for fold in folds)
    scorer = fit_scorer(np.ones(len(values), bool))
    return Member(scorer, CrossValidation(predictions, fold_scorers))


def _fit_encoder(
    training_set: RegressionSet, parameters: KernelRidgeParameters
) -> tuple[Encoder, list[int]]:
    """Extend fusion's vectors by a Fisher vector of the frames that `parameters.view` selects.

    It takes the place of fusion's class mixtures. For audio, fusion already has one that covers
    the default frames.
    """
    encoder, block_widths = fusion.fit_encoder(training_set, parameters)
    view = replace(parameters.view, pooled_streams=())
    if not view.features or (encoder.fisher and view == FrameView(seed=view.seed)):
        return encoder, block_widths
    fisher = FisherEncoder.fit(training_set.sample_tracks(parameters.landmarks), view.seed, view)
    return ConcatenatedEncoder((encoder, fisher)), [*block_widths, fisher.n_features]


SPEC = RegressorSpec(
    fit=fit, parameters=KernelRidgeParameters, streams=(DESCRIPTORS.name,), pools_streams=True
)
