"""Foreground detection against a stationary background, in the `spectrogram` stream.

Levels are (n_frames, N_BANDS) arrays in dB. Detectors read only the excess over the background,
which is invariant to gain and to the microphone's frequency response.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import grey_opening, uniform_filter1d

from msdmine.core.ragged import Array
from msdmine.models.dct import get_dct_basis
from msdmine.models.hmm import decode_viterbi, find_runs

N_BANDS = 32
FRAME_RATE_HZ = 22050 / 512
MARGIN_FRAMES = 20  # Background on each side of a clip.
MAX_GAP_FRAMES = 14  # Longest gap within one event.

_FLOOR_DB, _STEP_DB = -105, 0.5  # Quantization of the stored uint8 levels.
_POOL_FRAMES = 8  # Averaged to reduce the variance of the background estimate.
_MAX_EVENT_POOLS = 23  # About 4 s. A longer change is background drift, up to `_MAX_DRIFT_DB`.
_MAX_DRIFT_DB = 3
_SCENE_FRAMES = 2600  # About one minute.
_CLIP_FRAME_COUNTS = range(5, 173)  # A recording of up to 4 s may contain no background.
_MIN_SNR_DB, _MAX_SNR_DB = -6, 15  # Range of the training examples.
_MAX_BACKGROUND_DEVIATION_DB = 1.5
_MIN_DEVIATION_RATIO = 1.7  # Of a foreground's deviation to the background's.
# Standard deviations of the augmentations.
_LOG_SPEED_STD, _BAND_SHIFT_STD, _EQUALIZER_STD_DB = 0.15, 0.7, 1.0
# Standard deviation of each band's level for Gaussian noise. It is higher in narrow bands.
_NOISE_STD_DB = np.interp(np.arange(N_BANDS), [10, N_BANDS], [2.25, 0.8]).astype(np.float32)
_ONES = np.ones(N_BANDS, np.float32)  # For short rows, `@ _ONES` is faster than `sum(axis=1)`.
_LOG_POWER_PER_DB = np.float32(np.log(10) / 10)


def pack_levels(levels: Array) -> Array:
    """Quantize levels in dB to the uint8 `spectrogram` stream."""
    return np.rint((levels - _FLOOR_DB) / _STEP_DB).clip(0, 255).astype(np.uint8, order="C")


def unpack_levels(stream: Array) -> Array:
    """Convert the uint8 `spectrogram` stream to float32 levels in dB."""
    return stream * np.float32(_STEP_DB) + np.float32(_FLOOR_DB)


def to_power(levels: Array | float) -> Array:
    return np.exp(levels * _LOG_POWER_PER_DB)


def to_decibels(power: Array) -> Array:
    return np.log(power) / _LOG_POWER_PER_DB


def smooth_frames(values: Array, window_frames: int) -> Array:
    """Return the moving average of `values` along axis 0."""
    return uniform_filter1d(values, window_frames, axis=0)


def compute_cepstra(levels: Array, n_coefficients: int) -> Array:
    return levels @ get_dct_basis(N_BANDS, n_coefficients)


@dataclass(frozen=True)
class Scene:
    """Band levels and their estimated background, both (n_frames, N_BANDS) in dB."""

    levels: Array
    background: Array

    @classmethod
    def from_recording(cls, stream: Array) -> Self:
        """Read a recording in which at least a third of the frames contain only background."""
        levels = unpack_levels(stream)
        return cls(levels, _estimate_background(levels))

    @classmethod
    def from_clip(cls, stream: Array) -> Self:
        """Read a clip of one sound. A clip without background gets `MARGIN_FRAMES` of silence."""
        scene = cls.from_recording(stream)
        deviations = np.sqrt(np.square(smooth_frames(scene.excess, 5)).mean(axis=1))
        baseline, peak = np.quantile(deviations, [0.3, 1])
        is_stationary = (
            len(stream) > 1.5 * FRAME_RATE_HZ and baseline < _MAX_BACKGROUND_DEVIATION_DB
        )
        if is_stationary and peak > _MIN_DEVIATION_RATIO * baseline + 0.1:
            return scene
        padding = [(MARGIN_FRAMES, MARGIN_FRAMES), (0, 0)]
        levels = np.pad(scene.levels, padding, constant_values=_FLOOR_DB)
        return cls(levels, np.full_like(levels, _FLOOR_DB))

    @property
    def excess(self) -> Array:
        """Levels relative to the background, in dB."""
        return self.levels - self.background

    @property
    def is_trimmed(self) -> bool:
        """Whether the clip was trimmed to its foreground, so that the background is silence."""
        return bool(self.background.max() <= _FLOOR_DB)

    def __getitem__(self, frames: slice) -> Self:
        return type(self)(self.levels[frames], self.background[frames])

    def estimate_snr_db(self) -> float:
        """Return the ratio of the active foreground's mean power to the background's, in dB."""
        total, noise = to_power(self.levels) @ _ONES, to_power(self.background) @ _ONES
        foreground = np.maximum(total - noise, noise / 100)
        active = foreground[foreground >= foreground.max() / 300]
        return 10 * math.log10(active.sum() / len(active) / (noise.sum() / len(noise)))

    def limit_snr(self) -> Self:
        """Add a flat noise floor if the SNR exceeds that of the training examples."""
        if (excess_snr_db := self.estimate_snr_db() - _MAX_SNR_DB) <= 0:
            return self
        background = to_power(self.background)
        noise = background.sum(axis=1).mean() / N_BANDS * to_power(excess_snr_db)
        levels = to_decibels(to_power(self.levels) + noise)
        return type(self)(levels, to_decibels(background + noise))

    def generate_augmentations(self, count: int, rng: np.random.Generator) -> Iterator[Self]:
        """Yield `count` copies with random speed, pitch shift, equalization and added noise."""
        power, background = to_power(self.levels), to_power(self.background)
        foreground_power = background.sum(axis=1).mean() * to_power(self.estimate_snr_db())
        n_frames, bands = len(power), np.arange(N_BANDS)
        for _ in range(count):
            speed = np.exp(rng.normal(0, _LOG_SPEED_STD))
            resampled = np.arange(MARGIN_FRAMES, n_frames - MARGIN_FRAMES, speed).astype(int)
            frames = np.r_[:MARGIN_FRAMES, resampled, n_frames - MARGIN_FRAMES : n_frames]

            shifted_bands = (bands + rng.normal(0, _BAND_SHIFT_STD)).clip(0, N_BANDS - 1)
            filters = np.maximum(1 - abs(bands[:, None] - shifted_bands), 0)
            gains = _sample_band_gains(rng, [0] * 4, [_EQUALIZER_STD_DB] * 4)
            filters = (filters * gains).astype(np.float32)

            spectrum = _sample_band_gains(rng, [3, 1, 1, 0.5], [4, 1.5, 1, 0.7])
            snr = to_power(rng.uniform(_MIN_SNR_DB, _MAX_SNR_DB))
            mean_noise = spectrum / spectrum.sum() * foreground_power / snr
            # Adjacent bands and frames overlap, so their fluctuations are correlated.
            white = rng.standard_normal((len(frames) + 1, N_BANDS + 1), np.float32)
            fluctuation = white[1:, 1:] + 0.3 * white[1:, :-1] + 0.15 * white[:-1, 1:]
            noise = mean_noise * to_power(fluctuation * _NOISE_STD_DB)
            yield type(self)(
                to_decibels(power[frames] @ filters + noise),
                to_decibels(background[frames] @ filters + mean_noise),
            )


def split_scenes(stream: Array) -> Iterator[tuple[int, Scene]]:
    """Yield `(start_frame, scene)`, splitting at a level minimum about once per minute.

    Each scene has a separate background estimate, and memory stays bounded. For a trimmed clip,
    `start_frame` is `-MARGIN_FRAMES`.
    """
    if len(stream) in _CLIP_FRAME_COUNTS and (clip := Scene.from_clip(stream)).is_trimmed:
        yield -MARGIN_FRAMES, clip
        return
    start, search_radius = 0, _SCENE_FRAMES // 4
    while len(stream) - start > _SCENE_FRAMES + 2 * search_radius:
        search_start = start + _SCENE_FRAMES - search_radius
        candidates = stream[search_start : search_start + 2 * search_radius]
        level_sums = candidates.sum(axis=1, dtype=np.float32)
        stop = search_start + int(smooth_frames(level_sums, 2 * MAX_GAP_FRAMES).argmin())
        yield start, Scene.from_recording(stream[start:stop])
        start = stop
    yield start, Scene.from_recording(stream[start:])


def find_foreground_spans(excess: Array) -> list[slice]:
    """Return the frame ranges in which `excess` exceeds the background's random fluctuation."""
    z_scores = np.maximum(smooth_frames(excess, 3), 0) / _NOISE_STD_DB
    scores = np.minimum(np.sqrt(np.vecdot(z_scores, z_scores) / N_BANDS) - 0.7, 1)
    states = decode_viterbi(np.column_stack([np.zeros_like(scores), scores]), switch_cost=1.5)
    return find_spans(states == 1, MAX_GAP_FRAMES)


