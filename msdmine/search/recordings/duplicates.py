"""All-pairs duplicate detection from track signatures.

Sorting makes equal hashes adjacent. Each collision proposes a pair of tracks and a time offset,
which is accepted if the other signatures that it aligns are also nearly equal.
"""

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array, Ragged
from msdmine.features.signatures import SPAN_S, TICK_S
from msdmine.search.recordings.overlaps import (
    OVERLAP_DTYPE,
    compute_common_span,
    deduplicate_overlaps,
    get_overlap_durations_s,
)

_SIGNATURE_BATCH_SIZE = 2**22
# Among many equal hashes, each is compared with the next few, which still connects them all.
_MAX_COMPARISONS_PER_HASH = 3
_TOLERANCE_TICKS = 6
_MAX_SPEED_DRIFT = 0.002  # Two transfers of one tape may differ in speed by this fraction.
_MAX_HAMMING_DISTANCE = 6
_MIN_MATCH_FRACTION = 0.4
_MIN_MATCHES = 8
_MIN_MATCHES_IF_COMPLETE = 2  # For a short track, nearly all of whose signatures match.


def match_signatures(signatures: Ragged, durations_s: Array) -> Array:
    """Return an `OVERLAP_DTYPE` record for each pair of tracks that share part of a recording.

    `signatures` has the (hash, tick) rows of each track, in time order.
    """
    hashes, ticks = signatures.pack().T
    offsets = np.concatenate([[0], np.cumsum(signatures.lengths)])
    n_partitions = 2 ** min((len(hashes) // _SIGNATURE_BATCH_SIZE).bit_length(), 8)
    partitions = hashes.astype(np.uint8) & (n_partitions - 1)
    overlaps = np.empty(0, OVERLAP_DTYPE)
    for partition in range(n_partitions):
        indices = np.flatnonzero(partitions == partition).astype(np.uint64)
        entries = np.sort(hashes[indices].astype(np.uint64) << 32 | indices)
        for distance in range(1, _MAX_COMPARISONS_PER_HASH + 1):
            equal = np.flatnonzero(entries[distance:] ^ entries[:-distance] < 2**32)
            collisions = entries[np.array([equal, equal + distance])].astype(np.uint32)
            tracks = np.searchsorted(offsets, collisions, "right") - 1
            if (is_pair := tracks[0] != tracks[1]).any():
                first, second = tracks[0, is_pair], tracks[1, is_pair]
                anchor_ticks = ticks[collisions[:, is_pair]].astype(np.int64, order="C")
                counts = _count_matches(hashes, ticks, offsets, first, second, anchor_ticks)
                offset_s = (anchor_ticks[1] - anchor_ticks[0]) * TICK_S
                verified = _verify_pairs(first, second, offset_s, counts, durations_s)
                overlaps = deduplicate_overlaps(np.concatenate([overlaps, verified]))
    return overlaps


def _verify_pairs(
    first: Array, second: Array, offset_s: Array, counts: Array, durations_s: Array
) -> Array:
    """Return the overlaps of the pairs whose `counts`, from `_count_matches`, are high enough."""
    n_matches, start_tick, end_tick, n_before, n_within, n_after = counts.T
    start_s, end_s = compute_common_span(durations_s[first], durations_s[second], offset_s)
    overlaps = np.zeros(len(first), OVERLAP_DTYPE)
    overlaps["first"], overlaps["second"], overlaps["offset_s"] = first, second, offset_s
    # With few unmatched signatures on one side, the overlap extends to the end of a track.
    max_unmatched = 1 + n_matches / 4
    overlaps["start_s"] = np.where(n_before <= max_unmatched, start_s, start_tick * TICK_S)
    overlaps["end_s"] = np.where(n_after <= max_unmatched, end_s, end_tick * TICK_S + SPAN_S)
    overlaps["score"], overlaps["is_clean"] = n_matches / np.maximum(n_within, n_matches), True
    shorter_duration_s = np.minimum(durations_s[first], durations_s[second])
    is_complete = get_overlap_durations_s(overlaps) > 0.8 * shorter_duration_s
    is_complete &= n_matches > 0.7 * (n_before + n_within + n_after)
    min_matches = np.where(is_complete, _MIN_MATCHES_IF_COMPLETE, _MIN_MATCHES)
    return overlaps[(n_matches >= min_matches) & (overlaps["score"] >= _MIN_MATCH_FRACTION)]


@kernel
def _count_matches(
    hashes: Array, ticks: Array, offsets: Array, first: Array, second: Array, anchor_ticks: Array
) -> Array:
    """Merge the signatures of each pair of tracks, aligned at its (2, n_pairs) `anchor_ticks`.

    Returns (n_pairs, 6): the number of matching signatures; the first track's ticks of the
    earliest and the latest match; and the sparser track's number of signatures before, within and
    after that span.
    """
    counts = np.zeros((len(first), 6), np.int64)
    for pair in range(len(first)):
        i, i_stop = offsets[first[pair]], offsets[first[pair] + 1]
        j, j_stop = offsets[second[pair]], offsets[second[pair] + 1]
        shift = anchor_ticks[1, pair] - anchor_ticks[0, pair]
        i_start, j_start = i_first, j_first = i_last, j_last = i, j
        n_matches = 0
        while i < i_stop and j < j_stop:
            lag = np.int64(ticks[i]) + shift - np.int64(ticks[j])
            drift = _MAX_SPEED_DRIFT * abs(np.int64(ticks[i]) - anchor_ticks[0, pair])
            is_simultaneous = abs(lag) <= _TOLERANCE_TICKS + drift
            if is_simultaneous and _count_bits(hashes[i] ^ hashes[j]) <= _MAX_HAMMING_DISTANCE:
                if n_matches == 0:
                    i_first, j_first = i, j
                n_matches, i_last, j_last = n_matches + 1, i, j
                lag = 0
            i, j = i + (lag <= 0), j + (lag >= 0)
        counts[pair, 0], counts[pair, 1], counts[pair, 2] = n_matches, ticks[i_first], ticks[i_last]
        counts[pair, 3] = min(i_first - i_start, j_first - j_start)
        counts[pair, 4] = min(i_last - i_first, j_last - j_first) + 1
        counts[pair, 5] = min(i_stop - i_last, j_stop - j_last) - 1
    return counts


@kernel
def _count_bits(value: int) -> int:
    count, remaining = 0, np.int64(value)
    while remaining:
        count, remaining = count + 1, remaining & (remaining - 1)
    return count
