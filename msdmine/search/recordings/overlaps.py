"""Pairs of tracks that overlap in time, and the groups of duplicates that they imply."""

import numpy as np

from msdmine.core.ragged import Array

# The field names are part of the stored format.
OVERLAP_DTYPE = np.dtype(
    [
        ("first", "i4"),
        ("second", "i4"),
        ("offset_s", "f4"),  # Time in the second track minus time in the first.
        ("start_s", "f4"),  # The shared span, in the first track's time.
        ("end_s", "f4"),
        ("score", "f4"),  # The fraction of compared signatures or peaks that match.
        ("is_clean", "?"),  # The same signal, not the same event through another microphone.
    ]
)

_MIN_CONTAINED_FRACTION = 0.8  # Of a track, for it to be a copy or an excerpt of another.
_MIN_FULL_COPY_FRACTION = 0.65  # Of the other track, for it to be more than an excerpt.
_MAX_SONG_DURATION_S = 900  # A longer track that contains another is a mix, not its original.


def compute_common_span(
    first_duration_s: Array, second_duration_s: Array, offset_s: Array
) -> tuple[Array, Array]:
    """Return the start and end, in the first track's time, of the span in which both play."""
    return np.maximum(-offset_s, 0), np.minimum(first_duration_s, second_duration_s - offset_s)


def reverse_overlaps(overlaps: Array) -> Array:
    """Return the same overlaps with the first and second track swapped."""
    swapped = overlaps.copy()
    swapped["first"], swapped["second"] = overlaps["second"], overlaps["first"]
    swapped["start_s"] += overlaps["offset_s"]
    swapped["end_s"] += overlaps["offset_s"]
    swapped["offset_s"] = 0 - overlaps["offset_s"]  # Negation would turn 0.0 into -0.0.
    return swapped


def add_reversed_overlaps(overlaps: Array) -> Array:
    return np.concatenate([overlaps, reverse_overlaps(overlaps)])


def get_overlap_durations_s(overlaps: Array) -> Array:
    return overlaps["end_s"] - overlaps["start_s"]


def deduplicate_overlaps(overlaps: Array) -> Array:
    """Return the best overlap of each pair of tracks, with `first` < `second`, sorted by pair."""
    is_ordered = overlaps["first"] < overlaps["second"]
    overlaps = np.where(is_ordered, overlaps, reverse_overlaps(overlaps))
    pairs = overlaps["first"].astype(np.int64) << 32 | overlaps["second"]
    weights = overlaps["score"] * get_overlap_durations_s(overlaps)
    order = np.lexsort((-weights, ~overlaps["is_clean"], pairs))
    return overlaps[order[np.unique(pairs[order], return_index=True)[1]]]


def is_copy(overlaps: Array, first_duration_s: Array, second_duration_s: Array) -> Array:
    """Mask the overlaps whose first track is a full copy or an excerpt of the second."""
    overlap_s = get_overlap_durations_s(overlaps)
    is_contained = overlaps["is_clean"] & (overlap_s >= _MIN_CONTAINED_FRACTION * first_duration_s)
    max_duration_s = np.maximum(_MAX_SONG_DURATION_S, overlap_s / _MIN_FULL_COPY_FRACTION)
    return is_contained & (second_duration_s <= max_duration_s)


def find_representatives(overlaps: Array, durations_s: Array, keys: Array) -> Array:
    """Return, for each track, the longest track of its duplicate group, or -1 without a group.

    An excerpt is linked only to its best match, so a sample or a jingle never chains two songs
    together. Ties are resolved by `keys`, so the result is independent of the order of tracks.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    copies = add_reversed_overlaps(overlaps)
    copies = copies[is_copy(copies, durations_s[copies["first"]], durations_s[copies["second"]])]
    min_overlap_s = _MIN_FULL_COPY_FRACTION * durations_s[copies["second"]]
    is_full_copy = get_overlap_durations_s(copies) >= min_overlap_s
    excerpts = copies[~is_full_copy]
    excerpts = excerpts[np.lexsort((keys[excerpts["second"]], -excerpts["score"]))]
    excerpts = excerpts[np.unique(excerpts["first"], return_index=True)[1]]
    edges = np.concatenate([copies[is_full_copy], excerpts])

    graph = coo_array((np.ones(len(edges)), (edges["first"], edges["second"])), (len(keys),) * 2)
    _, components = connected_components(graph, directed=False)
    order = np.lexsort((keys, -durations_s.round()))
    _, first_occurrences, sizes = np.unique(
        components[order], return_index=True, return_counts=True
    )
    return np.where(sizes > 1, order[first_occurrences], -1)[components]


def is_within_group(overlaps: Array, representatives: Array) -> Array:
    """Mask the overlaps whose two tracks are in the same duplicate group."""
    first, second = representatives[overlaps["first"]], representatives[overlaps["second"]]
    return (first >= 0) & (first == second)
