"""Change-point detection in long recordings, and clustering of the resulting segments.

As in Ellis and Lee's (2004) work on audio logs, frames are pooled into one-second windows, and
segments of those are modeled as Gaussians. Only the pooled features are retained in memory.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array
from msdmine.features.config import AudioFeatureConfig
from msdmine.features.mel import compute_cepstrum, iter_mfcc_blocks
from msdmine.models.dct import get_dct_basis

SILENT = -1

_N_BANDS, _N_COEFFICIENTS = 24, 13
_SILENCE_DB = -48  # The maximum band level of white noise at -70 dBFS.
_MAX_SEGMENT_WINDOWS = 300  # A longer segment is split, then merged again by the clustering.
_BOUNDARY_PENALTY = 2.0  # In nats per feature.
_MAX_GROUP_DISTANCE = 0.04  # Bhattacharyya distance per feature.


@dataclass(frozen=True)
class Segmentation:
    """Segment `i` spans the frames `edges[i]:edges[i + 1]`.

    `groups` are numbered from 0 in order of first appearance, or are `SILENT`. Adjacent segments
    have different groups.
    """

    edges: Array
    groups: Array


@dataclass(frozen=True)
class PooledFeatures:
    """Features of a recording in consecutive windows of about one second.

    Attributes
    ----------
    features : (n_windows, n_features)
        Scaled so that 1 is the smallest relevant difference.
    silent_mask : (n_windows,)
    """

    features: Array
    silent_mask: Array
    frames_per_window: int
    n_frames: int


def pool_samples(blocks: Iterable[Array], config: AudioFeatureConfig) -> PooledFeatures:
    """Apply `pool_mfcc` to consecutive `blocks` of samples at `config.sample_rate`."""
    return pool_mfcc(iter_mfcc_blocks(blocks, config), config)


def pool_mfcc(mfcc_blocks: Iterable[Array], config: AudioFeatureConfig) -> PooledFeatures:
    """Describe each window by its MFCCs' mean, standard deviation and mean absolute delta."""
    window_frames = max(round(config.frame_rate_hz), 2)
    pending, pooled, n_frames = np.empty((0, _N_BANDS), np.float32), [], 0
    for block in mfcc_blocks:
        n_frames += len(block)
        pending = np.concatenate([pending, block @ _get_band_projection(config)])
        if n_complete := len(pending) // window_frames * window_frames:
            windows = pending[:n_complete].reshape(-1, window_frames, _N_BANDS)
            pooled.append(_describe_windows(windows))
            pending = pending[n_complete:]
    if not pooled:
        pooled.append(_describe_windows(np.resize(pending, (1, window_frames, _N_BANDS))))
    features, silent_mask = map(np.concatenate, zip(*pooled, strict=True))
    return PooledFeatures(features, silent_mask, window_frames, n_frames)


def find_segments(
    pooled: PooledFeatures, *, min_windows: int, sensitivity: float = 1.0
) -> Segmentation:
    """Split a recording into segments of at least `min_windows` windows, and group similar ones.

    A higher `sensitivity` gives more boundaries and more groups.
    """
    features = pooled.features - pooled.features.mean(axis=0, dtype=np.float64)
    cumulative_moments = np.zeros((len(features) + 1, 2, features.shape[1]))
    cumulative_moments[1:, 0], cumulative_moments[1:, 1] = features, features**2
    np.cumsum(cumulative_moments, axis=0, out=cumulative_moments)
    penalty = _BOUNDARY_PENALTY * features.shape[1] / sensitivity
    edges = _find_boundaries(cumulative_moments, min(min_windows, len(features)), penalty)

    lengths = np.diff(edges)
    silent_counts = np.add.reduceat(pooled.silent_mask, edges[:-1], dtype=np.int64)
    nonsilent_mask = silent_counts < 0.8 * lengths
    # A window that straddles a boundary resembles neither side, and would create a spurious group.
    margins = (lengths > 2).astype(np.int64)
    moments = cumulative_moments[edges[1:] - margins] - cumulative_moments[edges[:-1] + margins]
    inner_lengths = lengths - 2 * margins
    groups = np.full(len(lengths), SILENT)
    groups[nonsilent_mask] = _cluster_segments(
        moments[nonsilent_mask], inner_lengths[nonsilent_mask], _MAX_GROUP_DISTANCE / sensitivity
    )
    is_group_change = np.diff(groups, prepend=SILENT - 1) != 0
    start_frames = edges[:-1][is_group_change] * pooled.frames_per_window
    return Segmentation(np.append(start_frames, pooled.n_frames), groups[is_group_change])


