"""Selecting the patches of a recording that an encoder receives."""

import numpy as np

from msdmine.core.ragged import Array

# The patches cover this fraction of a recording, within these limits in seconds.
_COVERED_FRACTION = 0.4
_MIN_COVERED_S, _MAX_COVERED_S = 12.0, 30.0
_CANDIDATES_PER_PATCH = 8
_SILENCE_AMPLITUDE = 1e-4


class PatchSampler:
    """A `StreamingExtractor` of evenly spaced, non-silent patches of `patch_length` samples.

    The duration is unknown until the end, so every `stride`-th patch is retained as a candidate,
    and the stride doubles when the list is full. Memory does not grow with the duration, and the
    result does not depend on the block sizes.
    """

    def __init__(self, sample_rate: int, patch_length: int) -> None:
        self._patch_length = patch_length
        self._patch_s = patch_length / sample_rate
        self._max_candidates = 2 * _CANDIDATES_PER_PATCH * self._count_patches(_MAX_COVERED_S)
        self._candidates: list[Array] = []
        self._stride = 1
        self._patch_count = 0
        self._previous = self._remainder = np.empty(0, np.float32)

    def push(self, samples: Array) -> None:
        pending = np.concatenate([self._remainder, samples])
        stop = len(pending) - len(pending) % self._patch_length
        for patch in pending[:stop].reshape(-1, self._patch_length):
            self._add_candidate(patch)
            self._previous = patch
        self._remainder = pending[stop:]

    def finish(self) -> Array:
        """Return (n_patches, patch_length) samples. A silent recording has no patches."""
        if self._remainder.size and not self._previous.size:
            # Repeat a short recording, because zeros would dominate the pooled statistics.
            self._add_candidate(np.resize(self._remainder, self._patch_length))
        elif 2 * len(self._remainder) >= self._patch_length or not self._candidates:
            tail = np.concatenate([self._previous, self._remainder])[-self._patch_length :]
            self._add_candidate(tail)
        duration_s = self._patch_count * self._patch_s
        covered_s = min(max(_COVERED_FRACTION * duration_s, _MIN_COVERED_S), _MAX_COVERED_S)
        count = min(self._count_patches(covered_s), len(self._candidates))
        indices = (2 * np.arange(count) + 1) * len(self._candidates) // max(2 * count, 1)
        patches = np.array([self._candidates[index] for index in indices], np.float32)
        return patches.reshape(count, self._patch_length)

    def _count_patches(self, duration_s: float) -> int:
        # The margin keeps a patch of 2.98 s from counting differently than one of 3 s.
        return max(int(np.ceil(duration_s / self._patch_s - 0.1)), 1)

    def _add_candidate(self, patch: Array) -> None:
        if np.abs(patch).max(initial=0) < _SILENCE_AMPLITUDE:
            return
        if self._patch_count % self._stride == 0:
            self._candidates.append(patch.copy())
        self._patch_count += 1
        if len(self._candidates) == self._max_candidates:
            self._candidates = self._candidates[::2]
            self._stride *= 2
