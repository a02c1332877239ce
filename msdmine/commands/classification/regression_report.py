"""The metrics and tables of `evaluate classify` for a numeric label."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from msdmine.commands.classification.evaluation_report import EvaluationReport
from msdmine.core.ragged import Array
from msdmine.evaluation import resampling
from msdmine.evaluation.regression import (
    compute_mean_absolute_error,
    compute_regression_metrics,
    round_significant,
)
from msdmine.evaluation.resampling import Estimate


class RegressionReport(EvaluationReport):
    """A regressor's results, beside those of the median of its training labels."""

    is_error = True

    @cached_property
    def estimate(self) -> Estimate:
        return self._estimate_error(self.candidate.title, self.predictions.predicted)

    def list_baselines(self) -> list[Estimate]:
        return [self._estimate_error("baseline (median)", self.predictions.baseline)]

    def summarize_metrics(self) -> dict[str, Any]:
        return {
            "task": "regression",
            **compute_regression_metrics(self._y_true, self.predictions.predicted),
            "baseline": compute_regression_metrics(self._y_true, self.predictions.baseline),
            "tracks": self._track_count,
        }

    def _compute_row_metrics(self) -> dict[str, Any]:
        metrics = compute_regression_metrics(self._y_true, self.predictions.predicted)
        error, margin = self.estimate.value, resampling.compute_margin(self.estimate.replicates)
        low, high = round_significant(max(error - margin, 0)), round_significant(error + margin)
        return {"mae": metrics["mae"], "low": low, "high": high} | metrics

    def _get_prediction_columns(self) -> tuple[Array, dict[str, Array | pa.Array]]:
        predicted, baseline = self.predictions.predicted, self.predictions.baseline
        columns = {"label": self._y_true, "predicted": predicted, "baseline": baseline}
        return np.arange(len(predicted)), columns

    def _estimate_error(self, name: str, predicted: Array) -> Estimate:
        arrays = self._y_true, predicted
        replicates = resampling.compute_replicates(
            compute_mean_absolute_error, self.groups[self.predictions.rows], *arrays
        )
        return Estimate(name, compute_mean_absolute_error(*arrays), replicates)

    @cached_property
    def _y_true(self) -> Array:
        return self.labels.to_values()[self._label_indices]
