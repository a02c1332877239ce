"""One vector per event: its spectrum, its envelope and its modulation spectrum.

A recording has many short candidate events, so they are described in padded batches.
"""

from collections.abc import Sequence

import numpy as np
import scipy.fft

from msdmine.core.ragged import Array
from msdmine.models.foreground import N_BANDS, Scene, compute_cepstra, to_decibels, to_power

_MODULATION_FFT_SIZE = 256
_MODULATION_BAND_STARTS = np.array([1, 6, 12, 20, 32, 50, 80])  # 0.2, 1, 2, ... 13 Hz.
_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
_CEPSTRUM_PAIRS = np.triu_indices(4, 1)
_QUARTER_POOLING = np.eye(4, dtype=np.float32).repeat(N_BANDS // 4, axis=0) * (4 / N_BANDS)
_N_CEPSTRA = 12
_BATCH_SIZE = 48


def describe_events(scenes: Sequence[Scene]) -> Array:
    """Return gain-invariant (n_scenes, n_features) vectors of scenes cropped to one event each."""
    order = np.argsort([len(scene.levels) for scene in scenes])  # Sorting minimizes the padding.
    batches = np.array_split(order, len(order) // _BATCH_SIZE + 1)
    vectors = [_describe_batch([scenes[index] for index in indices]) for indices in batches]
    return np.concatenate(vectors)[order.argsort()]


def _describe_batch(scenes: Sequence[Scene]) -> Array:
    lengths = np.array([len(scene.levels) for scene in scenes])
    valid_mask = np.arange(lengths.max()) < lengths[:, None]
    excess = np.zeros((*valid_mask.shape, N_BANDS), np.float32)
    for padded, scene in zip(excess, scenes, strict=True):
        padded[: len(scene.levels)] = scene.excess
    noise = to_power(np.array([scene.background[len(scene.levels) // 2] for scene in scenes]))
    power_ratios = to_power(excess)
    envelope = to_decibels(power_ratios @ np.full(N_BANDS, 1 / N_BANDS, np.float32))
    envelope *= valid_mask
    weights = (np.maximum(envelope, 0) + 1e-3) * valid_mask
    weights /= weights.sum(axis=1, keepdims=True)

    def pool_frames(values: Array) -> Array:
        return (weights[:, None] @ values)[:, 0]

    cepstra = compute_cepstra(excess, _N_CEPSTRA)
    means = pool_frames(cepstra)
    centered = cepstra - means[:, None]
    deviations = np.sqrt(pool_frames(centered**2) + 1e-3)
    standardized = centered[:, :, :4] / deviations[:, None, :4]
    correlations = (standardized.mT * weights[:, None]) @ standardized
    signal_power = pool_frames(np.maximum(power_ratios - 1, 0.3)) * noise
    columns = [
        compute_cepstra(to_decibels(signal_power), 16)[:, 1:],
        compute_cepstra(to_decibels(pool_frames(power_ratios)), _N_CEPSTRA),
        means,
        np.log(deviations),
        np.log(pool_frames(np.abs(np.diff(cepstra, axis=1, prepend=cepstra[:, :1]))) + 0.01),
        correlations[:, *_CEPSTRUM_PAIRS],
        _compute_modulation(np.dstack([envelope, excess @ _QUARTER_POOLING]), valid_mask),
        *_describe_envelope(envelope, weights, valid_mask),
    ]
    return np.column_stack(columns).astype(np.float32)


def _compute_modulation(envelopes: Array, valid_mask: Array) -> Array:
    """Return the banded modulation spectra of (n_events, n_frames, n_envelopes) `envelopes`."""
    lengths = valid_mask.sum(axis=1, dtype=np.float32)[:, None, None]
    centered = (envelopes.mT - envelopes.sum(axis=1)[:, :, None] / lengths) * valid_mask[:, None]
    spectra = scipy.fft.rfft(centered, _MODULATION_FFT_SIZE)
    power = np.add.reduceat(spectra.real**2 + spectra.imag**2, _MODULATION_BAND_STARTS, axis=2)
    return np.log1p(power / np.minimum(lengths, _MODULATION_FFT_SIZE)).reshape(len(valid_mask), -1)


def _describe_envelope(envelope: Array, weights: Array, valid_mask: Array) -> list[Array]:
    lengths, peaks = valid_mask.sum(axis=1), np.maximum(envelope.max(axis=1), 0) + 1
    times = (np.arange(valid_mask.shape[1]) + 0.5) / lengths[:, None]
    centroids = np.vecdot(weights, times)
    steps = np.diff(envelope, prepend=np.float32(0)) * valid_mask / peaks[:, None]
    variation, energy = np.abs(steps).sum(axis=1), np.vecdot(steps, steps) / lengths
    sorted_levels = np.sort(np.where(valid_mask, envelope, np.inf), axis=1)
    quantile_indices = (_QUANTILES * lengths[:, None]).astype(np.int64)
    attack_frames = 1 + envelope.argmax(axis=1)
    return [
        np.log([lengths, peaks, np.vecdot(weights, weights), attack_frames, variation + 0.1]).T,
        centroids,
        np.sqrt(np.vecdot(weights, (times - centroids[:, None]) ** 2)),
        steps.max(axis=1),
        steps.min(axis=1),
        variation / lengths,
        np.vecdot(steps**2, steps) / lengths / (energy**1.5 + 1e-6),
        np.take_along_axis(sorted_levels, quantile_indices, axis=1) / peaks[:, None],
    ]
