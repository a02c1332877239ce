"""The optional `notes` stream: the two most salient notes of each frame, and their harmonics."""

import numpy as np

from msdmine.core.ragged import Array
from msdmine.features.fixed_rate import FixedRateExtractor
from msdmine.features.partials import HOP, WINDOW, find_strongest_peaks, unpack_partials
from msdmine.features.pitches import find_voices, measure_harmonics
from msdmine.models.notes import Notes

_PITCH_ITERATIONS = 3
_MIN_POWER_FRACTION = 1e-5  # Of the frame's power; the value of a harmonic without a peak.


class NoteExtractor(FixedRateExtractor):
    """A `StreamingExtractor` for the stream that `Notes.from_stream` reads."""

    def __init__(self, sample_rate: int) -> None:
        super().__init__(sample_rate, WINDOW, HOP, _extract_notes)


def _extract_notes(spectra: Array) -> Array:
    pitches, amplitudes = unpack_partials(find_strongest_peaks(spectra))
    voices = find_voices(pitches, amplitudes, _PITCH_ITERATIONS)
    top_two = np.arange(len(pitches))[:, None], np.argsort(-voices.salience, axis=1)[:, :2]
    fundamentals, salience = voices.pitches[top_two], voices.salience[top_two]
    power = np.vecdot(amplitudes, amplitudes) + np.float32(1e-12)
    fractions = measure_harmonics(pitches, amplitudes, fundamentals) ** 2 / power[:, None, None]
    return Notes(
        level_db=10 * np.log10(power),
        residual_db=10 * np.log10(np.maximum(1 - fractions[:, 0].sum(axis=1), _MIN_POWER_FRACTION)),
        salience_ratio=salience[:, 1] / (salience[:, 0] + 1e-12),
        pitches=fundamentals,
        harmonics=10 * np.log10(fractions + _MIN_POWER_FRACTION),
    ).to_stream()
