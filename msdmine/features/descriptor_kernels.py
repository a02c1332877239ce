"""Compiled loops for `descriptors`. `channels` is always (n_channels, n_frames) float32."""

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array

# DFT bins 1 to 6 of a chroma vector, one per interval cycle: real parts, then imaginary parts.
_CHROMA_DFT = np.exp(2j * np.pi / 12 * np.outer(np.arange(1, 7), np.arange(12)))
_CHROMA_BASIS = np.concatenate([_CHROMA_DFT.real, _CHROMA_DFT.imag]).astype(np.float32)


def measure_harmony(chroma: Array, harmony: Array) -> None:
    """L1-normalize (12, n_frames) `chroma` in place, and fill (8, n_frames) `harmony`.

    The rows are transposition-invariant: six DFT magnitudes, the maximum chroma value, and the
    L1 distance from the previous frame.
    """
    chroma *= 1 / (chroma.sum(axis=0) + 1e-6)
    _fill_harmony(chroma, _CHROMA_BASIS @ chroma, harmony)


@kernel
def _fill_harmony(chroma: Array, spectrum: Array, harmony: Array) -> None:
    n_frames = chroma.shape[1]
    for k in range(6):
        real, imaginary, magnitude = spectrum[k], spectrum[6 + k], harmony[k]
        for i in range(n_frames):
            magnitude[i] = np.sqrt(real[i] * real[i] + imaginary[i] * imaginary[i])
    maximum, change = harmony[6], harmony[7]
    for i in range(n_frames):
        maximum[i] = change[i] = 0
    for pitch_class in range(12):
        row = chroma[pitch_class]
        for i in range(n_frames):
            maximum[i] = max(maximum[i], row[i])
        for i in range(n_frames - 1):
            change[i + 1] += abs(row[i + 1] - row[i])


@kernel
def center_channels(channels: Array, frames: Array, centered: Array, means: Array) -> None:
    """Fill `means` with the means of `channels[:, frames]`, and `centered` with the residuals."""
    for channel in range(len(channels)):
        source, target = channels[channel], centered[channel]
        first = source[frames[0]]  # Subtracted first, so that a constant row is exactly zero.
        for i in range(len(frames)):
            target[i] = source[np.uint64(frames[i])] - first
        total = np.float32(0)
        for i in range(len(frames)):
            total += target[i]
        offset = total / np.float32(len(frames))
        for i in range(len(frames)):
            target[i] -= offset
        means[channel] = first + offset


@kernel
def compute_moments(channels: Array, moments: Array) -> None:
    """Fill (n_channels, 4) `moments` with the means of x**2, |x|, x|x| and a soft sign of x."""
    for channel in range(len(channels)):
        row = channels[channel]
        squares = magnitudes = signed_squares = signs = np.float32(0)
        for i in range(len(row)):
            squares += row[i] * row[i]
            magnitudes += abs(row[i])
            signed_squares += row[i] * abs(row[i])
            signs += min(max(row[i] * np.float32(100), np.float32(-1)), np.float32(1))
        for column, total in enumerate((squares, magnitudes, signed_squares, signs)):
            moments[channel, column] = total / len(row)


@kernel
def compute_haar_magnitudes(channels: Array, magnitudes: Array) -> None:
    """Fill (n_channels, n_octaves) `magnitudes` with mean absolute undecimated Haar coefficients.

    Octave 0 is the frame-to-frame difference. Overwrites `channels`.
    """
    scratch = np.empty(channels.shape[1], np.float32)
    for channel in range(len(channels)):
        row, smoothed = channels[channel], scratch
        for octave in range(magnitudes.shape[1]):
            shifted, total = row[1 << octave :], np.float32(0)
            for i in range(len(shifted)):
                total += abs(shifted[i] - row[i])
                smoothed[i] = (shifted[i] + row[i]) * np.float32(0.5)
            magnitudes[channel, octave] = total / max(len(shifted), 1)
            row, smoothed = smoothed[: len(shifted)], row


@kernel
def compute_autocovariance(channels: Array, lags: Array, autocovariance: Array) -> None:
    """Fill (n_channels, n_lags) `autocovariance` from centered `channels`."""
    for channel in range(len(channels)):
        row = channels[channel]
        for column in range(len(lags)):
            shifted, total = row[lags[column] :], np.float32(0)
            for i in range(len(shifted)):
                total += shifted[i] * row[i]
            autocovariance[channel, column] = total / len(row)


@kernel
def find_half_beat_frames(times_s: Array, beats_s: Array, frames: Array) -> None:
    """Fill (2 * n_beats - 1,) `frames` with the frame 30 ms after each beat and each offbeat."""
    frame = 0
    for i in range(len(frames)):
        time_s = (beats_s[i // 2] + beats_s[(i + 1) // 2]) / 2 + 0.03
        while frame + 1 < len(times_s) and times_s[frame + 1] <= time_s:
            frame += 1
        frames[i] = frame