@cache
def _get_band_projection(config: AudioFeatureConfig) -> Array:
    """Return the matrix that maps MFCCs of any `config` to `_N_BANDS` mean mel levels in dB."""
    basis = compute_cepstrum(np.eye(config.mel_bands, dtype=np.float32), config)
    inverse = np.linalg.pinv(basis, rtol=1e-4)
    return inverse.repeat(_N_BANDS, axis=1).reshape(len(inverse), _N_BANDS, -1).mean(axis=2)


def _describe_windows(levels: Array) -> tuple[Array, Array]:
    """Return the features and silent mask of (n_windows, n_frames, _N_BANDS) `levels`."""
    cepstra = get_dct_basis(_N_BANDS, _N_COEFFICIENTS).T @ levels.mT
    means, mean_deltas = cepstra.mean(axis=2), np.abs(np.diff(cepstra)).mean(axis=2)
    dispersions = np.hstack([cepstra.std(axis=2), mean_deltas])
    silent_mask = levels.max(axis=(1, 2)) < _SILENCE_DB
    means[silent_mask], dispersions[silent_mask] = 0, 0
    means[silent_mask, 0] = -100
    means[:, 0] /= 4  # Within a segment, loudness varies more than spectral shape.
    return np.hstack([means / 0.5, np.log(dispersions + 0.1) / 0.2]), silent_mask


def _cluster_segments(moments: Array, lengths: Array, max_distance: float) -> Array:
    """Assign segments, longest first, to the nearest group within `max_distance` or a new one."""
    groups = np.empty(len(lengths), np.int64)
    group_moments, group_lengths, n_groups = np.zeros_like(moments), np.zeros(len(lengths)), 0
    means, variances = np.zeros((2, len(lengths), moments.shape[2]))
    for segment in np.argsort(-lengths, kind="stable"):
        mean, variance = _estimate_gaussian(moments[segment], lengths[segment])
        mean_variances = (variances[:n_groups] + variance) / 2
        distances = (means[:n_groups] - mean) ** 2 / mean_variances / 8
        distances += np.log(mean_variances**2 / (variances[:n_groups] * variance)) / 4
        group = groups[segment] = np.append(distances.mean(axis=1), max_distance).argmin()
        n_groups += group == n_groups
        group_moments[group] += moments[segment]
        group_lengths[group] += lengths[segment]
        means[group], variances[group] = _estimate_gaussian(
            group_moments[group], group_lengths[group]
        )
    first_occurrences = np.unique(groups, return_index=True)[1]
    return first_occurrences.argsort().argsort()[groups]


def _estimate_gaussian(moments: Array, count: float) -> tuple[Array, Array]:
    """Return the mean and variance from sums and sums of squares. Adds 1 as regularization."""
    mean, mean_square = moments / count
    return mean, 1 + mean_square - mean**2


def _find_boundaries(cumulative_moments: Array, min_length: int, penalty: float) -> Array:
    """Return the window indices of the optimal segment edges, including both ends."""
    max_length = max(_MAX_SEGMENT_WINDOWS, 2 * min_length)
    starts = _find_optimal_starts(cumulative_moments, min_length, max_length, penalty)
    edges = [len(starts) - 1]
    while edges[-1]:
        edges.append(starts[edges[-1]])
    return np.array(edges[::-1])


@kernel
def _find_optimal_starts(sums: Array, min_length: int, max_length: int, penalty: float) -> Array:
    """Return, for each prefix, the start of the last segment in its optimal segmentation.

    This is optimal partitioning (Jackson et al., 2005) with one diagonal Gaussian per segment.
    `sums` holds (n_windows + 1, 2, n_features) cumulative sums and sums of squares.
    """
    costs, starts = np.full(len(sums), np.inf), np.zeros(len(sums), np.int64)
    costs[0] = 0
    for stop in range(min_length, len(sums)):
        for start in range(max(stop - max_length, 0), stop - min_length + 1):
            inverse_length, determinant = 1 / (stop - start), 1.0
            for feature in range(sums.shape[2]):
                mean = (sums[stop, 0, feature] - sums[start, 0, feature]) * inverse_length
                mean_square = (sums[stop, 1, feature] - sums[start, 1, feature]) * inverse_length
                determinant *= 1 + mean_square - mean * mean
            cost = costs[start] + (stop - start) * np.log(determinant) / 2 + penalty
            if cost < costs[stop]:
                costs[stop], starts[stop] = cost, start
    return starts
