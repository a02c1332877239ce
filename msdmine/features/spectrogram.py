"""The optional `spectrogram` stream: a low-resolution mel spectrogram for event detectors."""

import numpy as np

from msdmine.core.ragged import Array
from msdmine.features.config import AudioFeatureConfig
from msdmine.features.fixed_rate import FixedRateExtractor
from msdmine.features.mel import compute_log_mel, compute_mel_edges_hz
from msdmine.features.streams import FIXED_SAMPLE_RATE
from msdmine.models.foreground import FRAME_RATE_HZ, N_BANDS, pack_levels

_CONFIG = AudioFeatureConfig(
    FIXED_SAMPLE_RATE,
    coefficients=1,
    mel_bands=N_BANDS,
    window=1024,
    hop=round(FIXED_SAMPLE_RATE / FRAME_RATE_HZ),
)
_EDGES_HZ = compute_mel_edges_hz(FIXED_SAMPLE_RATE, N_BANDS)
# Converts spectral density to band power, so that the bands sum to the signal's mean square.
_GAINS_DB = 10 * np.log10(
    (_EDGES_HZ[2:] - _EDGES_HZ[:-2]) * 8 / 3 / _CONFIG.window**2, dtype=np.float32
)


class SpectrogramExtractor(FixedRateExtractor):
    """A `StreamingExtractor` for the (n_frames, N_BANDS) stream that `unpack_levels` reads."""

    def __init__(self, sample_rate: int) -> None:
        super().__init__(sample_rate, _CONFIG.window, _CONFIG.hop, _extract_levels)


def _extract_levels(spectra: Array) -> Array:
    return pack_levels(compute_log_mel(spectra, _CONFIG) + _GAINS_DB)
