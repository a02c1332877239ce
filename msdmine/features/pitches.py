"""Multiple-F0 estimation by harmonic summation with iterative cancellation (Klapuri, 2006)."""

from dataclasses import dataclass

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array
from msdmine.models.notes import N_HARMONICS, to_hz

# The grid of candidate MIDI pitches, from 41 Hz to 2.2 kHz.
_MIN_PITCH, _GRID_STEP, _N_CANDIDATES = 28.0, 0.25, 276
_GRID_SIZE = 448  # From one semitone below `_MIN_PITCH` to above the highest partial.
_TOLERANCE = 0.5  # Maximum distance from a partial to its harmonic, in semitones.
_HARMONIC_NUMBERS = np.arange(1, N_HARMONICS + 1)
_HARMONIC_INTERVALS = (12 * np.log2(_HARMONIC_NUMBERS)).astype(np.float32)  # In semitones.
_HARMONIC_SHIFTS = np.rint(_HARMONIC_INTERVALS / _GRID_STEP).astype(np.uint64)
# Index of the nearest harmonic, by number of grid steps above the fundamental.
_NEAREST_HARMONIC = abs(
    np.arange(_HARMONIC_SHIFTS[-1] + 1.0)[:, None] + 0.5 - _HARMONIC_INTERVALS / _GRID_STEP
).argmin(axis=1)
_CANDIDATE_HZ = to_hz(_MIN_PITCH + _GRID_STEP * np.arange(_N_CANDIDATES))
_HARMONIC_HZ = _HARMONIC_NUMBERS[:, None] * _CANDIDATE_HZ
# Flatter than the paper's weights, which miss most bass notes with a weak fundamental.
_WEIGHTS = ((_CANDIDATE_HZ + 300) / (_HARMONIC_HZ + 400)).astype(np.float32)
_N_ERB_BANDS = 36
_BAND_SMOOTHING = np.maximum(
    0, 1 - abs(np.arange(_N_ERB_BANDS)[:, None] - np.arange(_N_ERB_BANDS)) / 4
)


@dataclass(frozen=True)
class Voices:
    """Each frame's notes in order of detection, as (n_frames, n_iterations) arrays; 0 for none.

    `salience` is the weighted sum of a note's whitened harmonic amplitudes.
    """

    pitches: Array
    salience: Array


def find_voices(pitches: Array, amplitudes: Array, n_iterations: int) -> Voices:
    """Estimate up to `n_iterations` MIDI pitches per frame from (n_frames, n_peaks) partials.

    Cancelling a strong note takes several iterations, so use about two per expected note.
    """
    fundamentals, salience = np.zeros((2, len(pitches), n_iterations), np.float32)
    _estimate_fundamentals(pitches, _whiten_amplitudes(pitches, amplitudes), fundamentals, salience)
    return Voices(fundamentals, salience)


def measure_harmonics(pitches: Array, amplitudes: Array, fundamentals: Array) -> Array:
    """Return (n_frames, n_notes, N_HARMONICS) amplitudes; 0 for a harmonic without a peak."""
    harmonics = np.zeros((*fundamentals.shape, N_HARMONICS), np.float32)
    _fill_harmonics(pitches, amplitudes, fundamentals, harmonics)
    return harmonics


def _whiten_amplitudes(pitches: Array, amplitudes: Array) -> Array:
    """Remove two thirds of the spectral envelope in dB, to reduce the influence of timbre."""
    bands = (np.float32(21.4) * np.log10(to_hz(pitches) / 229 + 1)).astype(np.int64)
    indices = bands + _N_ERB_BANDS * np.arange(len(bands))[:, None]
    power = np.bincount(indices.ravel(), np.square(amplitudes).ravel(), len(bands) * _N_ERB_BANDS)
    gains = 1 / np.cbrt(power.reshape(-1, _N_ERB_BANDS) @ _BAND_SMOOTHING + 1e-12)
    return amplitudes * gains.astype(np.float32).take(indices)


