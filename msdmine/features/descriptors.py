"""A fixed-length descriptor vector per track, in named blocks, that needs no fitted model.

Classifiers and similarity search both use these vectors. Only the `level` block depends on a
recording's gain, and the `harmony` and `rhythm` blocks are transposition-invariant.
"""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array

_DYNAMIC_RANGE_DB = 50.0  # Frames further below the loudest frame are treated as silent.
_MAX_COEFFICIENTS = 20
_MAX_DELTA_COEFFICIENTS = 12
_N_OCTAVES = 7
_HALF_BEAT_LAGS = np.array([0, 1, 2, 3, 4, 6, 8, 16, 32])


def compute_descriptors(batch: Batch, *, start: float = 0.0, stop: float = 1.0) -> Array:
    """Describe each track between the fractions `start` and `stop` of its frames.

    Returns finite (n_tracks, n_features) float32. `get_descriptor_layout` names the columns.
    """
    return np.hstack(list(_compute_blocks(batch, start, stop).values()), dtype=np.float32)


def get_descriptor_layout(batch: Batch) -> dict[str, slice]:
    """Return the columns of each block. They depend only on the widths of `batch`'s streams."""
    empty_blocks = _compute_blocks(batch.take(slice(0)), 0, 1)
    widths = [block.shape[1] for block in empty_blocks.values()]
    return dict(zip(empty_blocks, _to_slices(widths), strict=True))


class _ChannelLayout(NamedTuple):
    """Row ranges in a track's (n_channels, n_frames) matrix. `shape` starts with the loudness."""

    timbre: slice
    shape: slice
    harmony: slice
    chroma: slice

    @classmethod
    def from_batch(cls, batch: Batch) -> Self:
        n_timbre = min(batch.streams[batch.timbre_stream].values.shape[1], _MAX_COEFFICIENTS)
        n_shape = batch.streams["spectral"].values.shape[1] if batch.has_audio else 3
        return cls(*_to_slices([n_timbre, 1 + n_shape, 8, 12]))


@dataclass(frozen=True)
class _TrackStatistics:
    """Raw statistics with a leading track axis. They are zero for a track without frames."""

    level: Array  # Peak loudness in dB, and the fraction of non-silent frames.
    means: Array
    moments: Array
    haar_magnitudes: Array
    covariance: Array
    delta_covariance: Array
    tempo: Array  # Mean and standard deviation of log(beat period / 0.5 s).
    beat_autocovariance: Array

    @classmethod
    def allocate_zeros(cls, n_tracks: int, layout: _ChannelLayout) -> Self:
        def allocate_field(*shape: int) -> Array:
            return np.zeros((n_tracks, *shape), np.float32)

        n_channels, n_deltas = layout.chroma.stop, min(layout.timbre.stop, _MAX_DELTA_COEFFICIENTS)
        return cls(
            level=allocate_field(2),
            means=allocate_field(n_channels),
            moments=allocate_field(layout.harmony.stop, 4),
            haar_magnitudes=allocate_field(n_channels, _N_OCTAVES),
            covariance=allocate_field(layout.shape.stop, layout.shape.stop),
            delta_covariance=allocate_field(n_deltas, n_deltas),
            tempo=allocate_field(2),
            beat_autocovariance=allocate_field(n_channels, len(_HALF_BEAT_LAGS)),
        )


def _compute_blocks(batch: Batch, start: float, stop: float) -> dict[str, Array]:
    layout = _ChannelLayout.from_batch(batch)
    statistics = _TrackStatistics.allocate_zeros(len(batch), layout)
    for track, row in enumerate(batch.rows):
        times_s = batch.get_frame_times_s(track)
        frames = slice(int(start * len(times_s)), int(np.ceil(stop * len(times_s))))
        if frames.start < frames.stop:
            times_s = times_s[frames].astype(np.float32)
            channels = _gather_channels(batch, row, frames, times_s, layout)
            _measure_frames(channels, layout, statistics, track)
            _measure_beats(channels, times_s, batch.streams["beats"][row], statistics, track)
    return _assemble_blocks(statistics, layout)


def _gather_channels(
    batch: Batch, row: int, frames: slice, times_s: Array, layout: _ChannelLayout
) -> Array:
    """Return one track as (n_channels, n_frames), so that loops over frames vectorize."""
    from msdmine.features.descriptor_kernels import measure_harmony

    channels = np.empty((layout.chroma.stop, len(times_s)), np.float32)
    channels[layout.timbre] = batch.streams[batch.timbre_stream][row][frames, layout.timbre].T
    channels[layout.chroma] = batch.streams["chroma"][row][frames].T
    measure_harmony(channels[layout.chroma], channels[layout.harmony])
    shape, loudness = channels[layout.shape], batch.streams["loudness"][row][frames]
    if batch.has_audio:
        shape[0], shape[1:] = loudness, batch.streams["spectral"][row][frames].T
        log_scaled, offset = shape[1:3], 0.1  # Onset strengths.
    else:
        peak_db, attack_s, start_db = loudness.T
        shape[0], shape[1], shape[2] = peak_db, peak_db - start_db, attack_s
        shape[3, :-1], shape[3, -1] = times_s[1:] - times_s[:-1], 0.25
        log_scaled, offset = shape[2:], 0.01  # Attack times and segment durations.
    np.log(np.maximum(log_scaled, 0) + offset, out=log_scaled)
    return channels


