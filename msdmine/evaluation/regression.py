"""Metrics of predicted numbers. scikit-learn is slow to import, so it is imported on use."""

import math

import numpy as np

from msdmine.core.ragged import Array

_SIGNIFICANT_DIGITS = 5


def compute_mean_absolute_error(y_true: Array, y_pred: Array) -> float:
    from sklearn.metrics import mean_absolute_error

    return float(mean_absolute_error(y_true, y_pred))


def compute_regression_metrics(y_true: Array, y_pred: Array) -> dict[str, float | None]:
    """Return the rounded MAE, RMSE and R². R² is `None` if `y_true` is constant."""
    from sklearn.metrics import r2_score, root_mean_squared_error

    return {
        "mae": round_significant(compute_mean_absolute_error(y_true, y_pred)),
        "rmse": round_significant(root_mean_squared_error(y_true, y_pred)),
        "r2": round(float(r2_score(y_true, y_pred)), 4) if np.ptp(y_true) else None,
    }


def round_significant(value: float) -> float | None:
    """Round a value in a label's unit, whose scale is unknown. Return `None` unless finite."""
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}") if math.isfinite(value) else None
