"""Beat-synchronous chroma, in one convention for MSD segments and audio frames.

Bin 0 is C. Each row is normalized to a maximum of 1, and a silent row is all zeros.
"""

from typing import NamedTuple

import numpy as np

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array

DEFAULT_BEAT_PERIOD_S = 0.5  # For a track with fewer than `_MIN_BEATS` beats.
_MIN_BEATS = 4


class BeatChroma(NamedTuple):
    """Row `i` of (n_beats, 12) float32 `chroma` spans `edges_s[i]` to `edges_s[i + 1]`."""

    chroma: Array
    edges_s: Array


def compute_beat_chroma(batch: Batch, track: int, *, step_s: float | None = None) -> BeatChroma:
    """Average the chroma of `batch`'s track at index `track` over each beat.

    With `step_s`, each row instead spans the constant, possibly fractional, number of beats whose
    median duration is `step_s`. Such rows follow tempo changes, but are invariant to the metrical
    level that the beat tracker selected.
    """
    row = batch.rows[track]
    frame_edges_s = compute_frame_edges(batch.get_frame_times_s(track))
    beats_s = batch.streams["beats"][row]
    edges_s = compute_beat_edges(beats_s, duration_s=frame_edges_s[-1])
    if step_s is not None and len(edges_s) > 1:
        beats_per_step = step_s / estimate_beat_period_s(beats_s)
        edges_s = interpolate_rows(edges_s, np.arange(0, len(edges_s) - 1 + 1e-6, beats_per_step))
    chroma = pool_chroma(batch.streams["chroma"][row], frame_edges_s=frame_edges_s, edges_s=edges_s)
    return BeatChroma(chroma, edges_s)


def compute_frame_edges(starts_s: Array) -> Array:
    """Append the end time of the last frame or segment, assuming that it has the mean duration."""
    if len(starts_s) < 2:
        return np.arange(len(starts_s) + 1) * DEFAULT_BEAT_PERIOD_S
    starts_s = starts_s.astype(np.float64)
    return np.append(starts_s, starts_s[-1] + (starts_s[-1] - starts_s[0]) / (len(starts_s) - 1))


def compute_beat_edges(beats_s: Array, *, duration_s: float) -> Array:
    """Extend `beats_s` over `duration_s`, filling gaps at the median beat period."""
    beats_s = np.unique(beats_s[(beats_s >= 0) & (beats_s <= duration_s)]).astype(np.float64)
    if len(beats_s) < _MIN_BEATS:
        return np.arange(0, duration_s + 1e-6, DEFAULT_BEAT_PERIOD_S)
    intervals_s, period_s = np.diff(beats_s), estimate_beat_period_s(beats_s)
    beat_indices = np.concatenate([[0], np.cumsum(np.maximum(np.round(intervals_s / period_s), 1))])
    leading_s = beats_s[0] - period_s * np.arange(beats_s[0] // period_s, 0, -1)
    inner_s = np.interp(np.arange(beat_indices[-1] + 1), beat_indices, beats_s)
    trailing_s = beats_s[-1] + period_s * np.arange(1, (duration_s - beats_s[-1]) // period_s + 1)
    return np.concatenate([leading_s, inner_s, trailing_s])


def estimate_beat_period_s(beats_s: Array) -> float:
    """Return the median inter-beat interval, or `DEFAULT_BEAT_PERIOD_S` for too few beats."""
    beats_s = np.unique(beats_s)
    if len(beats_s) < _MIN_BEATS:
        return DEFAULT_BEAT_PERIOD_S
    return float(np.median(np.diff(beats_s)))


def pool_chroma(chroma: Array, *, frame_edges_s: Array, edges_s: Array) -> Array:
    """Average (n_frames, 12) `chroma` between `edges_s`, weighting each frame by its overlap."""
    sums = integrate_frames(chroma, frame_edges_s=frame_edges_s, edges_s=edges_s)
    return (sums / np.maximum(sums.max(axis=1, keepdims=True), 1e-6)).astype(np.float32)


def integrate_frames(frames: Array, *, frame_edges_s: Array, edges_s: Array) -> Array:
    """Integrate piecewise constant (n_frames, n_features) `frames` between consecutive `edges_s`.

    For `edges_s` of shape (..., n_intervals + 1), returns (..., n_intervals, n_features).
    """
    integral = np.zeros((len(frames) + 1, frames.shape[1]))
    integral[1:] = frames
    integral[1:] *= np.diff(frame_edges_s)[:, None]
    np.cumsum(integral, axis=0, out=integral)
    positions = np.interp(edges_s, frame_edges_s, np.arange(len(frame_edges_s)))
    return np.diff(interpolate_rows(integral, positions), axis=-2)


def interpolate_rows(rows: Array, positions: Array) -> Array:
    """Interpolate `rows` linearly along axis 0, at `positions` in [0, len(rows) - 1]."""
    indices = positions.astype(np.int64)
    fractions = (positions - indices).astype(rows.dtype)
    lower, result = rows.take(indices, axis=0), rows.take(indices + 1, axis=0, mode="clip")
    result -= lower
    result *= fractions.reshape(*positions.shape, *[1] * (rows.ndim - 1))
    result += lower
    return result
