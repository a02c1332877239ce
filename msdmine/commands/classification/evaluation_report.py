"""The metrics and tables that `evaluate classify` derives from one candidate's predictions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from msdmine.classifiers.parameters import ClassifierParameters, RegressorParameters
from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array
from msdmine.evaluation import classification
from msdmine.evaluation.resampling import Estimate, compute_margin
from msdmine.runtime.context import QueryContext
from msdmine.runtime.labels import Labels


@dataclass(frozen=True)
class Candidate:
    """A method and its parameters. `grid_point` holds the text of those that `--grid` set."""

    method: str
    parameters: ClassifierParameters | RegressorParameters
    grid_point: dict[str, str] = field(default_factory=dict, compare=False)

    @property
    def grid_text(self) -> str:
        return " ".join(f"{name}={text}" for name, text in self.grid_point.items())

    @property
    def title(self) -> str:
        return f"{self.method} {self.grid_text}".strip()

    def get_key_columns(self, grid_names: Sequence[str]) -> dict[str, Any]:
        """Return the columns that identify a row. A grid option that is not used is `None`."""
        values = {name: self.grid_point.get(name) for name in grid_names}
        return {"method": self.method, "options": self.grid_text} | values


class Predictions(NamedTuple):
    """Arrays with one entry per test of a track.

    `predicted` holds class indices, (n_tests, n_tags) probabilities, or a regressor's values.
    `confidence` is empty for a regressor, and `baseline`, a constant prediction, for a classifier.
    """

    rows: Array
    repeats: Array
    folds: Array
    predicted: Array
    confidence: Array
    baseline: Array

    @classmethod
    def from_probabilities(cls, rows: Array, probabilities: Array, *, has_tags: bool) -> Self:
        predicted = probabilities if has_tags else probabilities.argmax(axis=1)
        zeros = np.zeros_like(rows)
        return cls(rows, zeros, zeros, predicted, probabilities.max(axis=1), np.empty(0))

    @classmethod
    def from_values(cls, rows: Array, values: Array, baseline: float) -> Self:
        zeros = np.zeros_like(rows)
        return cls(rows, zeros, zeros, values, np.empty(0), np.full(len(rows), baseline, float))

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def predict_classes(
    context: QueryContext,
    predict_proba: Callable[[Batch], Array],
    classes: Sequence[Any],
    labels: Labels,
    test_mask: Array,
    *,
    title: str,
) -> Predictions:
    """Predict the tracks in `test_mask` with a model whose `classes` occur in `labels`."""
    columns = [labels.classes.index(value) for value in classes]
    predict = partial(_predict_batch, predict_proba, columns, len(labels.classes), labels.has_tags)
    parts = context.get_dataset(test_mask).map(predict, title=title)
    return Predictions.from_parts(parts)._replace(rows=np.flatnonzero(test_mask))


@dataclass(frozen=True)
class EvaluationReport(ABC):
    """One candidate's results. `groups` has a key for every row of the track table."""

    candidate: Candidate
    labels: Labels
    groups: Array
    predictions: Predictions
    seconds: float

    is_error: ClassVar[bool] = False
    """Whether lower values of `estimate` are better."""

    @cached_property
    @abstractmethod
    def estimate(self) -> Estimate:
        """The main metric, with its jackknife replicates."""

    @abstractmethod
    def summarize_metrics(self) -> dict[str, Any]:
        """Return the result's fields about the best candidate."""

    def list_baselines(self) -> list[Estimate]:
        """Return the trivial predictors that join the paired tests."""
        return []

    def to_row(self, grid_names: Sequence[str]) -> dict[str, Any]:
        """Return the candidate's row of the comparison. `low` and `high` bound the main metric."""
        keys = self.candidate.get_key_columns(grid_names)
        return keys | self._compute_row_metrics() | {"seconds": round(self.seconds, 1)}

    def to_table(self, tracks: pa.Table, grid_names: Sequence[str]) -> pa.Table:
        """Return one row per test of a track; for tags, one per test and tag."""
        tests, results = self._get_prediction_columns()
        keys = {
            name: pa.repeat(pa.scalar(text, pa.string()), len(tests))
            for name, text in self.candidate.get_key_columns(grid_names).items()
        }
        keys |= {
            "repeat": self.predictions.repeats[tests] + 1,
            "fold": self.predictions.folds[tests] + 1,
            "track_id": tracks["track_id"].take(self.predictions.rows[tests]),
        }
        return pa.table(keys | results)

    @abstractmethod
    def _compute_row_metrics(self) -> dict[str, Any]: ...

    @abstractmethod
    def _get_prediction_columns(self) -> tuple[Array, dict[str, Array | pa.Array]]:
        """Return each output row's index into `predictions`, and the columns of results."""

    @property
    def _label_indices(self) -> Array:
        """Each test's index among the labeled tracks."""
        return (np.cumsum(self.labels.labeled_mask) - 1)[self.predictions.rows]

    @property
    def _track_count(self) -> int:
        return int(np.count_nonzero(self.predictions.repeats == 0))


