"""The one rule that decides whether a stored artifact is fresh, needs an update or a refit."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from math import inf
from typing import NamedTuple, Self

import numpy as np

from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.runtime.options import BuildOptions
from msdmine.store.manifest import Provenance

STREAM_INPUT_PREFIX = "stream "
"""Starts the name of a fit input that is the key of a stream."""


class Action(StrEnum):
    FRESH = auto()
    """Nothing changed."""
    UPDATE = auto()
    """Keep the fitted model, and recompute what depends on the tracks."""
    REFIT = auto()
    """Fit the model again."""


class Decision(NamedTuple):
    action: Action
    reason: str | None = None


@dataclass(frozen=True)
class TrackChange:
    """How the tracks differ from those that a model was fitted on.

    Attributes
    ----------
    refit_reason
        A change that the model cannot absorb at any size, such as a corrected label.
    """

    fitted_count: int
    added_count: int = 0
    removed_count: int = 0
    refit_reason: str | None = None

    @classmethod
    def from_digests(cls, fitted: Array, current: Array) -> Self:
        """Compare two arrays of unique per-track digests."""
        retained_count = len(np.intersect1d(fitted, current, assume_unique=True))
        return cls(len(fitted), len(current) - retained_count, len(fitted) - retained_count)

    @classmethod
    def from_counts(cls, fitted: int, current: int) -> Self:
        """Estimate the change from track counts, for a model that stores no digests."""
        return cls(fitted, max(current - fitted, 0), max(fitted - current, 0))


@dataclass(frozen=True, kw_only=True)
class RefitPolicy:
    """The thresholds beyond which a kind of model is fitted again.

    Attributes
    ----------
    max_turnover
        The limit on added plus removed tracks, as a fraction of the fitted tracks.
    max_removed
        The limit on removed tracks alone, as such a fraction.
    max_drift
        The limit on the model's own measure of distribution shift.
    """

    max_turnover: float = inf
    max_removed: float = inf
    max_drift: float = inf

    def decide_action(
        self,
        stored: Provenance | None,
        current: Provenance,
        options: BuildOptions,
        measure_change: Callable[[], TrackChange] | None = None,
    ) -> Decision:
        """Compare an artifact's `stored` provenance with the one that it would get now.

        `measure_change` is called only if the inputs differ.
        """
        if stored is None:
            return Decision(Action.REFIT, "new")
        if reason := _find_incompatibility(stored, current, options):
            return Decision(Action.REFIT, reason)
        stored_options = options.from_stored_values(stored.options).get_stored_values()
        if stored.inputs == current.inputs and stored_options == current.options:
            return Decision(Action.FRESH)
        if measure_change and (reason := self._check_change(measure_change())):
            return Decision(Action.REFIT, reason)
        changed = _list_changed_keys(stored.inputs, current.inputs) or ["options"]
        return Decision(Action.UPDATE, f"changed: {', '.join(changed)}")

    def check_drift(self, drift: float) -> str | None:
        """Return the reason to refit, if `drift`, measured during an update, is too large."""
        return f"drift {drift:.2f} exceeds {self.max_drift:g}" if drift > self.max_drift else None

    def _check_change(self, change: TrackChange) -> str | None:
        if change.refit_reason:
            return change.refit_reason
        turnover = change.added_count + change.removed_count
        if (
            turnover > self.max_turnover * change.fitted_count
            or change.removed_count > self.max_removed * change.fitted_count
        ):
            return (
                f"{change.added_count:,} added and {change.removed_count:,} removed since the fit "
                f"on {format_count(change.fitted_count, 'track')}"
            )
        return None


def _find_incompatibility(
    stored: Provenance, current: Provenance, options: BuildOptions
) -> str | None:
    if options.refit:
        return "--refit"
    if stored.algorithm != current.algorithm:
        return "new algorithm version"
    stored_values = options.from_stored_values(stored.options).get_fit_values()
    if names := _list_changed_keys(stored_values, options.get_fit_values()):
        return f"options changed: {', '.join(names)}"
    # An input that the stored provenance lacks was not tracked by the release that wrote it,
    # unless it is a stream, which the model then did not read.
    changed = _list_changed_keys(stored.fit_inputs, current.fit_inputs)
    if names := [n for n in changed if n in stored.fit_inputs or n.startswith(STREAM_INPUT_PREFIX)]:
        return f"changed: {', '.join(names)}"
    return None


def _list_changed_keys[V](before: dict[str, V], after: dict[str, V]) -> list[str]:
    return sorted(key for key in before | after if before.get(key) != after.get(key))
