"""Power spectra of overlapping frames, for window lengths that are powers of two.

FFT libraries vectorize within one transform, which requires shuffles at every stage. This FFT
vectorizes across `LANES` frames, so every butterfly is element-wise arithmetic, as is every
feature computed from the result. It uses Pease's (1968) constant-geometry stages, which leave
the bins in digit-reversed order. Indices are unsigned, because numba's wraparound test for
negative indices prevents vectorization.
"""

import math
from functools import cache

import numpy as np
from numpy import uint64

from msdmine.core.jit import allocate_aligned_zeros, kernel
from msdmine.core.ragged import Array

LANES = 32
_ROW_SIZE = 2 * LANES  # One complex value per lane: the real parts, then the imaginary parts.


class BatchedFft:
    """Squared DFT magnitudes of the tapered frames in a sample buffer.

    Parameters
    ----------
    taper : (window,)
        The window function. Its length must be a power of two.
    hop
        Number of samples between consecutive frames.
    max_frames
        Maximum number of frames per call; a multiple of `LANES`.

    Attributes
    ----------
    buffer_size
        Required length of the `samples` argument of `compute_power`.
    """

    def __init__(self, taper: Array, hop: int, max_frames: int) -> None:
        window = len(taper)
        n_hops = max_frames + 4 * math.ceil(window / hop / 4)  # A multiple of 4.
        self.buffer_size = n_hops * hop
        # With one hop per column, the same sample of consecutive frames is contiguous.
        self._transposed = np.empty((hop, n_hops), np.float32)
        columns, rows = np.divmod(np.arange(window), hop)
        self._offsets = (rows * n_hops + columns).astype(uint64)
        self._taper = taper.astype(np.float32)
        # A real transform is a complex one of half the size, on pairs of samples.
        self._radices, self._twiddles, self._real_twiddles, self._bin_offsets = _plan_fft(
            window // 2
        )
        self._buffers = [allocate_aligned_zeros((window * LANES,), np.float32) for _ in range(2)]
        self._power = allocate_aligned_zeros(((window // 2 + 1) * max_frames,), np.float32)

    def compute_power(self, samples: Array, n_frames: int) -> Array:
        """Return C-contiguous (window // 2 + 1, n_frames) power, valid until the next call."""
        _transpose_hops(samples.reshape(-1, len(self._transposed)), self._transposed)
        n_bins, starts = len(self._taper) // 2 + 1, range(0, n_frames, LANES)
        power = self._power[: n_bins * len(starts) * LANES].reshape(n_bins, -1)
        for start in starts:
            self._transform_frames(start, power)
        return np.ascontiguousarray(power[:, :n_frames])

    def _transform_frames(self, start: int, power: Array) -> None:
        """Fill `power[:, start : start + LANES]`."""
        source, target = self._buffers
        signal = self._transposed.reshape(-1)[start:]
        _load_frames(signal, self._offsets, self._taper, source.reshape(-1, LANES))
        stride = 1
        for radix in self._radices:
            apply_stage = _apply_radix_4 if radix == 4 else _apply_radix_2
            apply_stage(source, target, self._twiddles, stride)
            source, target, stride = target, source, stride * radix
        _unpack_power(source, self._bin_offsets, self._real_twiddles, start, power)


@cache
def _plan_fft(size: int) -> tuple[list[int], Array, Array, Array]:
    """Return the radices, the roots of unity of orders `size` and `2 * size`, and bin offsets."""
    n_radix_4, n_radix_2 = divmod(size.bit_length() - 1, 2)
    radices = [4] * n_radix_4 + [2] * n_radix_2
    roots = np.exp(-1j * np.pi * np.arange(2 * size) / size).astype(np.complex64)
    bin_offsets = np.arange(size).reshape(radices).T.ravel() * _ROW_SIZE
    return radices, roots[::2].copy(), roots, np.append(bin_offsets, 0).astype(uint64)


@kernel
def _transpose_hops(source: Array, target: Array) -> None:
    """Transpose four rows at a time. NumPy's copy order thrashes the cache at these strides."""
    for row in range(0, len(source), 4):
        a, b, c, d = source[row], source[row + 1], source[row + 2], source[row + 3]
        for i in range(len(target)):
            for j, value in enumerate((a[i], b[i], c[i], d[i])):
                target[i, uint64(row + j)] = value


@kernel
def _load_frames(signal: Array, offsets: Array, taper: Array, target: Array) -> None:
    for i in range(len(taper)):
        offset, weight = offsets[i], taper[i]
        # With the constant `LANES` as its bound, this loop would be unrolled, not vectorized.
        for lane in range(target.shape[1]):
            target[i, lane] = weight * signal[offset + uint64(lane)]


@kernel
def _apply_radix_4(source: Array, target: Array, twiddles: Array, stride: int) -> None:
    n_butterflies = len(twiddles) // 4
    quarter, imag, row = uint64(n_butterflies * _ROW_SIZE), uint64(LANES), uint64(_ROW_SIZE)
    for k in range(0, n_butterflies, stride):
        w1, w2, w3 = twiddles[k], twiddles[2 * k], twiddles[3 * k]
        for j in range(k, k + stride):
            for lane in range(LANES):
                i0 = uint64(j * _ROW_SIZE + lane)
                i1 = i0 + quarter
                i2 = i1 + quarter
                i3 = i2 + quarter
                even_re, even_im = source[i0] + source[i2], source[i0 + imag] + source[i2 + imag]
                diff_re, diff_im = source[i0] - source[i2], source[i0 + imag] - source[i2 + imag]
                odd_re, odd_im = source[i1] + source[i3], source[i1 + imag] + source[i3 + imag]
                # The difference of the odd inputs, rotated by -i.
                rot_re, rot_im = source[i1 + imag] - source[i3 + imag], source[i3] - source[i1]
                out = uint64(4 * j * _ROW_SIZE + lane)
                target[out], target[out + imag] = even_re + odd_re, even_im + odd_im
                out += row
                re, im = diff_re + rot_re, diff_im + rot_im
                target[out] = re * w1.real - im * w1.imag
                target[out + imag] = re * w1.imag + im * w1.real
                out += row
                re, im = even_re - odd_re, even_im - odd_im
                target[out] = re * w2.real - im * w2.imag
                target[out + imag] = re * w2.imag + im * w2.real
                out += row
                re, im = diff_re - rot_re, diff_im - rot_im
                target[out] = re * w3.real - im * w3.imag
                target[out + imag] = re * w3.imag + im * w3.real


@kernel
def _apply_radix_2(source: Array, target: Array, twiddles: Array, stride: int) -> None:
    n_butterflies = len(twiddles) // 2
    half, imag, row = uint64(n_butterflies * _ROW_SIZE), uint64(LANES), uint64(_ROW_SIZE)
    for k in range(0, n_butterflies, stride):
        w = twiddles[k]
        for j in range(k, k + stride):
            for lane in range(LANES):
                i0, out = uint64(j * _ROW_SIZE + lane), uint64(2 * j * _ROW_SIZE + lane)
                i1 = i0 + half
                re, im = source[i0] - source[i1], source[i0 + imag] - source[i1 + imag]
                sum_re, sum_im = source[i0] + source[i1], source[i0 + imag] + source[i1 + imag]
                target[out], target[out + imag] = sum_re, sum_im
                target[out + row] = re * w.real - im * w.imag
                target[out + row + imag] = re * w.imag + im * w.real


@kernel
def _unpack_power(
    source: Array, bin_offsets: Array, twiddles: Array, start: int, power: Array
) -> None:
    """Recover the real signal's spectrum from the half-size complex one, and square it."""
    imag, size, quarter = uint64(LANES), len(bin_offsets) - 1, np.float32(0.25)
    for k in range(size // 2 + 1):
        offset, mirror_offset, w = bin_offsets[k], bin_offsets[size - k], twiddles[k]
        # The bound never applies. With an index that is affine in `k`, LLVM tests for aliasing once
        # for all `k`, finds that the two stores overlap, and runs a five times slower scalar loop.
        mirror_bin = uint64(min(size - k, len(power) - 1))
        for lane in range(LANES):
            i, m, frame = offset + uint64(lane), mirror_offset + uint64(lane), uint64(start + lane)
            even_re, even_im = source[i] + source[m], source[i + imag] - source[m + imag]
            odd_re, odd_im = source[i + imag] + source[m + imag], source[m] - source[i]
            re, im = odd_re * w.real - odd_im * w.imag, odd_re * w.imag + odd_im * w.real
            power[mirror_bin, frame] = quarter * ((even_re - re) ** 2 + (even_im - im) ** 2)
            power[k, frame] = quarter * ((even_re + re) ** 2 + (even_im + im) ** 2)
