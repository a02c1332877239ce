"""Comparison of the chroma of two aligned tracks, which tells a copy from another mix.

Signatures and fingerprints survive the removal of one part, such as the lead voice. That changes
the chroma far more than a codec, a gain or a sample rate does.
"""

import numpy as np

from msdmine.core.ragged import Array

MAX_COPY_RESIDUAL = 0.4

_WINDOW_S = 0.37  # Averaging suppresses coding noise and misalignment by part of a frame.
_WINDOWS_PER_BLOCK = 16
_MAX_BLOCKS = 9
_MIN_ENERGY = 0.05  # The chroma of a drone or of noise hardly varies, except by coding noise.
_MAX_SPEED_DRIFT = 0.002
_TOLERANCE_S = 0.06  # Of the offset.


def compute_chroma_residual(
    first: Array, second: Array, overlap: Array, frame_rate_hz: float
) -> float:
    """Return the RMS difference of two (n_frames, 12) chromagrams, relative to their variation.

    It is the median over blocks of the span of `overlap`, an `OVERLAP_DTYPE` record. Each block is
    aligned separately, to allow for speed drift. A span shorter than one block gives 0.
    """
    window = max(round(_WINDOW_S * frame_rate_hz), 1)
    block_length = window * _WINDOWS_PER_BLOCK
    offset, start, stop = (
        round(float(overlap[name]) * frame_rate_hz) for name in ("offset_s", "start_s", "end_s")
    )
    start, stop = max(start, -offset, 0), min(stop, len(first), len(second) - offset)
    block_count = min((stop - start) // block_length, _MAX_BLOCKS)
    if block_count < 1:
        return 0.0
    max_lag = round(_TOLERANCE_S * frame_rate_hz + _MAX_SPEED_DRIFT * (stop - start))
    lags = np.arange(-max_lag, max_lag + 1)
    residuals = []
    for block_start in np.linspace(start, stop - block_length, block_count).astype(int):
        edges = block_start + window * np.arange(_WINDOWS_PER_BLOCK + 1)
        reference = _average_windows(first, edges)
        candidates = _average_windows(second, edges + offset + lags[:, None])
        errors = np.square(candidates - reference).sum(axis=(1, 2))
        energies = (np.square(candidates).sum(axis=(1, 2)) + np.square(reference).sum()) / 2
        residuals.append(np.sqrt(errors / (energies + _MIN_ENERGY)).min())
    return float(np.median(residuals))


def _average_windows(chroma: Array, edges: Array) -> Array:
    """Return the centered (..., n_windows, 12) means between the frame indices `edges`."""
    edges = edges.clip(0, len(chroma))
    start = edges.min()
    sums = np.zeros((edges.max() - start + 1, chroma.shape[1]), np.float32)
    np.cumsum(chroma[start : edges.max()], axis=0, dtype=np.float32, out=sums[1:])
    windows = np.diff(sums[edges - start], axis=-2) / np.diff(edges).clip(min=1)[..., None]
    return windows - windows.mean(axis=-2, keepdims=True)