class ClassificationReport(EvaluationReport):
    @cached_property
    def estimate(self) -> Estimate:
        """Balanced accuracy, or mean average precision for tags."""
        arrays = self._y_true, self.predictions.predicted
        if self.labels.has_tags:
            score = classification.compute_mean_average_precision(*arrays)
        else:
            score = classification.compute_balanced_accuracy(*arrays)
        groups = self.groups[self.predictions.rows]
        replicates = classification.compute_score_replicates(*arrays, groups)
        return Estimate(self.candidate.title, score, replicates)

    def _compute_row_metrics(self) -> dict[str, Any]:
        y_true, predicted = self._y_true, self.predictions.predicted
        score, margin = self.estimate.value, compute_margin(self.estimate.replicates)
        metrics = {
            self._metric_name: score,
            "low": max(score - margin, 0),
            "high": min(score + margin, 1),
        }
        if not self.labels.has_tags:
            assert isinstance(self.candidate.parameters, ClassifierParameters)
            metrics["accuracy"] = np.mean(y_true == predicted)
            metrics["calibration_error"] = classification.compute_calibration_error(
                y_true,
                predicted,
                self.predictions.confidence,
                balance=self.candidate.parameters.balance,
            )
        return _round_metrics(metrics)

    def summarize_metrics(self) -> dict[str, Any]:
        """Return the main metric, its chance level and, for classes, the confusion matrix."""
        frequencies = self._class_counts[self._class_counts > 0] / self._track_count
        chance = frequencies.mean() if self.labels.has_tags else 1 / len(frequencies)
        classes = list(self.labels.classes)
        summary: dict[str, Any] = {"task": "classification"}
        summary |= _round_metrics({self._metric_name: self.estimate.value, "chance": chance})
        summary |= {"tracks": self._track_count, "classes": classes}
        if not self.labels.has_tags:
            names, matrix = list(map(str, classes)), self._confusion.tolist()
            summary["confusion"] = matrix
            summary["confusion_matrix"] = {
                name: dict(zip(names, row, strict=True))
                for name, row in zip(names, matrix, strict=True)
            }
        return summary | {"per_class": self._list_class_rows()}

    def _list_class_rows(self) -> list[dict[str, Any]]:
        """Return one row of metrics per class or tag."""
        arrays, classes = (self._y_true, self.predictions.predicted), self.labels.classes
        if self.labels.has_tags:
            columns = {
                "average_precision": classification.compute_tag_precisions(*arrays),
                "chance": self._class_counts / self._track_count,
            }
        else:
            columns = classification.compute_class_metrics(*arrays, len(classes))
        return [
            {"class": value, "tracks": int(self._class_counts[index])}
            | _round_metrics({name: column[index] for name, column in columns.items()})
            | ({} if self.labels.has_tags else {"mistaken_for": self._find_top_confusion(index)})
            for index, value in enumerate(classes)
        ]

    def _get_prediction_columns(self) -> tuple[Array, dict[str, Array | pa.Array]]:
        predictions, classes = self.predictions, pa.array(self.labels.classes)
        if self.labels.has_tags:
            tests, tags = np.divmod(np.arange(self._y_true.size), len(classes))
            results = {
                "tag": classes.take(tags),
                "label": self._y_true.ravel(),
                "confidence": predictions.predicted.ravel(),
            }
        else:
            tests = np.arange(len(predictions.rows))
            results = {
                "label": classes.take(self._y_true),
                "predicted": classes.take(predictions.predicted),
                "confidence": predictions.confidence,
            }
        return tests, results

    def _find_top_confusion(self, class_index: int) -> Any:
        """Return the class that is most often predicted in place of `class_index`, if any."""
        errors = self._confusion[class_index].copy()
        errors[class_index] = 0
        return self.labels.classes[errors.argmax()] if errors.any() else None

    @property
    def _metric_name(self) -> str:
        return "mean_average_precision" if self.labels.has_tags else "balanced_accuracy"

    @cached_property
    def _y_true(self) -> Array:
        return self.labels.to_targets()[self._label_indices]

    @cached_property
    def _confusion(self) -> Array:
        from sklearn.metrics import confusion_matrix

        class_indices = np.arange(len(self.labels.classes))
        return confusion_matrix(self._y_true, self.predictions.predicted, labels=class_indices)

    @cached_property
    def _class_counts(self) -> Array:
        """The number of test tracks in each class."""
        y_true = self._y_true[self.predictions.repeats == 0]
        if self.labels.has_tags:
            return y_true.sum(axis=0)
        return np.bincount(y_true, minlength=len(self.labels.classes))


def _predict_batch(
    predict_proba: Callable[[Batch], Array],
    columns: list[int],
    class_count: int,
    has_tags: bool,
    batch: Batch,
) -> Predictions:
    probabilities = np.zeros((len(batch), class_count), np.float32)
    probabilities[:, columns] = predict_proba(batch)
    return Predictions.from_probabilities(batch.rows, probabilities, has_tags=has_tags)


def _round_metrics(metrics: dict[str, Any]) -> dict[str, float | None]:
    return {name: None if math.isnan(x) else round(float(x), 4) for name, x in metrics.items()}
