"""An inverted index of the landmark pairs of a few thousand recordings on one time axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from msdmine.core.ragged import Array, concatenate_ranges
from msdmine.core.serialization import storable
from msdmine.features.landmarks import N_BINS, Landmarks

_FRAME_BITS = 25
# A pair's code holds its first peak's bin, and the differences in bin and in frame to its second.
_BIN_BITS, _INTERVAL_BITS, _DELAY_BITS = 9, 7, 6
_MAX_DELAY, _MAX_INTERVAL = 2**_DELAY_BITS - 2, 2 ** (_INTERVAL_BITS - 1) - 1
_N_BUCKETS = 2 ** (_BIN_BITS + _INTERVAL_BITS + _DELAY_BITS + _FRAME_BITS - 32)

CAPACITY_FRAMES = 2**_FRAME_BITS
GAP_FRAMES = 2 * _MAX_DELAY  # Between two recordings, so that no pair spans both.

# Only a recording's strongest peaks are indexed. Noise changes the ranks of a query's peaks, so a
# query uses many more.
_MAX_INDEXED_RANK = 12
_INDEX_FAN_OUT, _QUERY_FAN_OUT = 2, 24
_MAX_VERIFIED_RANK = 22
_OFFSET_TOLERANCE_FRAMES = 2  # Between votes for the same alignment.
_MAX_ALIGNMENTS = 128  # Per part and query.


class Probes(NamedTuple):
    """A query's codes, the frames of their first peaks, and each one's prior of being indexed."""

    codes: Array
    frames: Array
    priors: Array

    @classmethod
    def from_landmarks(cls, query: Landmarks, max_probes: int) -> Self:
        """Select the `max_probes` codes with the highest priors, sorted by code."""
        codes, first_peaks, second_peaks = _hash_peak_pairs(query, _QUERY_FAN_OUT)
        first_priors = 1 / (1 + (query.ranks / _MAX_INDEXED_RANK) ** 3)
        second_priors = 1 / (1 + (2 * query.ranks / _MAX_INDEXED_RANK) ** 2)
        priors = first_priors[first_peaks] * second_priors[second_peaks]
        pairs = _select_largest(priors, max_probes)
        # A clip's frames fall between the recording's, so a delay may be off by one.
        codes = (codes[pairs, None] + [-1, 0, 1]).ravel()
        priors = np.outer(priors[pairs], [0.35, 1, 0.35]).ravel()
        selected = _select_largest(priors, max_probes)
        selected = selected[np.argsort(codes[selected])]
        frames = query.frames[first_peaks[pairs[selected // 3]]]
        return cls(codes[selected], frames, priors[selected])


@storable("fingerprint_postings")
@dataclass(frozen=True)
class Postings:
    """One part of the fingerprint index.

    Attributes
    ----------
    entries, buckets
        The sorted values `code << 25 | frame`. Only their low 32 bits are stored; those whose
        high bits equal `b` are `entries[buckets[b] : buckets[b + 1]]`.
    starts
        The first frame of each recording, then the end of the last.
    peaks, peak_offsets
        Each recording's strong peaks, as `frame * N_BINS + bin`, for verification.
    """

    entries: Array
    buckets: Array
    starts: Array
    peaks: Array
    peak_offsets: Array

    @classmethod
    def build(cls, streams: Sequence[Array]) -> Self:
        """Index recordings whose total length, plus `GAP_FRAMES` each, fits `CAPACITY_FRAMES`."""
        values, count = np.empty(sum(map(len, streams)) * _INDEX_FAN_OUT, np.int64), 0
        starts, peaks = [0], []
        for landmarks in map(Landmarks.from_stream, streams):
            indexed = landmarks.select_peaks(landmarks.ranks < _MAX_INDEXED_RANK)
            codes, first_peaks, _ = _hash_peak_pairs(indexed, _INDEX_FAN_OUT)
            frames = starts[-1] + indexed.frames[first_peaks]
            values[count : count + len(codes)] = codes << _FRAME_BITS | frames
            count += len(codes)
            cells = landmarks.frames * N_BINS + landmarks.bins
            peaks.append(cells[landmarks.ranks < _MAX_VERIFIED_RANK].astype(np.uint32))
            starts.append(starts[-1] + int(landmarks.frames.max(initial=0)) + GAP_FRAMES)
        values = values[:count]
        values.sort()
        buckets = np.searchsorted(values, np.arange(_N_BUCKETS + 1) << 32)
        return cls(
            values.astype(np.uint32),
            buckets.astype(np.int32),
            np.array(starts),
            np.concatenate(peaks),
            np.cumsum([0, *map(len, peaks)]),
        )

    def get_peaks(self, recording: int) -> tuple[Array, Array]:
        """Return the frames and bins of a recording's strong peaks."""
        start, stop = self.peak_offsets[recording : recording + 2]
        return np.divmod(self.peaks[start:stop].astype(np.int64), N_BINS)

    def count_votes(
        self, probes: Probes, max_entries: int, *, excluded: int | None = None
    ) -> Array:
        """Return (3, n_alignments): the recording, the query's offset in it, and the votes.

        At most `max_entries` entries are read. Recording `excluded` gets no votes.
        """
        frames, offsets = self._read_hits(probes, max_entries)
        if excluded is not None:
            is_other = (frames < self.starts[excluded]) | (frames >= self.starts[excluded + 1])
            frames, offsets = frames[is_other], offsets[is_other]
        modes, votes = _find_offset_modes(np.sort(offsets))
        # Sorting discarded the frames. A 16-bit hash filter finds the modes' few hits again.
        mode_filter = np.zeros(2**16, bool)
        mode_filter[modes.astype(np.uint16)] = True
        hits = np.flatnonzero(mode_filter.take(offsets.astype(np.uint16)))
        hits = hits[np.isin(offsets[hits], modes, kind="sort")]
        mode_indices = np.searchsorted(modes, offsets[hits])
        recordings = np.searchsorted(self.starts, frames[hits], "right") - 1
        pairs = np.unique(recordings * _MAX_ALIGNMENTS + mode_indices)
        recordings, mode_indices = np.divmod(pairs, _MAX_ALIGNMENTS)
        local_offsets = modes[mode_indices] - self.starts[recordings]
        return np.array([recordings, local_offsets, votes[mode_indices]])

    def _read_hits(self, probes: Probes, max_entries: int) -> tuple[Array, Array]:
        """Return the frames at which the probes' codes occur, and the query offset for each."""
        starts, stops = self._search_codes(probes.codes[:, None] + [0, 1]).T
        sizes = stops - starts
        if sizes.sum() > max_entries:  # Frequent codes cost the most and discriminate the least.
            order = np.argsort(sizes / probes.priors)
            sizes[order[np.cumsum(sizes[order]) > max_entries]] = 0
        entries = self.entries.take(concatenate_ranges(starts, sizes))
        frames = (entries & (CAPACITY_FRAMES - 1)).view(np.int32)
        return frames, frames - np.repeat(probes.frames.astype(np.int32), sizes)

    def _search_codes(self, codes: Array) -> Array:
        """Return the index of each code's first entry, by vectorized bisection of its bucket."""
        values = codes << _FRAME_BITS
        buckets, targets = values >> 32, values.astype(np.uint32)
        low = self.buckets[buckets].astype(np.int64)
        size = self.buckets[buckets + 1] - low
        for _ in range(int(size.max(initial=0)).bit_length()):
            half = (size + 1) >> 1
            is_in_upper_half = self.entries.take(low + half - 1) < targets
            low += half * is_in_upper_half
            size = np.where(is_in_upper_half, size - half, half - 1).clip(0)
        return low


