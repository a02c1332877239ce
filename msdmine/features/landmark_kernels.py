"""Compiled loops that rank and pair spectral peaks. Peaks are sorted by frame."""

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array


@kernel
def rank_peaks(frames: Array, heights: Array, radius: int) -> Array:
    """Count, for each peak, the other peaks within `radius` frames that are at least as high."""
    ranks = np.empty(len(frames), np.int64)
    start = stop = 0
    for i in range(len(frames)):
        while frames[start] < frames[i] - radius:
            start += 1
        while stop < len(frames) and frames[stop] <= frames[i] + radius:
            stop += 1
        neighbors, count = heights[start:stop], 0
        for j in range(len(neighbors)):
            count += neighbors[j] >= heights[i]
        ranks[i] = count - 1
    return ranks


@kernel
def pair_peaks(
    frames: Array, bins: Array, ranks: Array, fan_out: int, max_delay: int, max_bin_distance: int
) -> Array:
    """Pair each anchor peak with the `fan_out` best-ranked peaks in its target zone.

    The zone spans 2 to `max_delay` frames after the anchor, and `max_bin_distance` bins on each
    side. Returns (2, n_pairs) peak indices: anchors, then targets.
    """
    pairs, n_pairs = np.empty((2, fan_out * len(frames)), np.int64), 0
    for anchor in range(len(frames)):
        targets, n_targets = pairs[1, n_pairs:], 0
        for candidate in range(anchor + 1, len(frames)):
            delay = frames[candidate] - frames[anchor]
            if delay > max_delay:
                break
            if delay < 2 or abs(bins[candidate] - bins[anchor]) > max_bin_distance:
                continue
            index = n_targets  # Insertion sort by rank, truncated to `fan_out` entries.
            while index > 0 and ranks[targets[index - 1]] > ranks[candidate]:
                if index < fan_out:
                    targets[index] = targets[index - 1]
                index -= 1
            if index < fan_out:
                targets[index], n_targets = candidate, min(n_targets + 1, fan_out)
        pairs[0, n_pairs : n_pairs + n_targets] = anchor
        n_pairs += n_targets
    return pairs[:, :n_pairs]
