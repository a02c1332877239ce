"""Simulation of lossy copies from stored MFCCs, so that similarity can learn to ignore the loss."""

import numpy as np

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Ragged
from msdmine.features.config import AudioFeatureConfig
from msdmine.features.mel import compute_cepstrum
from msdmine.features.streams import BEATS, CHROMA, LOUDNESS, MFCC, SPECTRAL

# Cutoffs are fractions of the mel bands. This range is about 6.5 to 10 kHz by default.
_CUTOFF_RANGE = (0.84, 0.97)
_MAX_CUTOFF_DEVIATION = 0.12
_NOISE_FLOOR_RANGE_DB = (-100, -60)


def simulate_lowpass(batch: Batch) -> Batch:
    """Imitate a low sample rate or bit rate by limiting the highest mel bands to a noise floor.

    For half of the tracks the cutoff varies from frame to frame, as it does in an encoder with
    too few bits. Each track's key seeds its parameters.
    """
    mfccs = batch[MFCC.name]
    n_coefficients = mfccs.values.shape[1]
    n_bands = max(n_coefficients, AudioFeatureConfig.mel_bands)
    config = AudioFeatureConfig(coefficients=n_coefficients, mel_bands=n_bands)
    basis = compute_cepstrum(np.eye(n_bands, dtype=np.float32), config)
    degraded = []
    for mfcc, key in zip(mfccs, batch.keys.tolist(), strict=True):
        rng = np.random.default_rng(key)
        deviation = max(rng.uniform(-_MAX_CUTOFF_DEVIATION, _MAX_CUTOFF_DEVIATION), 0)
        cutoffs = rng.normal(rng.uniform(*_CUTOFF_RANGE), deviation, (len(mfcc), 1))
        excess_db = np.maximum(mfcc @ basis.T - rng.uniform(*_NOISE_FLOOR_RANGE_DB), 0)
        excess_db *= np.arange(n_bands) >= cutoffs * n_bands
        degraded.append((mfcc - excess_db @ basis).astype(mfcc.dtype))
    streams = {stream.name: batch[stream.name] for stream in (CHROMA, LOUDNESS, SPECTRAL, BEATS)}
    streams[MFCC.name] = Ragged.from_arrays(degraded)
    return Batch.from_streams(streams, frame_rate_hz=batch.frame_rate_hz)