def _find_offset_modes(offsets: Array) -> tuple[Array, Array]:
    """Return the ascending centers of the densest windows of sorted `offsets`, and their counts."""
    starts = np.flatnonzero(offsets[1:] - offsets[:-1] <= _OFFSET_TOLERANCE_FRAMES)
    votes = np.searchsorted(offsets, offsets[starts] + _OFFSET_TOLERANCE_FRAMES, "right") - starts
    # Windows overlap, so only the densest in each histogram bin is a mode.
    histogram_bins = offsets[starts] // (2 * _OFFSET_TOLERANCE_FRAMES)
    order = np.lexsort((-votes, histogram_bins))
    densest = order[np.unique(histogram_bins, return_index=True)[1]]
    best = densest[_select_largest(votes[densest], _MAX_ALIGNMENTS)]
    modes, indices = np.unique(offsets[starts[best] + votes[best] // 2], return_index=True)
    return modes, votes[best[indices]]


def _select_largest(values: Array, count: int) -> Array:
    """Return the indices of the `count` largest values, unordered."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.argpartition(-values, count)[:count]


def _hash_peak_pairs(landmarks: Landmarks, fan_out: int) -> tuple[Array, Array, Array]:
    """Return the code of each pair, and the indices of its first and second peak."""
    from msdmine.features.landmark_kernels import pair_peaks

    frames, bins, ranks = map(np.ascontiguousarray, landmarks)
    first, second = pair_peaks(frames, bins, ranks, fan_out, _MAX_DELAY, _MAX_INTERVAL)
    intervals, delays = bins[second] - bins[first] + _MAX_INTERVAL, frames[second] - frames[first]
    return (bins[first] << _INTERVAL_BITS | intervals) << _DELAY_BITS | delays, first, second
