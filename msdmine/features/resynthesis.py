"""Sonification of chroma with Shepard (1964) tones, which have a pitch class but no octave."""

import numpy as np

from msdmine.core.ragged import Array
from msdmine.models.notes import to_hz

SAMPLE_RATE = 22050

# Each row is an excerpt of a signal with this period, so one inverse FFT generates its partials
# and noise, and a sustained note has continuous phase. Partials are tuned to within 0.34 Hz.
_PERIOD_SAMPLES = 2**15
_MIDI_NOTES = np.arange(36, 108)  # C2 to B7.
_NOTE_BINS = np.rint(to_hz(_MIDI_NOTES) * _PERIOD_SAMPLES / SAMPLE_RATE).astype(np.int64)
_ENVELOPE_CENTER_HZ = 440.0
_ENVELOPE_STD_OCTAVES = 0.9
_FADE_SAMPLES = 128  # On each side of the boundary between two rows.
_PEAK_AMPLITUDE = 0.9

# The Echo Nest describes timbre coefficient 1 as brightness and 2 as flatness, but did not publish
# the basis. These scales approximate the range of real music.
_BRIGHTNESS_PER_OCTAVE = 130.0
_FLATNESS_SCALE = 40.0
_MAX_NOISE_FRACTION = 0.3  # Of the total power.


def synthesize_shepard_tones(
    chroma: Array, edges_s: Array, *, start_s: float, stop_s: float
) -> Array:
    """Render row `i` of (n_rows, 12) `chroma` as a decaying tone that starts at `edges_s[i]`.

    Returns the float32 samples from `start_s` to `stop_s`, at `SAMPLE_RATE`.
    """
    zeros = np.zeros(len(chroma))
    samples = _render_rows(chroma, edges_s, zeros, zeros, start_s, stop_s)
    peaks_s = edges_s[:-1] + np.minimum(0.01, np.diff(edges_s) / 2)
    return _apply_envelope(samples, start_s, edges_s, zeros - 9, peaks_s, zeros)


def resynthesize_segments(
    chroma: Array, timbre: Array, loudness: Array, edges_s: Array, *, start_s: float, stop_s: float
) -> Array:
    """Render the MSD segments between `edges_s` as float32 samples from `start_s` to `stop_s`.

    `chroma` sets the notes, and `timbre` their register and the noise level. The columns of
    `loudness` (peak in dB, attack time in seconds, initial level in dB) set the envelope.
    """
    brightness, flatness = timbre[:, 1], timbre[:, 2]
    octave_shifts = np.clip(brightness / _BRIGHTNESS_PER_OCTAVE, -1.2, 1.5)
    noisiness = np.tanh((brightness / 2 + flatness) / _FLATNESS_SCALE - 1)
    noise_fractions = _MAX_NOISE_FRACTION * (1 + noisiness) / 2
    samples = _render_rows(chroma, edges_s, octave_shifts, noise_fractions, start_s, stop_s)
    peak_db, attack_s, start_db = loudness.clip([-100, 0, -100], [20, np.inf, 20]).T
    peaks_s = edges_s[:-1] + np.minimum(attack_s, np.diff(edges_s))
    return _apply_envelope(samples, start_s, edges_s, start_db, peaks_s, peak_db)


def _render_rows(
    chroma: Array,
    edges_s: Array,
    octave_shifts: Array,
    noise_fractions: Array,
    start_s: float,
    stop_s: float,
) -> Array:
    """Return the crossfaded rows of `chroma`. Each non-silent row has a mean square of 1."""
    start = round(start_s * SAMPLE_RATE)
    n_samples = max(round(min(stop_s, edges_s[-1]) * SAMPLE_RATE) - start, 0)
    samples = np.zeros(n_samples, np.float32)
    edges = np.rint(edges_s * SAMPLE_RATE).astype(np.int64) - start
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(_PERIOD_SAMPLES // 2 + 1))
    phases = phases.astype(np.complex64)
    bin_hz = np.arange(1, len(phases) + 1) * SAMPLE_RATE / _PERIOD_SAMPLES
    bin_octaves = np.log2(bin_hz / _ENVELOPE_CENTER_HZ).astype(np.float32)
    for row in np.flatnonzero((edges[1:] > 0) & (edges[:-1] < n_samples) & chroma.any(axis=1)):
        octaves = bin_octaves - np.float32(octave_shifts[row])
        partials = chroma[row, _MIDI_NOTES % 12] * _compute_spectral_envelope(octaves[_NOTE_BINS])
        amplitudes = _scale_to_power(_compute_spectral_envelope(octaves - 2), noise_fractions[row])
        amplitudes[_NOTE_BINS] += _scale_to_power(partials, 1 - noise_fractions[row])
        waveform = np.fft.irfft(amplitudes * phases, norm="forward")
        fade_start, fade_stop = edges[row] - _FADE_SAMPLES, edges[row + 1] + _FADE_SAMPLES
        indices = np.arange(max(fade_start, 0), min(fade_stop, n_samples))
        edge_distances = np.minimum(indices - fade_start, fade_stop - indices)
        gains = np.minimum(edge_distances / (2 * _FADE_SAMPLES), 1)
        samples[indices] += gains * waveform[(indices + start) % _PERIOD_SAMPLES]
    return samples


def _compute_spectral_envelope(octaves: Array) -> Array:
    return np.exp(-0.5 * (octaves / _ENVELOPE_STD_OCTAVES) ** 2)


def _scale_to_power(amplitudes: Array, power: float) -> Array:
    return amplitudes * float(np.sqrt(power / 2 / (amplitudes @ amplitudes)))


def _apply_envelope(
    samples: Array, start_s: float, edges_s: Array, start_db: Array, peaks_s: Array, peak_db: Array
) -> Array:
    """Apply a gain that is linear in dB between row starts and peaks, then normalize, in place."""
    if len(samples) == 0:
        return samples
    times_s = np.append(np.column_stack([edges_s[:-1], peaks_s]), edges_s[-1])
    levels_db = np.append(np.column_stack([start_db, peak_db]), peak_db[-1] - 30)
    for offset in range(0, len(samples), _PERIOD_SAMPLES):
        block = samples[offset : offset + _PERIOD_SAMPLES]
        block_times_s = start_s + (offset + np.arange(len(block))) / SAMPLE_RATE
        block *= np.exp(np.interp(block_times_s, times_s, levels_db * (np.log(10) / 20)))
    samples *= _PEAK_AMPLITUDE / max(samples.max(), -samples.min(), 0.01)
    return samples
