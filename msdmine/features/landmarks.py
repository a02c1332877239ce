"""Fingerprint landmarks: spectral peaks that are robust to noise and lossy coding (Wang, 2003)."""

import math
from typing import NamedTuple, Self

import numpy as np

from msdmine.core.ragged import Array

N_BINS = 512

_WINDOW_S = 2048 / 22050
_MIN_BIN = 6
_BIN_RADIUS, _FRAME_RADIUS = 3, 4  # A peak is the maximum of this neighborhood.
_RANK_RADIUS_FRAMES = 22  # About half a second.
_MAX_RANK = 36  # Exclusive.
_MIN_PEAK_HEIGHT = 1e-5


class Landmarks(NamedTuple):
    """Peaks sorted by frame. A rank is the number of stronger peaks in the surrounding second."""

    frames: Array
    bins: Array
    ranks: Array

    @classmethod
    def from_stream(cls, stream: Array) -> Self:
        frames, codes = stream.T.astype(np.int64)
        return cls(frames, codes % N_BINS, codes // N_BINS)

    def to_stream(self) -> Array:
        """Return the (n_peaks, 2) int32 stream."""
        return np.column_stack([self.frames, self.ranks * N_BINS + self.bins]).astype(np.int32)

    def select_peaks(self, indices: Array | slice) -> Self:
        return type(self)(self.frames[indices], self.bins[indices], self.ranks[indices])


def get_frame_rate_hz(sample_rate: int) -> float:
    """Return the landmark frame rate: 43 Hz for a `sample_rate` of 22,050 Hz."""
    return sample_rate / (_get_window_length(sample_rate) // 4)


class LandmarkExtractor:
    """A `StreamingExtractor` for the stream that `Landmarks.from_stream` reads."""

    def __init__(self, sample_rate: int) -> None:
        from msdmine.features.stft import Stft  # Imports numba, which readers of the stream avoid.

        window = _get_window_length(sample_rate)
        self._stft = Stft(window, window // 4)
        # Weighting power by frequency whitens pink noise, so rank predicts robustness to it.
        bins = np.arange(N_BINS, dtype=np.float32)[:, None]
        self._weights = np.where(bins >= _MIN_BIN, bins, 0)
        self._overlap = np.zeros((N_BINS, 2 * _FRAME_RADIUS), np.float32)
        self._n_frames = 0
        self._peaks: list[tuple[Array, Array, Array]] = []

    def push(self, samples: Array) -> None:
        for power in self._stft.push(samples):
            self._collect_peaks(power.T[:N_BINS])

    def finish(self) -> Array:
        from msdmine.features.landmark_kernels import rank_peaks

        for power in self._stft.finish():
            self._collect_peaks(power.T[:N_BINS])
        self._collect_peaks(np.zeros((N_BINS, _FRAME_RADIUS), np.float32))
        frames, bins, heights = map(np.concatenate, zip(*self._peaks, strict=True))
        ranks = rank_peaks(frames, heights, _RANK_RADIUS_FRAMES)
        return Landmarks(frames, bins, ranks).select_peaks(ranks < _MAX_RANK).to_stream()

    def _collect_peaks(self, power: Array) -> None:
        """Record the peaks of (N_BINS, n_frames) `power`, delayed by `_FRAME_RADIUS` frames."""
        n_overlap, n_frames = 2 * _FRAME_RADIUS, power.shape[1]
        width = n_overlap + n_frames
        # The padding row allows both maximum filters to run on the flattened array.
        weighted = np.zeros((N_BINS + 1, width), np.float32)
        weighted[:N_BINS, :n_overlap] = self._overlap
        np.multiply(power, self._weights, out=weighted[:N_BINS, n_overlap:])
        maxima = compute_running_max(weighted.ravel(), n_overlap + 1)
        maxima = compute_running_max(maxima, 2 * _BIN_RADIUS + 1, stride=width)
        centers = weighted.ravel()[_BIN_RADIUS * width + _FRAME_RADIUS :][: len(maxima)]
        indices = np.flatnonzero(centers == maxima)
        indices = indices[(centers[indices] > _MIN_PEAK_HEIGHT) & (indices % width < n_frames)]
        indices = indices[np.argsort((indices % width).astype(np.uint16), kind="stable")]
        bins, frames = np.divmod(indices.astype(np.int32), width)
        frames += self._n_frames - _FRAME_RADIUS
        self._peaks.append((frames, bins + _BIN_RADIUS, centers[indices]))
        self._overlap = weighted[:N_BINS, n_frames:]
        self._n_frames += n_frames


def compute_running_max(values: Array, length: int, *, stride: int = 1) -> Array:
    """Return the maximum of each complete window of `length` values that are `stride` apart.

    Doubling the window takes log2(length) vectorized passes, which is several times faster than
    SciPy's `maximum_filter1d` for short windows.
    """
    current_length = 1
    while current_length < length:
        step = min(current_length, length - current_length)
        values = np.maximum(values[: -step * stride], values[step * stride :])
        current_length += step
    return values


def _get_window_length(sample_rate: int) -> int:
    return 2 ** round(math.log2(_WINDOW_S * sample_rate))
