"""Sound texture statistics, after McDermott and Simoncelli (2011).

The statistics are time averages of subband envelopes: moments, modulation spectra and cross-band
correlations. Unlike in the paper, the subbands are computed from an STFT instead of a filter bank,
and correlations between modulation bands are omitted.
"""

from collections.abc import Iterable

import numpy as np

from msdmine.core.ragged import Array
from msdmine.features.mel import build_mel_filters
from msdmine.features.stft import POWER_FLOOR, Stft

_N_BANDS = 18
_WINDOW_S = 0.023
_COMPRESSION_EXPONENT = 0.3  # Cochlear compression of amplitude.
_CHUNK_FRAMES = 512  # About 3 s, which sets the lowest modulation frequency.
_MODULATION_EDGES = np.array([1, 3, 6, 12, 24, 48, 96])  # In cycles per chunk.
_CORRELATION_OFFSETS = (1, 2, 3, 5, 8, 12)  # In bands.
_EPSILON = 1e-12


class TextureExtractor:
    """A `StreamingExtractor` of gain-invariant texture statistics, in constant memory."""

    def __init__(self, sample_rate: int) -> None:
        window = 64 * round(_WINDOW_S * sample_rate / 64)
        self._stft = Stft(window, window // 4)
        self._filters = build_mel_filters(sample_rate, window, _N_BANDS)
        self._pending = np.empty((0, _N_BANDS))
        self._moment_sums = np.zeros((5, _N_BANDS))  # Orders 0 to 4.
        self._cross_products = np.zeros((_N_BANDS, _N_BANDS))
        self._modulation = np.zeros((len(_MODULATION_EDGES), _N_BANDS))

    def push(self, samples: Array) -> None:
        self._process_spectra(self._stft.push(samples))

    def finish(self) -> Array:
        """Return finite (1, 275) float32 statistics.

        The columns are the level, coefficient of variation, skewness, kurtosis and seven octaves
        of modulation power, with 18 bands each, followed by the cross-band correlations.
        """
        self._process_spectra(self._stft.finish())
        self._accumulate_chunk(self._pending)
        n_frames = max(self._moment_sums[0, 0], 1)
        mean, second, third, fourth = self._moment_sums[1:] / n_frames
        variance = np.maximum(second - mean**2, 0) + 1e-6 * mean**2 + _EPSILON
        skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
        kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
        covariances = self._cross_products / n_frames - np.outer(mean, mean)
        correlations = covariances / np.sqrt(np.outer(variance, variance))
        statistics = [
            np.log((mean + _EPSILON) / (mean.mean() + _EPSILON)),
            np.log(variance / (mean**2 + _EPSILON)) / 2,
            np.arcsinh(skewness),
            np.log(np.maximum(kurtosis, 1)),
            np.log(self._modulation / (self._modulation.sum(axis=0) + _EPSILON) + 1e-4).ravel(),
            *(np.diagonal(correlations, offset) for offset in _CORRELATION_OFFSETS),
        ]
        return np.concatenate(statistics, dtype=np.float32)[None]

    def _process_spectra(self, spectra: Iterable[Array]) -> None:
        for power in spectra:
            band_power = power @ self._filters
            # Digital silence is treated as padding, and excluded from the statistics.
            band_power = band_power[band_power.max(axis=1) > POWER_FLOOR]
            envelopes = band_power ** np.float32(_COMPRESSION_EXPONENT / 2)
            self._pending = np.concatenate([self._pending, envelopes])
            while len(self._pending) >= _CHUNK_FRAMES:
                chunk, self._pending = np.split(self._pending, [_CHUNK_FRAMES])
                self._accumulate_chunk(chunk)

    def _accumulate_chunk(self, envelopes: Array) -> None:
        if len(envelopes) == 0:
            return
        terms = np.ones_like(envelopes)
        for moment_sum in self._moment_sums:
            moment_sum += terms.sum(axis=0)
            terms *= envelopes
        self._cross_products += envelopes.T @ envelopes
        tapered = (envelopes - envelopes.mean(axis=0)) * np.hanning(len(envelopes))[:, None]
        spectra = np.fft.rfft(tapered, _CHUNK_FRAMES, axis=0)
        self._modulation += np.add.reduceat(np.abs(spectra) ** 2, _MODULATION_EDGES)
