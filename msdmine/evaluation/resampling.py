"""Confidence intervals and paired tests, by a jackknife over groups of tracks.

The errors on one artist's tracks are correlated, so an interval that treated tracks as independent
would be too narrow. The grouped jackknife omits blocks of whole groups in turn.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from msdmine.core.dataset import hash_keys
from msdmine.core.ragged import Array
from msdmine.evaluation.regression import round_significant

_JACKKNIFE_BLOCKS = 30


class Estimate(NamedTuple):
    """A method's metric on all tracks, and its (n_blocks,) values with one block omitted."""

    name: str
    value: float
    replicates: Array


def compute_replicates(
    compute_metric: Callable[..., float], groups: Array, *arrays: Array
) -> Array:
    """Return `compute_metric(*arrays)` without each block. A single group gives no replicate.

    The blocks depend only on the (n_tracks,) `groups`, so the replicates of two methods are paired.
    """
    blocks = np.unique(hash_keys(groups, 0), return_inverse=True)[1] % _JACKKNIFE_BLOCKS
    masks = (blocks != block for block in range(blocks.max() + 1 if blocks.any() else 0))
    return np.array([compute_metric(*(array[mask] for array in arrays)) for mask in masks])


def compute_margin(replicates: Array) -> float:
    """Return half the width of the 95% interval. Without replicates it is infinite."""
    from scipy.special import stdtrit

    if len(replicates) == 0:
        return np.inf
    return float(stdtrit(len(replicates) - 1, 0.975) * _compute_standard_error(replicates))


def compare_with_best(
    estimates: Sequence[Estimate], *, is_error: bool = False
) -> list[dict[str, Any]]:
    """Test the best of `estimates`, which is the lowest if `is_error`, against each other one.

    `p_value` is that of a two-sided paired t-test. The best method was selected by these values,
    so `p_adjusted` applies Holm's correction over all pairs, not only over the listed ones.
    """
    ranked = sorted(estimates, key=lambda estimate: estimate.value, reverse=not is_error)
    pairs = list(combinations(ranked, 2))
    p_values = np.array([_compute_p_value(*pair) for pair in pairs])
    rows = []
    for (best, other), p_value, p_adjusted in zip(
        pairs[: len(ranked) - 1], p_values, adjust_p_values(p_values), strict=False
    ):
        difference = best.value - other.value
        margin = compute_margin(best.replicates - other.replicates)
        statistics = {
            "difference": difference,
            "low": difference - margin,
            "high": difference + margin,
            "p_value": p_value,
            "p_adjusted": p_adjusted,
        }
        rounded = {name: round_significant(value) for name, value in statistics.items()}
        rows.append({"method": best.name, "versus": other.name} | rounded)
    return rows


def compare_means(names: Sequence[str], scores: Array, groups: Array) -> list[dict[str, Any]]:
    """Apply `compare_with_best` to (n_methods, n_tracks) `scores`, on the tracks without NaN."""
    mask = ~np.isnan(scores).any(axis=0)
    if len(names) < 2 or not mask.any():
        return []
    estimates = [
        Estimate(name, values.mean(), compute_replicates(np.mean, groups[mask], values))
        for name, values in zip(names, scores[:, mask], strict=True)
    ]
    return compare_with_best(estimates)


def adjust_p_values(p_values: Array) -> Array:
    """Apply Holm's step-down correction. NaN stays NaN."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def _compute_p_value(first: Estimate, second: Estimate) -> float:
    from scipy.special import stdtr

    replicates, difference = first.replicates - second.replicates, first.value - second.value
    if len(replicates) == 0:
        return np.nan
    if (standard_error := _compute_standard_error(replicates)) == 0:
        return float(difference == 0)
    return float(2 * stdtr(len(replicates) - 1, -abs(difference) / standard_error))


def _compute_standard_error(replicates: Array) -> float:
    return float(np.sqrt((len(replicates) - 1) * np.var(replicates)))
