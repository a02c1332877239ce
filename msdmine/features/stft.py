"""A streaming short-time Fourier transform."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from msdmine.core.ragged import Array
from msdmine.features.fft import LANES, BatchedFft

POWER_FLOOR = 1e-10

# Small enough that a block stays in cache until every feature has read it.
_BLOCK_FRAMES = 4 * LANES
_SCIPY_CHUNK_FRAMES = 32  # Keeps temporaries small, which avoids page faults.


class Stft:
    """Hann-windowed power spectra, equal to `abs(librosa.stft(...)).T ** 2`.

    Frame `i` is centered on sample `i * hop`, and the signal is zero-padded at both ends. Spectra
    are yielded in (n_frames, window // 2 + 1) float32 blocks, whose boundaries do not depend on
    how the input is split. Blocks are in Fortran order, so loops should iterate over their
    transpose. A block is valid only until the next one is yielded; copy it to retain it.
    """

    def __init__(self, window: int, hop: int) -> None:
        self._window, self._hop = window, hop
        self._taper = np.hanning(window + 1)[:-1].astype(np.float32)
        self._block_samples = window + (_BLOCK_FRAMES - 1) * hop
        is_power_of_two = window.bit_count() == 1
        self._fft = BatchedFft(self._taper, hop, _BLOCK_FRAMES) if is_power_of_two else None
        buffer_size = self._fft.buffer_size if self._fft else self._block_samples
        self._buffer = np.zeros(buffer_size, np.float32)
        self._n_buffered = window // 2

    def push(self, samples: Array) -> Iterator[Array]:
        """Append mono `samples`, and yield each block that they complete."""
        while len(samples):
            target = self._buffer[self._n_buffered : self._block_samples][: len(samples)]
            target[:], samples = samples[: len(target)], samples[len(target) :]
            self._n_buffered += len(target)
            if self._n_buffered == self._block_samples:
                yield self._compute_power(_BLOCK_FRAMES)
                overlap = self._buffer[_BLOCK_FRAMES * self._hop : self._block_samples]
                self._n_buffered = len(overlap)
                self._buffer[: self._n_buffered] = overlap

    def finish(self) -> Iterator[Array]:
        """Yield the remaining frames."""
        yield from self.push(np.zeros(self._window // 2, np.float32))
        if self._n_buffered >= self._window:
            yield self._compute_power(1 + (self._n_buffered - self._window) // self._hop)

    def _compute_power(self, n_frames: int) -> Array:
        if self._fft:
            return self._fft.compute_power(self._buffer, n_frames).T
        from scipy.fft import rfft

        frames = sliding_window_view(self._buffer, self._window)[:: self._hop][:n_frames]
        power = np.empty((n_frames, self._window // 2 + 1), np.float32, order="F")
        for start in range(0, n_frames, _SCIPY_CHUNK_FRAMES):
            chunk = slice(start, start + _SCIPY_CHUNK_FRAMES)
            np.square(np.abs(rfft(frames[chunk] * self._taper)), out=power[chunk])
        return power


def iter_power_spectra(blocks: Iterable[Array], window: int, hop: int) -> Iterator[Array]:
    """Yield the `Stft` blocks of a complete signal, given as consecutive `blocks` of samples."""
    stft = Stft(window, hop)
    for samples in blocks:
        yield from stft.push(samples)
    yield from stft.finish()


def convert_power_to_db(power: Array) -> Array:
    """Return `power` in dB with a fixed floor of -100 dB, like librosa's `top_db=None`."""
    levels = np.log(np.maximum(power, POWER_FLOOR))
    levels *= 10 / math.log(10)
    return levels
