"""The Bach10 quartets of Duan and Pardo: mixes, stems and each part's pitch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.io

from msdmine.core.ragged import Array
from tests.support.recordings import read_samples

PARTS = ("violin", "clarinet", "saxphone", "bassoon")  # Descending pitch, spelled as in the files.


@dataclass(frozen=True)
class Quartet:
    directory: Path

    def read_audio(self, part: str = "") -> Array:
        """Return the samples of the stem `part`, or of the mix by default."""
        return read_samples(self.directory / f"{self.directory.name}{part and '-'}{part}.opus")

    def read_melody(self) -> tuple[Array, Array]:
        """Return times in seconds, and the highest part's frequency in Hz (0 during a rest)."""
        pitches = scipy.io.loadmat(self.directory / f"{self.directory.name}-GTF0s.mat")["GTF0s"][0]
        hz = np.where(pitches > 0, 440 * 2 ** ((pitches - 69) / 12), 0)
        return 0.023 + 0.01 * np.arange(len(hz)), hz


def list_quartets(data_directory: Path) -> list[Quartet]:
    return [Quartet(path) for path in sorted(data_directory.glob("bach10/*/"))]
