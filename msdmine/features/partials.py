"""The optional `partials` stream: the strongest sinusoids of each frame."""

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array
from msdmine.features.fixed_rate import FixedRateExtractor
from msdmine.features.streams import FIXED_SAMPLE_RATE

WINDOW, HOP = 2048, 512
FRAME_RATE_HZ = FIXED_SAMPLE_RATE / HOP
N_PEAKS = 64

_BIN_HZ = FIXED_SAMPLE_RATE / WINDOW
_START_BIN, _STOP_BIN = 3, round(8000 / _BIN_HZ)
_BIN_MASK = WINDOW // 2 - 1
_FULL_SCALE_POWER = (WINDOW / 4) ** 2
_FLOOR_DB = -110
_FLOOR_POWER = _FULL_SCALE_POWER * 10 ** (_FLOOR_DB / 10)
_STEPS_PER_UNIT = 100  # Fixed-point steps per semitone or decibel.


class PartialExtractor(FixedRateExtractor):
    """A `StreamingExtractor` for the stream that `unpack_partials` reads."""

    def __init__(self, sample_rate: int) -> None:
        super().__init__(sample_rate, WINDOW, HOP, find_strongest_peaks)


def unpack_partials(stream: Array) -> tuple[Array, Array]:
    """Return (n_frames, N_PEAKS) MIDI pitches and amplitudes (1 at full scale, 0 for no peak)."""
    pitches, levels = stream[:, :N_PEAKS], stream[:, N_PEAKS:]
    amplitudes = np.exp(levels * np.float32(np.log(10) / 20 / _STEPS_PER_UNIT))
    return pitches * np.float32(1 / _STEPS_PER_UNIT), amplitudes * (pitches > 0)


def find_strongest_peaks(spectra: Array) -> Array:
    """Convert (n_frames, n_bins) power `spectra` to the (n_frames, 2 * N_PEAKS) int16 stream.

    Each row holds pitches, then levels, both refined by parabolic interpolation of log power.
    """
    n_frames, power = len(spectra), spectra.T
    maxima = np.zeros((n_frames, (_STOP_BIN - _START_BIN) // 2 + 2), np.int32)
    _list_maxima(power, maxima)
    maxima.partition(-N_PEAKS, axis=1)
    bins = maxima[:, -N_PEAKS:] & _BIN_MASK
    flat_indices = np.maximum(bins, 1) * n_frames + np.arange(n_frames)[:, None]
    below, center, above = (
        np.log(power.take(flat_indices + shift) + np.float32(_FLOOR_POWER / 100))
        for shift in (-n_frames, 0, n_frames)
    )
    offsets = ((above - below) / np.maximum(4 * center - 2 * (below + above), 1e-6)).clip(-0.5, 0.5)
    levels = (center + offsets * (above - below) / 4 - np.log(_FULL_SCALE_POWER)) * 10 / np.log(10)
    offsets += np.maximum(bins, 1)
    pitches = (69 + 12 * np.log2(offsets * (_BIN_HZ / 440))) * (bins > 0)
    return np.rint(np.hstack([pitches, levels.clip(max=300)]) * _STEPS_PER_UNIT).astype(np.int16)


@kernel
def _list_maxima(power: Array, maxima: Array) -> None:
    """Encode each local maximum as its float32 bits with the bin index in the low bits.

    The codes therefore sort by power.
    """
    bits, counts = power.view(np.int32), np.zeros(power.shape[1], np.uint32)
    for k in range(_START_BIN, _STOP_BIN):
        for frame in range(len(counts)):
            value = power[k, frame]
            is_rising = value > max(power[k - 1, frame], np.float32(_FLOOR_POWER))
            is_peak = is_rising & (value >= power[k + 1, frame])
            maxima[frame, counts[frame]] = (bits[k, frame] & ~_BIN_MASK | k) * is_peak
            counts[frame] += is_peak
