"""Regressors: the interface of a regression method, its fitting, and the fitted model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msdmine.classifiers.classifier import OutOfFoldPredictor
from msdmine.classifiers.folds import TrackGroups
from msdmine.classifiers.parameters import RegressorParameters
from msdmine.classifiers.training_set import Member, Scorer, TrainingSet
from msdmine.core.dataset import Batch, Dataset
from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.errors import InputError
from msdmine.models.frames import has_sound

TARGET_COLUMN = "target"
"""The `Batch.columns` entry that holds the label of each track of a `RegressionSet`."""


class RegressionSet(TrainingSet):
    """A training set of numeric labels. All tracks form one class, for sampling and folds."""

    @cached_property
    def values(self) -> NDArray[np.float64]:
        """The (n_sampled,) labels."""
        return np.concatenate([batch.columns[TARGET_COLUMN] for batch in self.sample.batches])


@dataclass(frozen=True, kw_only=True)
class RegressorSpec:
    """A regression method. Plug-ins list one in the entry point group "msdmine.regressors".

    Attributes
    ----------
    fit
        Called with a `RegressionSet` and an instance of `parameters`. It returns the result of
        `fit_member`, whose scorers return (n_tracks,) values in the label's unit.
    parameters, streams, pools_streams, version
        As in `ClassifierSpec`.
    """

    fit: Callable[[RegressionSet, Any], Member]
    parameters: type[RegressorParameters] = RegressorParameters
    streams: tuple[str, ...] = ()
    pools_streams: bool = False
    version: int = 1


@storable("regressor")
@dataclass(frozen=True)
class Regressor:
    scorer: Scorer

    def predict(self, batch: Batch) -> NDArray[np.float64]:
        """Return (n_tracks,) values in the label's unit. A silent track gets NaN."""
        values = _check_predictions(self.scorer.score_tracks(batch), len(batch))
        return np.where(has_sound(batch), values, np.nan)


class RegressionResult(NamedTuple):
    """A regressor. `out_of_fold` is present if `fit_regressor` was given `digests`."""

    regressor: Regressor
    out_of_fold: OutOfFoldPredictor | None
    training_set: RegressionSet


def fit_regressor(
    dataset: Dataset,
    values: NDArray[np.float64],
    groups: TrackGroups,
    spec: RegressorSpec,
    parameters: RegressorParameters,
    *,
    digests: NDArray[np.uint64] | None = None,
) -> RegressionResult:
    """Fit the (n_tracks,) `values`. The other arguments are those of `fit_classifier`."""
    dataset = dataset.with_labels(np.zeros(len(dataset), np.int64))
    training_set = RegressionSet.from_dataset(
        dataset.with_column(TARGET_COLUMN, values),
        groups,
        balance=True,
        seed=parameters.seed,
        scores_all_tracks=digests is not None,
    )
    scorer, (predictions, fold_scorers), _ = spec.fit(training_set, parameters)
    predictions = _check_predictions(predictions, len(training_set.sample))
    out_of_fold = None
    if digests is not None:
        fold_models = tuple(map(Regressor, fold_scorers if training_set.needs_fold_scorers else ()))
        out_of_fold = OutOfFoldPredictor.from_folds(training_set, digests, predictions, fold_models)
    return RegressionResult(Regressor(scorer), out_of_fold, training_set)


def _check_predictions(values: Array, track_count: int) -> NDArray[np.float64]:
    if values.shape != (track_count,):
        raise InputError(
            f"a regressor's score_tracks must return shape ({track_count},), got {values.shape}"
        )
    return values.astype(np.float64)