@kernel
def _estimate_fundamentals(
    pitches: Array, amplitudes: Array, fundamentals: Array, salience: Array
) -> None:
    """Fill `fundamentals` and `salience`. Overwrites `amplitudes` with the residual."""
    spectrum, sums = np.empty(_GRID_SIZE, np.float32), np.empty(_N_CANDIDATES, np.float32)
    peaks = np.empty(N_HARMONICS, np.int64)
    for frame in range(len(pitches)):
        peak_pitches, residual = pitches[frame], amplitudes[frame]
        for voice in range(fundamentals.shape[1]):
            _sum_harmonics(peak_pitches, residual, spectrum, sums)
            best = sums.argmax()
            if sums[best] <= 0:
                break
            candidate_pitch = np.float32(_MIN_PITCH + best * _GRID_STEP)
            _match_harmonics(peak_pitches, residual, candidate_pitch, peaks)
            total, moment = 1e-30, 0.0
            for harmonic, peak in enumerate(peaks):
                if peak >= 0:
                    contribution = residual[peak] * _WEIGHTS[harmonic, best]
                    total += contribution
                    moment += contribution * (peak_pitches[peak] - _HARMONIC_INTERVALS[harmonic])
                    residual[peak] -= contribution
            # The residual of a strong note is often detected again; merge it into that voice.
            match = 0
            while match < voice and abs(fundamentals[frame, match] - moment / total) > _TOLERANCE:
                match += 1
            if match == voice:
                fundamentals[frame, voice] = moment / total
            salience[frame, match] += sums[best]


@kernel
def _sum_harmonics(pitches: Array, amplitudes: Array, spectrum: Array, sums: Array) -> None:
    """Fill `sums` with each candidate's salience, using `spectrum` as a scratch buffer.

    On a logarithmic frequency grid, each harmonic is a constant shift.
    """
    spectrum[:] = 0
    for peak in range(len(pitches)):
        position = (pitches[peak] - np.float32(_MIN_PITCH - 1)) * np.float32(1 / _GRID_STEP)
        if position >= 1:
            for step in range(4):
                index = np.uint64(int(position) - 1 + step)
                distance = (np.float32(index) - position) * np.float32(_GRID_STEP / _TOLERANCE)
                height = amplitudes[peak] * (np.float32(1) - distance * distance)
                spectrum[index] = max(spectrum[index], height)
    sums[:] = 0
    for harmonic in range(N_HARMONICS):
        shifted = spectrum[_HARMONIC_SHIFTS[harmonic] + np.uint64(1 / _GRID_STEP) :]
        for candidate in range(min(_N_CANDIDATES, len(shifted))):
            sums[candidate] += _WEIGHTS[harmonic, candidate] * shifted[candidate]


@kernel
def _match_harmonics(
    pitches: Array, amplitudes: Array, fundamental: np.float32, peaks: Array
) -> None:
    """Fill `peaks` with the index of the strongest peak near each harmonic, or -1."""
    peaks[:] = -1
    for peak in range(len(pitches)):
        interval = pitches[peak] - fundamental
        n_steps = min(max(interval, 0) * (1 / _GRID_STEP), len(_NEAREST_HARMONIC) - 1)
        harmonic = _NEAREST_HARMONIC[np.uint64(n_steps)]
        is_near = abs(interval - _HARMONIC_INTERVALS[harmonic]) < _TOLERANCE
        if is_near and amplitudes[peak] > (amplitudes[peaks[harmonic]] * (peaks[harmonic] >= 0)):
            peaks[harmonic] = peak


@kernel
def _fill_harmonics(
    pitches: Array, amplitudes: Array, fundamentals: Array, harmonics: Array
) -> None:
    peaks = np.empty(N_HARMONICS, np.int64)
    for frame in range(len(pitches)):
        for note, fundamental in enumerate(fundamentals[frame]):
            if fundamental > 0:
                _match_harmonics(pitches[frame], amplitudes[frame], fundamental, peaks)
                for harmonic, peak in enumerate(peaks):
                    harmonics[frame, note, harmonic] = amplitudes[frame, peak] * (peak >= 0)
