"""The autocorrelation tempogram: local periodicity of onset strength, by tempo."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from msdmine.core.ragged import Array

TEMPI_BPM = np.geomspace(30, 300, 96)

_WINDOW_S = 8.0
_OVERSAMPLING = 4  # Of the lag axis, because whole-frame lags are too coarse for fast tempi.


def compute_tempogram(onsets: Array, frame_rate_hz: float, center_frames: Array) -> Array:
    """Autocorrelate (n_frames,) `onsets` in a window around each of `center_frames`.

    Returns (len(center_frames), len(TEMPI_BPM)) values in [0, 1].
    """
    width = max(round(_WINDOW_S * frame_rate_hz), 4)
    # An outlier, such as the first onset after silence, would dominate its windows.
    onsets = np.minimum(onsets, np.percentile(onsets, 99)).astype(np.float32)
    padded = np.pad(onsets, (width // 2, width), mode="mean")
    windows = sliding_window_view(padded, width)[center_frames]
    windows = (windows - windows.mean(axis=1, keepdims=True)) * np.hanning(width)
    power = np.abs(np.fft.rfft(windows, 2 * width)) ** 2
    autocorrelation = np.fft.irfft(power, _OVERSAMPLING * 2 * width)
    lags = np.rint(_OVERSAMPLING * 60 * frame_rate_hz / TEMPI_BPM).astype(np.int64)
    return (autocorrelation[:, lags] / np.maximum(autocorrelation[:, :1], 1e-9)).clip(0, 1)
