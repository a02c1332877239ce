"""Mel spectra and MFCCs, after Slaney's Auditory Toolbox. The values match librosa's."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array
from msdmine.features.config import AudioFeatureConfig
from msdmine.features.stft import convert_power_to_db, iter_power_spectra
from msdmine.models.dct import get_dct_basis

# The scale is linear below the break frequency and logarithmic above it.
_BREAK_HZ = 1000.0
_BREAK_MEL = 15.0
_LOG_STEP = np.log(6.4) / 27


def compute_mel_edges_hz(sample_rate: int, n_bands: int) -> Array:
    """Return `n_bands + 2` frequencies. Band `i` spans edges `i` to `i + 2`."""
    max_mel = _BREAK_MEL + np.log(sample_rate / 2 / _BREAK_HZ) / _LOG_STEP
    mels = np.linspace(0, max_mel, n_bands + 2)
    log_region = np.exp(_LOG_STEP * (mels - _BREAK_MEL))
    return _BREAK_HZ * np.where(mels < _BREAK_MEL, mels / _BREAK_MEL, log_region)


def build_mel_filters(sample_rate: int, window: int, n_bands: int) -> Array:
    """Return (window // 2 + 1, n_bands) triangular filters of unit area."""
    edges = compute_mel_edges_hz(sample_rate, n_bands)
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hz = np.fft.rfftfreq(window, 1 / sample_rate)[:, None]
    triangles = np.minimum((hz - low) / (peak - low), (high - hz) / (high - peak)).clip(min=0)
    return (triangles * 2 / (high - low)).astype(np.float32)


def compute_log_mel(power: Array, config: AudioFeatureConfig) -> Array:
    """Convert (n_frames, n_bins) `power` spectra to (n_frames, mel_bands) levels in dB."""
    mel = np.zeros((config.mel_bands, len(power)), np.float32)
    _apply_filters(np.ascontiguousarray(power.T), *_get_sparse_filters(config), mel)
    return convert_power_to_db(mel).T


def compute_cepstrum(log_mel: Array, config: AudioFeatureConfig) -> Array:
    """Convert (n_frames, mel_bands) levels in dB to (n_frames, coefficients) MFCCs."""
    return log_mel @ _get_liftered_basis(config)


def iter_mfcc_blocks(blocks: Iterable[Array], config: AudioFeatureConfig) -> Iterator[Array]:
    """Yield (n_frames, coefficients) MFCC blocks for consecutive `blocks` of mono samples."""
    for power in iter_power_spectra(blocks, config.window, config.hop):
        yield compute_cepstrum(compute_log_mel(power, config), config)


@cache
def _get_sparse_filters(config: AudioFeatureConfig) -> tuple[Array, Array, Array]:
    """Return the band, bin and value of each nonzero filter weight."""
    filters = build_mel_filters(config.sample_rate, config.window, config.mel_bands)
    bins, bands = np.nonzero(filters)
    return bands.astype(np.uint32), bins.astype(np.uint32), filters[bins, bands]


@cache
def _get_liftered_basis(config: AudioFeatureConfig) -> Array:
    """Return the (mel_bands, coefficients) orthonormal DCT-II basis, multiplied by the lifter."""
    basis = get_dct_basis(config.mel_bands, config.coefficients) * np.sqrt(config.mel_bands)
    if config.lifter:
        orders = np.arange(config.coefficients)
        basis *= 1 + config.lifter / 2 * np.sin(np.pi * (orders + 1) / config.lifter)
    return basis.astype(np.float32)


@kernel
def _apply_filters(power: Array, bands: Array, bins: Array, weights: Array, mel: Array) -> None:
    for i in range(len(weights)):
        k, band, weight = bins[i], bands[i], weights[i]
        for frame in range(power.shape[1]):
            mel[band, frame] += weight * power[k, frame]
