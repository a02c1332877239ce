"""The layout of the `notes` stream, which instrument classifiers read."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from msdmine.core.ragged import Array

N_HARMONICS = 16

_STEPS_PER_UNIT = 200  # Fixed-point steps per semitone or decibel.
_DYNAMIC_RANGE_DB = 35


@dataclass(frozen=True)
class Notes:
    """The two most salient notes of each frame, in descending order of salience.

    Attributes
    ----------
    level_db : (n_frames,)
        Total power of the frame's partials, relative to a full-scale sine.
    residual_db : (n_frames,)
        Fraction of that power outside the first note's harmonics.
    salience_ratio : (n_frames,)
        Salience of the second note divided by that of the first; near 0 for a solo.
    pitches : (n_frames, 2)
        MIDI pitches, or 0 for no note.
    harmonics : (n_frames, 2, N_HARMONICS)
        Fraction of the power in each harmonic, in dB.
    """

    level_db: Array
    residual_db: Array
    salience_ratio: Array
    pitches: Array
    harmonics: Array

    @classmethod
    def from_stream(cls, stream: Array) -> Self:
        values = stream * np.float32(1 / _STEPS_PER_UNIT)
        level_db, residual_db, salience_ratio = values[:, :3].T
        pitches, harmonics = values[:, 3:5], values[:, 5:].reshape(-1, 2, N_HARMONICS)
        return cls(level_db, residual_db, salience_ratio, pitches, harmonics)

    def to_stream(self) -> Array:
        """Return the (n_frames, 5 + 2 * N_HARMONICS) int16 stream."""
        harmonics = self.harmonics.reshape(-1, 2 * N_HARMONICS)
        values = np.column_stack(
            [self.level_db, self.residual_db, self.salience_ratio, self.pitches, harmonics]
        )
        return np.rint(values * _STEPS_PER_UNIT).clip(-32767, 32767).astype(np.int16)


def mask_nonsilent(levels_db: Array) -> Array:
    """Return a mask of the `levels_db` that are within `_DYNAMIC_RANGE_DB` of their maximum."""
    return levels_db > levels_db.max(initial=-np.inf) - _DYNAMIC_RANGE_DB


def to_hz(pitches: Array) -> Array:
    """Convert MIDI pitches to frequencies."""
    return 440 * np.exp2((pitches - 69) / 12)
