"""Base class of the extractors that ignore the collection's `AudioFeatureConfig`."""

from collections.abc import Callable

import numpy as np

from msdmine.core.ragged import Array
from msdmine.features.stft import Stft
from msdmine.features.streams import FIXED_SAMPLE_RATE


class FixedRateExtractor:
    """Applies `transform` to each STFT block of a signal at `FIXED_SAMPLE_RATE`.

    `transform` maps (n_frames, n_bins) power spectra to `n_frames` rows of the stream.
    """

    def __init__(
        self, sample_rate: int, window: int, hop: int, transform: Callable[[Array], Array]
    ) -> None:
        if sample_rate != FIXED_SAMPLE_RATE:
            raise ValueError(
                f"sample_rate is {sample_rate}, but must be {FIXED_SAMPLE_RATE}; "
                "use the stream's start_extraction(), which resamples"
            )
        self._stft, self._transform = Stft(window, hop), transform
        self._blocks: list[Array] = []

    def push(self, samples: Array) -> None:
        self._blocks += map(self._transform, self._stft.push(samples))

    def finish(self) -> Array:
        self._blocks += map(self._transform, self._stft.finish())
        return np.concatenate(self._blocks)
