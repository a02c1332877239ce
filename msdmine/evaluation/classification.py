"""Metrics of predicted classes and tags, with confidence intervals.

Averages weight every class equally, and exclude classes that have no test track. `y_true` is
(n_tracks,) class indices or an (n_tracks, n_tags) mask. scikit-learn is slow to import, so each
function imports what it uses.
"""

import numpy as np
from numpy.typing import NDArray

from msdmine.core.ragged import Array
from msdmine.evaluation.ranking import compute_average_precision, rank_relevant_items
from msdmine.evaluation.resampling import compute_replicates

_CONFIDENCE_BINS = 10


def compute_class_metrics(y_true: Array, y_pred: Array, n_classes: int) -> dict[str, Array]:
    """Return each class's recall, precision and F1 score. Undefined values are NaN."""
    from sklearn.metrics import precision_recall_fscore_support

    precision, recall, f1, _ = precision_recall_fscore_support(
        y_true, y_pred, labels=np.arange(n_classes), average=None, zero_division=np.nan
    )
    return {"recall": recall, "precision": precision, "f1": f1}


def compute_balanced_accuracy(y_true: Array, y_pred: Array) -> float:
    """Return the mean recall. `y_pred` may contain classes that `y_true` lacks."""
    from sklearn.metrics import recall_score

    return float(recall_score(y_true, y_pred, labels=np.unique(y_true), average="macro"))


def compute_tag_precisions(y_true: NDArray[np.bool_], scores: Array) -> Array:
    """Return each tag's average precision under (n_tracks, n_tags) `scores`; NaN if absent."""
    from sklearn.metrics import average_precision_score

    return np.array(
        [
            average_precision_score(mask, tag_scores) if mask.any() else np.nan
            for mask, tag_scores in zip(y_true.T, scores.T, strict=True)
        ]
    )


def compute_mean_average_precision(y_true: NDArray[np.bool_], scores: Array) -> float:
    return float(np.nanmean(compute_tag_precisions(y_true, scores)))


def compute_calibration_error(
    y_true: Array, y_pred: Array, confidence: Array, *, balance: bool
) -> float:
    """Return the expected calibration error over ten bins; with `balance`, classes are equal."""
    weights = 1 / np.bincount(y_true)[y_true] if balance else np.ones(len(y_true))
    bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(np.int64)
    gaps = np.bincount(bins, weights * ((y_true == y_pred) - confidence))
    return float(np.abs(gaps).sum() / weights.sum())


def compute_score_replicates(y_true: Array, predictions: Array, groups: Array) -> Array:
    """Return the jackknife replicates of balanced accuracy or mean average precision."""
    compute_metric = compute_balanced_accuracy if y_true.ndim == 1 else _score_tag_rankings
    return compute_replicates(compute_metric, groups, y_true, predictions)


def _score_tag_rankings(y_true: NDArray[np.bool_], scores: Array) -> float:
    """Return the mean average precision without scikit-learn's input validation.

    That validation would take seconds over all tags and replicates. Only ties are treated
    differently.
    """
    columns = zip(scores.T, y_true.T, strict=True)
    ranks = (rank_relevant_items(tag_scores, mask) for tag_scores, mask in columns if mask.any())
    return float(np.mean([compute_average_precision(tag_ranks) for tag_ranks in ranks]))
