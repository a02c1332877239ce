"""Tuning-corrected pitch-class profiles from spectral peaks, after Gómez (2006)."""

from functools import cache

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array
from msdmine.features.config import AudioFeatureConfig

_BINS_PER_SEMITONE = 3  # Resolution before the tuning is estimated.
_N_FINE_BINS = 12 * _BINS_PER_SEMITONE
_C0_HZ = 440 * 2 ** (-57 / 12)
_MIN_HZ, _MAX_HZ = 50.0, 3500.0
# Gaussian weighting of peaks: low ones are poorly resolved, and high ones are mostly overtones.
_WEIGHT_CENTER_HZ, _WEIGHT_STD_OCTAVES = 400.0, 1.6
_MIN_PEAK_MAGNITUDE = 1e-4
_MAX_PEAK_OFFSET = 0.7  # From a peak's FFT bin to its interpolated frequency, in bins.


def compute_fine_chroma(magnitude: Array, config: AudioFeatureConfig) -> Array:
    """Sum the peaks of (n_bins, n_frames) `magnitude` into (36, n_frames) third-semitone bins."""
    profile = np.zeros((_N_FINE_BINS, magnitude.shape[1]), np.float32)
    _accumulate_peaks(magnitude, *_get_bin_tables(config), profile)
    return profile


def fold_chroma(blocks: list[Array]) -> Array:
    """Reduce one recording's `compute_fine_chroma` blocks to (n_frames, 12), starting at C.

    Semitones are centered on the estimated tuning. Each frame is normalized to a maximum of 1,
    and a silent frame is all zeros.
    """
    totals = np.sum([block.sum(axis=1) for block in blocks], axis=0)
    tuning_histogram = totals.reshape(12, _BINS_PER_SEMITONE).sum(axis=0)
    phasors = np.exp(2j * np.pi * np.arange(_BINS_PER_SEMITONE) / _BINS_PER_SEMITONE)
    tuning = np.angle(tuning_histogram @ phasors) / (2 * np.pi)  # Circular mean, in semitones.
    fine_pitches = np.arange(_N_FINE_BINS) / _BINS_PER_SEMITONE
    distances = (np.arange(12)[:, None] + tuning - fine_pitches + 6) % 12 - 6
    weights = (np.cos(np.pi / 2 * np.minimum(np.abs(distances) * 1.5, 1)) ** 2).astype(np.float32)
    chroma = np.concatenate([weights @ block for block in blocks], axis=1)
    chroma /= np.maximum(chroma.max(axis=0), np.float32(1e-6))
    return np.ascontiguousarray(chroma.T)


@cache
def _get_bin_tables(config: AudioFeatureConfig) -> tuple[int, Array, Array]:
    """Return the first FFT bin in range, and each bin's weight and pitch in fine bins above C0."""
    bin_hz = config.sample_rate / config.window
    first_bin = max(int(_MIN_HZ / bin_hz), 1)
    hz = np.arange(first_bin, min(_MAX_HZ / bin_hz, config.window // 2)) * bin_hz
    weights = np.exp(-0.5 * (np.log2(hz / _WEIGHT_CENTER_HZ) / _WEIGHT_STD_OCTAVES) ** 2)
    pitches = _N_FINE_BINS * np.log2(hz / _C0_HZ)
    return first_bin, weights.astype(np.float32), pitches.astype(np.float32)


@kernel
def _accumulate_peaks(
    magnitude: Array, first_bin: int, weights: Array, bin_pitches: Array, profile: Array
) -> None:
    """Add each peak to the two fine bins nearest its interpolated frequency."""
    n_frames = magnitude.shape[1]
    heights, peak_pitches = np.empty(n_frames, np.float32), np.empty(n_frames, np.float32)
    zero, one, two = np.float32(0), np.float32(1), np.float32(2)
    for i in range(len(weights)):
        k, weight, bin_pitch = first_bin + i, weights[i], bin_pitches[i]
        slope = np.float32(_N_FINE_BINS / np.log(2) / k)  # Fine bins per FFT bin.
        # Non-peaks get height 0 instead of being skipped, so that the loop vectorizes.
        for frame in range(n_frames):
            below, center, above = (
                magnitude[k - 1, frame],
                magnitude[k, frame],
                magnitude[k + 1, frame],
            )
            is_peak = center > max(below, above, np.float32(_MIN_PEAK_MAGNITUDE))
            heights[frame] = weight * center if is_peak else zero
            offset = two * (above - below) / (below + two * center + above)  # Exact for Hann.
            peak_pitches[frame] = bin_pitch + slope * offset * (one - offset / np.float32(2 * k))
        radius = _MAX_PEAK_OFFSET * slope
        for pitch in range(int(bin_pitch - radius), int(bin_pitch + radius) + 2):
            fine_bin = np.uint32(pitch % _N_FINE_BINS)
            for frame in range(n_frames):
                fraction = max(one - abs(peak_pitches[frame] - np.float32(pitch)), zero)
                profile[fine_bin, frame] += heights[frame] * fraction
