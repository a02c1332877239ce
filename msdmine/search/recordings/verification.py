"""Verification of a candidate alignment, and location of the matching span.

Each peak of the recording is either present in the query or absent. That adds a log-likelihood
ratio against the probability of a chance peak at the same frequency at about the same time.
"""

from typing import NamedTuple

import numpy as np

from msdmine.core.ragged import Array
from msdmine.features.landmarks import Landmarks

_TOLERANCE_FRAMES = 1
_CONTEXT_FRAMES = 100  # On each side of a peak, to estimate the peak density at its frequency.
_DETECTION_PROBABILITY = 0.5  # Of each peak of the recording, in a true but noisy match.


class MatchedSpan(NamedTuple):
    """The log-likelihood ratio in nats, the query frames, and the fraction of peaks present."""

    score: float
    first_frame: int
    last_frame: int
    peak_fraction: float


class PeakVerifier:
    """Look up the strong peaks of candidate recordings among all peaks of one query."""

    def __init__(self, query: Landmarks) -> None:
        self._n_frames = int(query.frames.max(initial=0)) + 1
        self._stride = self._n_frames + 2 * _CONTEXT_FRAMES
        bins = query.bins[:, None] + [-1, 0, 1]
        self._cells = np.sort((bins * self._stride + query.frames[:, None]).ravel())

    def find_span(self, frames: Array, bins: Array, min_score: float) -> MatchedSpan | None:
        """Return the span that scores above `min_score`, if any. `frames` are in query time."""
        in_query = slice(*np.searchsorted(frames, [0, self._n_frames]))
        frames = frames[in_query]
        is_present, log_ratios = self._score_peaks(frames, bins[in_query])
        # Speech or a dropout may interrupt a match, so the span includes all segments.
        segments = _find_maximal_segments(log_ratios, min_score)
        if not segments:
            return None
        start, stop = segments[0].start, segments[-1].stop
        score = float(sum(log_ratios[segment].sum() for segment in segments))
        peak_fraction = float(is_present[start:stop].mean())
        return MatchedSpan(score, int(frames[start]), int(frames[stop - 1]), peak_fraction)

    def _score_peaks(self, frames: Array, bins: Array) -> tuple[Array, Array]:
        """Return whether each peak is present in the query, and its log-likelihood ratio."""
        cells = bins * self._stride + frames
        is_present = self._count_peaks(cells, _TOLERANCE_FRAMES) > 0
        n_context_peaks = self._count_peaks(cells, _CONTEXT_FRAMES) - is_present
        n_context_frames = np.minimum(frames, _CONTEXT_FRAMES)
        n_context_frames += np.minimum(self._n_frames - frames, _CONTEXT_FRAMES)
        chance = (n_context_peaks + 1) * (2 * _TOLERANCE_FRAMES + 1) / n_context_frames
        chance = np.minimum(chance, _DETECTION_PROBABILITY)
        present_ratios = _DETECTION_PROBABILITY / chance
        absent_ratios = (1 - _DETECTION_PROBABILITY) / (1 - chance)
        log_ratios = np.log(np.where(is_present, present_ratios, absent_ratios))
        # The partials of one note or chord are not independent observations.
        hits = frames[is_present]
        n_simultaneous = np.searchsorted(hits, hits + 1, "right") - np.searchsorted(hits, hits - 1)
        log_ratios[is_present] /= np.sqrt(n_simultaneous)
        return is_present, log_ratios

    def _count_peaks(self, cells: Array, radius_frames: int) -> Array:
        stops = np.searchsorted(self._cells, cells + radius_frames, "right")
        return stops - np.searchsorted(self._cells, cells - radius_frames)


def _find_maximal_segments(values: Array, min_sum: float) -> list[slice]:
    """Return the disjoint maximum-sum segments whose sums exceed `min_sum`, in order."""
    prefix_sums = np.concatenate([[0], np.cumsum(values)])
    segments, pending = [], [(0, len(values))]
    while pending:
        low, high = pending.pop()
        window = prefix_sums[low : high + 1]
        stop = low + int((window - np.minimum.accumulate(window)).argmax())
        start = low + int(prefix_sums[low : stop + 1].argmin())
        if prefix_sums[stop] - prefix_sums[start] > min_sum:
            segments.append(slice(start, stop))
            pending += [(low, start), (stop, high)]
    return sorted(segments, key=lambda segment: segment.start)
