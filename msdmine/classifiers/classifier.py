"""Fitted classifiers, and the out-of-fold predictions of their training tracks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from msdmine.classifiers.calibration import Calibration
from msdmine.classifiers.training_set import Scorer, TrainingSet
from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.models.frames import has_sound


@storable("classifier")
@dataclass(frozen=True)
class Classifier:
    """A calibrated, weighted sum of scorers.

    Attributes
    ----------
    classes
        The label value or tag of each column of the probabilities.
    voting
        A classifier that decides by a vote of the frames, if the method has one.
    """

    classes: tuple[Any, ...]
    scorers: tuple[Scorer, ...]
    calibration: Calibration
    voting: Classifier | None = None

    @property
    def has_tags(self) -> bool:
        return self.calibration.has_tags

    def predict_proba(self, batch: Batch) -> Array:
        """Return (n_tracks, n_classes) float32 probabilities.

        Rows sum to 1 unless the classes are tags. A silent track gets zeros.
        """
        scores = [scorer.score_tracks(batch) for scorer in self.scorers]
        return self.calibration.predict_proba(scores) * has_sound(batch)[:, None]


@storable("out-of-fold-predictor")
@dataclass(frozen=True)
class OutOfFoldPredictor:
    """Predicts each training track from a fit that excluded its group.

    The probabilities of the sampled tracks are stored. The other training tracks, whose number is
    unbounded, are scored on demand by the classifier of their fold.

    Attributes
    ----------
    digests : (n_training_tracks,)
        The sorted digests that identify the training tracks and their audio.
    sample_rows : (n_training_tracks,)
        Each track's row of `probabilities`, or -1 if it was not sampled.
    folds : (n_training_tracks,)
        Each track's index into `fold_classifiers`, which is empty if all tracks were sampled.
        Its items have the type of the full model: `Classifier` or `Regressor`.
    probabilities : (n_sampled, n_classes)
        For a regressor, the (n_sampled,) predicted values.
    voting
        The counterpart of `Classifier.voting`.
    """

    digests: NDArray[np.uint64]
    sample_rows: NDArray[np.int32]
    folds: NDArray[np.int8]
    probabilities: Array
    fold_classifiers: tuple[Any, ...]
    voting: OutOfFoldPredictor | None = None

    @classmethod
    def from_folds(
        cls,
        training_set: TrainingSet,
        digests: NDArray[np.uint64],
        predictions: Array,
        fold_models: tuple[Any, ...],
    ) -> Self:
        """Index the `predictions` of the sampled tracks by the `digests` of all training tracks."""
        sample_mask, order = training_set.sample_mask, np.argsort(digests)
        return cls(
            digests[order],
            np.where(sample_mask, np.cumsum(sample_mask) - 1, -1)[order].astype(np.int32),
            training_set.find_dataset_folds()[order].astype(np.int8),
            predictions,
            fold_models,
        )

    def predict_proba(
        self, batch: Batch, digests: NDArray[np.uint64], classifier: Classifier
    ) -> Array:
        """Return (n_tracks, n_classes) probabilities, from `classifier` for unknown `digests`."""
        return self._predict_tracks(batch, digests, classifier, Classifier.predict_proba)

    def predict(self, batch: Batch, digests: NDArray[np.uint64], regressor: Any) -> Array:
        """Return (n_tracks,) values, from `regressor` for unknown `digests`."""
        return self._predict_tracks(batch, digests, regressor, type(regressor).predict)

    def _predict_tracks(
        self,
        batch: Batch,
        digests: NDArray[np.uint64],
        full_model: Any,
        predict: Callable[[Any, Batch], Array],
    ) -> Array:
        indices = np.minimum(np.searchsorted(self.digests, digests), len(self.digests) - 1)
        is_training = self.digests[indices] == digests
        sample_rows = np.where(is_training, self.sample_rows[indices], -1)
        probabilities = self.probabilities[sample_rows]
        folds = np.where(is_training, self.folds[indices], -1)
        for fold in np.unique(folds[sample_rows < 0]):
            mask = (folds == fold) & (sample_rows < 0)
            model = full_model if fold < 0 else self.fold_classifiers[fold]
            probabilities[mask] = predict(model, batch.take(mask))
        return probabilities