def _measure_frames(
    channels: Array, layout: _ChannelLayout, statistics: _TrackStatistics, track: int
) -> None:
    """Fill row `track` of the statistics that are computed over non-silent frames."""
    from msdmine.features import descriptor_kernels as kernels

    loudness_db = channels[layout.shape.start]
    peak_db = loudness_db.max()
    nonsilent_frames = np.flatnonzero(loudness_db >= peak_db - _DYNAMIC_RANGE_DB)
    n_frames = len(nonsilent_frames)
    statistics.level[track] = peak_db, n_frames / len(loudness_db)
    centered = np.empty((len(channels), n_frames), np.float32)
    kernels.center_channels(channels, nonsilent_frames, centered, statistics.means[track])
    kernels.compute_moments(centered[: layout.harmony.stop], statistics.moments[track])
    timbre_and_shape = centered[: layout.shape.stop]
    statistics.covariance[track] = timbre_and_shape @ timbre_and_shape.T / n_frames
    coefficients = centered[: statistics.delta_covariance.shape[1]]
    deltas = coefficients[:, 1:] - coefficients[:, :-1]
    statistics.delta_covariance[track] = deltas @ deltas.T / n_frames
    kernels.compute_haar_magnitudes(centered, statistics.haar_magnitudes[track])


def _measure_beats(
    channels: Array, times_s: Array, beats_s: Array, statistics: _TrackStatistics, track: int
) -> None:
    """Fill row `track` of the beat-synchronous statistics, given at least four beats."""
    from msdmine.features import descriptor_kernels as kernels

    beats_s = beats_s[(beats_s >= times_s[0]) & (beats_s <= times_s[-1])].astype(np.float32)
    if len(beats_s) < 4:
        return
    log_periods = np.log(np.abs(beats_s[1:] - beats_s[:-1]) + 1e-3)
    mean = log_periods.sum() / len(log_periods)
    residuals = log_periods - mean
    statistics.tempo[track] = mean - np.log(0.5), np.sqrt(residuals @ residuals / len(residuals))
    frames = np.empty(2 * len(beats_s) - 1, np.int64)
    kernels.find_half_beat_frames(times_s, beats_s, frames)
    centered = np.empty((len(channels), len(frames)), np.float32)
    kernels.center_channels(channels, frames, centered, np.empty(len(channels), np.float32))
    kernels.compute_autocovariance(centered, _HALF_BEAT_LAGS, statistics.beat_autocovariance[track])


def _assemble_blocks(statistics: _TrackStatistics, layout: _ChannelLayout) -> dict[str, Array]:
    timbre, shape, harmony, chroma = layout
    peak_db, nonsilent_fraction = statistics.level.T
    means, autocovariance = statistics.means.copy(), statistics.beat_autocovariance
    means[:, shape.start] -= peak_db
    mean_chroma = means[:, chroma]
    modulation_channels = np.r_[1 : min(timbre.stop, 8), shape]

    def describe_distribution(rows: slice) -> Array:
        """Return means, log standard deviations, and three robust measures of tails and skew."""
        squares, magnitudes, signed_squares, signs = np.moveaxis(statistics.moments[:, rows], 2, 0)
        std = np.sqrt(squares) + 1e-3
        tails, skew = magnitudes / std, signed_squares / std**2
        return _concatenate_columns(means[:, rows], np.log(std), tails, skew, signs)

    return {
        "level": _concatenate_columns(means[:, 0], peak_db),
        "timbre": describe_distribution(timbre)[:, 1:],  # The mean of c0 is in `level`.
        "covariance": _compute_matrix_log(statistics.covariance[:, timbre, timbre], 0.1),
        "deltas": _compute_matrix_log(statistics.delta_covariance, 0.1),
        "shape": _concatenate_columns(describe_distribution(shape), nonsilent_fraction),
        "coupling": _compute_matrix_log(statistics.covariance[:, shape, shape], 0.01),
        "modulation": _normalize_modulation(statistics.haar_magnitudes[:, modulation_channels]),
        "harmony": _concatenate_columns(
            describe_distribution(harmony),
            np.abs(np.fft.rfft(mean_chroma)[:, 1:]),
            np.sort(mean_chroma)[:, [0, 3, 6, 9, 11]],
            _normalize_modulation(statistics.haar_magnitudes[:, chroma].sum(axis=1)),
        ),
        "rhythm": _concatenate_columns(
            statistics.tempo[:, 0],
            np.log(statistics.tempo[:, 1] + 0.003),
            _to_autocorrelation(autocovariance[:, 1 : timbre.stop].sum(axis=1)),
            _to_autocorrelation(autocovariance[:, chroma].sum(axis=1)),
            _to_autocorrelation(autocovariance[:, shape.start : shape.start + 2]),
        ),
    }


def _to_slices(widths: list[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]


def _concatenate_columns(*arrays: Array) -> Array:
    """Flatten each (n_tracks, ...) array to (n_tracks, n) in Fortran order, and concatenate."""
    return np.hstack(
        [array.reshape(len(array), math.prod(array.shape[1:]), order="F") for array in arrays]
    )


def _normalize_modulation(haar_magnitudes: Array) -> Array:
    """Return the logarithm of each octave's fraction of the modulation energy."""
    energies = haar_magnitudes**2 + 1e-8
    return _concatenate_columns(np.log(energies / energies.sum(axis=-1, keepdims=True) + 1e-3))


def _to_autocorrelation(autocovariance: Array) -> Array:
    return _concatenate_columns(autocovariance[..., 1:] / (autocovariance[..., :1] + 1e-6))


def _compute_matrix_log(covariances: Array, ridge: float) -> Array:
    """Return the upper triangles of matrix logarithms (Arsigny, Fillard, Pennec and Ayache)."""
    values, vectors = np.linalg.eigh(covariances)
    logarithms = (vectors * np.log(np.maximum(values, 0) + ridge)[:, None]) @ vectors.mT
    return logarithms[:, *np.triu_indices(covariances.shape[1])]