def find_spans(mask: Array, max_gap: int = 0) -> list[slice]:
    """Return the runs of true values in `mask`, merged across gaps of up to `max_gap` elements."""
    starts, stops, values = (array.tolist() for array in find_runs(mask))
    spans: list[slice] = []
    for start, stop, value in zip(starts, stops, values, strict=True):
        if value:
            extends_previous = spans and start - spans[-1].stop <= max_gap
            spans.append(slice(spans.pop().start if extends_previous else start, stop))
    return spans


def _sample_band_gains(
    rng: np.random.Generator, means_db: Sequence[float], stds_db: Sequence[float]
) -> Array:
    """Return (N_BANDS,) power gains from normally distributed cepstral coefficients 1 to 4."""
    coefficients = rng.normal(means_db, stds_db).astype(np.float32)
    return to_power(N_BANDS * get_dct_basis(N_BANDS, 5)[:, 1:] @ coefficients)


def _estimate_background(levels: Array) -> Array:
    """Model the background as a constant spectrum plus a slowly varying gain."""
    padded = np.pad(levels, [(0, -len(levels) % _POOL_FRAMES), (0, 0)], "symmetric")
    pool_weights = np.full(_POOL_FRAMES, 1 / _POOL_FRAMES, np.float32)
    pooled = pool_weights @ padded.reshape(-1, _POOL_FRAMES, N_BANDS)
    excess = pooled - np.sort(pooled.T)[:, len(pooled) // 4]  # Over each band's lower quartile.
    drift = smooth_frames(grey_opening(excess.mean(axis=1), _MAX_EVENT_POOLS), 5)
    drift = drift.clip(-_MAX_DRIFT_DB, _MAX_DRIFT_DB)[:, None]
    background_rows = np.argsort(np.square(excess - drift).sum(axis=1))[: len(pooled) * 2 // 5 + 1]
    spectrum = (pooled - drift)[background_rows].mean(axis=0)
    return spectrum + drift.repeat(_POOL_FRAMES, axis=0)[: len(levels)]
