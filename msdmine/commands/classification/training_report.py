"""The metadata that `train` stores with a classifier: metrics, protocol and remarks."""

from collections import defaultdict
from typing import Any

import numpy as np

from msdmine.classifiers.fitting import TrainingResult
from msdmine.classifiers.regressor import RegressionResult
from msdmine.commands.classification import training_data
from msdmine.core.formatting import format_count
from msdmine.evaluation.classification import compute_mean_average_precision
from msdmine.evaluation.regression import compute_regression_metrics
from msdmine.runtime.labels import Labels
from msdmine.runtime.track_groups import Grouping

_MAX_DETAILED_CLASSES = 40  # Details are stored in the manifest, which every query reads.
_MAX_REMARKS = 8
_MAX_CLASSES_PER_REMARK = 3


def summarize_fit(result: TrainingResult | RegressionResult, labels: Labels) -> dict[str, Any]:
    """Return the `ClassifierInfo` fields that depend on the task."""
    if isinstance(result, TrainingResult):
        remarks = _list_remarks(result, labels)
        return {"classes": list(labels.classes), "remarks": remarks} | _compute_metrics(result)
    assert result.out_of_fold is not None
    values = result.training_set.values
    median = float(np.median(values))
    baseline = compute_regression_metrics(values, np.full(len(values), median))
    return {
        "task": "regression",
        "classes": [],
        **compute_regression_metrics(values, result.out_of_fold.probabilities),
        "baseline": {"value": median} | baseline,
    }


def _compute_metrics(result: TrainingResult) -> dict[str, Any]:
    """Return the `ClassifierInfo` fields that measure the out-of-fold predictions and the fit."""
    assert result.out_of_fold is not None
    targets, probabilities = result.training_set.targets, result.out_of_fold.probabilities
    n_classes = targets.shape[1]
    metrics: dict[str, Any] = {}
    details: dict[str, Any] = {
        "convergence": {
            _get_class_name(result, index): np.round(history, 4).tolist()
            for index, history in result.fit_result.convergence.items()
        }
    }
    if result.classifier.has_tags:
        precision = compute_mean_average_precision(targets, probabilities)
        metrics["mean_average_precision"] = round(precision, 4)
    else:
        # Importing scikit-learn for these counts would take as long as a small fit.
        confusion = np.zeros((n_classes, n_classes), np.int64)
        np.add.at(confusion, (targets.argmax(axis=1), probabilities.argmax(axis=1)), 1)
        recalls = confusion.diagonal() / confusion.sum(axis=1)
        metrics["balanced_accuracy"] = round(float(recalls.mean()), 4)
        details["confusion"] = confusion.tolist()
    return metrics | details if n_classes <= _MAX_DETAILED_CLASSES else metrics


def describe_protocol(
    result: TrainingResult | RegressionResult, labels: Labels, grouping: Grouping, where: str | None
) -> str:
    """State how the tracks behind the metrics of `summarize_fit` were held out."""
    mask, training_set = labels.labeled_mask, result.training_set
    unit = training_data.get_split_unit(grouping, mask)
    tracks = format_count(len(training_set.sample), "track")
    sentences = [f"{tracks}, held out by {unit} during training."]
    sentences += training_data.describe_missing_groups(grouping, mask)
    if split_count := training_set.count_split_groups(grouping.keys.groups[mask]):
        sentences.append(
            f"{format_count(split_count, 'value')} of {unit} could not be held out "
            "without losing a class or a third of the tracks, and had to be split by recording."
        )
    sentences += training_data.describe_filter(where)
    validation_count = training_set.validation_mask.sum()
    sentences.append(
        f"The hyperparameters were chosen on {validation_count:,} of these tracks; "
        "`evaluate classify` is stricter."
    )
    return " ".join(sentences)


def _list_remarks(result: TrainingResult, labels: Labels) -> list[str]:
    """Return one line per departure from the options, with the classes that it affects."""
    classes_by_remark = defaultdict(list)
    for class_index in np.flatnonzero(labels.counts == 1).tolist():
        classes_by_remark["only one track"].append(_get_class_name(result, class_index))
    for index, warnings in result.fit_result.warnings.items():
        for warning in warnings:
            classes_by_remark[warning].append(_get_class_name(result, index))
    lines = []
    for remark, names in classes_by_remark.items():
        omitted_count = len(names) - _MAX_CLASSES_PER_REMARK
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        lines.append(f"{', '.join(names[:_MAX_CLASSES_PER_REMARK])}{suffix}: {remark}")
    if len(lines) > _MAX_REMARKS:
        lines[_MAX_REMARKS - 1 :] = [f"and {len(lines) - _MAX_REMARKS + 1} more remarks"]
    return lines


def _get_class_name(result: TrainingResult, index: int | None) -> str:
    return "all classes" if index is None else str(result.classifier.classes[index])
