"""Fingerprint search: landmark pairs vote for candidates, which are then verified peak by peak."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from msdmine.core.ragged import Array
from msdmine.features.landmarks import Landmarks
from msdmine.search.recordings.inverted_index import Postings, Probes
from msdmine.search.recordings.verification import MatchedSpan, PeakVerifier

_WINDOW_FRAMES = 256  # A long query is searched in windows of about six seconds.
_PROBES_PER_WINDOW, _PROBES_PER_TRACK = 2000, 8000
_MAX_ENTRIES_READ, _MAX_ENTRIES_READ_PER_PART = 4_000_000, 500_000
_MAX_CANDIDATES = 48
_MAX_OFFSETS_PER_RECORDING = 4  # Otherwise the repeats of one loop would be all the candidates.

# The score threshold is `_BASE_MIN_SCORE` for up to `_BASE_ALIGNMENT_COUNT` possible alignments.
# The best score of unrelated music grows by `_CHANCE_SCORE_SLOPE` with each factor of e.
_BASE_MIN_SCORE, _BASE_ALIGNMENT_COUNT = 17.0, 300_000
_CHANCE_SCORE_SLOPE = 1.5


class Match(NamedTuple):
    """A match in which frame 0 of the query is frame `offset` of `recording`.

    `confidence` is 0.5 at the score threshold and approaches 1 above it.
    """

    recording: int
    offset: int
    span: MatchedSpan
    confidence: float


@dataclass(frozen=True)
class FingerprintIndex:
    """Recordings are numbered consecutively through `parts`; `allowed` is a mask of them."""

    parts: Sequence[Postings]

    def identify_recordings(self, query: Landmarks, allowed: Array) -> list[Match]:
        """Return each span of `query` that occurs in an allowed recording, by decreasing score."""
        boundaries = np.flatnonzero(np.diff(query.frames // _WINDOW_FRAMES)) + 1
        candidates: set[tuple[int, int]] = set()
        for peaks in np.split(np.arange(len(query.frames)), boundaries):
            probes = Probes.from_landmarks(query.select_peaks(peaks), _PROBES_PER_WINDOW)
            candidates.update(self._find_candidates(probes, allowed))
        matches: list[Match] = []
        for match in self._verify_candidates(query, candidates):
            if not any(_is_redundant(match, stronger) for stronger in matches):
                matches.append(match)
        return matches

    def find_overlaps(
        self, query: Landmarks, query_recording: int | None, allowed: Array
    ) -> list[Match]:
        """Return the best match of each recording but `query_recording`, from a single search."""
        probes = Probes.from_landmarks(query, _PROBES_PER_TRACK)
        candidates = set(self._find_candidates(probes, allowed, query_recording))
        matches = self._verify_candidates(query, candidates)
        return list({match.recording: match for match in reversed(matches)}.values())

    @cached_property
    def _part_offsets(self) -> Array:
        """The number of each part's first recording, then the total."""
        return np.cumsum([0, *(len(part.starts) - 1 for part in self.parts)])

    def _find_candidates(
        self, probes: Probes, allowed: Array, excluded: int | None = None
    ) -> Iterator[tuple[int, int]]:
        """Yield the (recording, offset) pairs with the most votes."""
        n_entries = max(sum(len(part.entries) for part in self.parts), 1)
        part_votes, bounds = [], self._part_offsets
        for part, start, stop in zip(self.parts, bounds, bounds[1:], strict=False):
            budget = _MAX_ENTRIES_READ * len(part.entries) // n_entries
            budget = min(budget, _MAX_ENTRIES_READ_PER_PART)
            local = excluded - start if excluded is not None and start <= excluded < stop else None
            votes = part.count_votes(probes, budget, excluded=local)
            votes[0] += start
            part_votes.append(votes)
        recordings, offsets, vote_counts = np.concatenate(part_votes, axis=1)
        candidate_counts: Counter[int] = Counter()
        for i in np.argsort(-vote_counts, kind="stable"):
            recording = int(recordings[i])
            if allowed[recording] and candidate_counts[recording] < _MAX_OFFSETS_PER_RECORDING:
                candidate_counts[recording] += 1
                yield recording, int(offsets[i])
                if candidate_counts.total() == _MAX_CANDIDATES:
                    return

    def _verify_candidates(self, query: Landmarks, candidates: set[tuple[int, int]]) -> list[Match]:
        verifier, min_score, matches = PeakVerifier(query), self._compute_min_score(query), []
        for recording, offset in sorted(candidates):
            part = int(np.searchsorted(self._part_offsets, recording, "right")) - 1
            frames, bins = self.parts[part].get_peaks(recording - self._part_offsets[part])
            if span := verifier.find_span(frames - offset, bins, min_score):
                confidence = 1 / (1 + (min_score / span.score) ** 4)
                matches.append(Match(recording, offset, span, confidence))
        return sorted(matches, key=lambda match: -match.span.score)

    def _compute_min_score(self, query: Landmarks) -> float:
        """Return the score threshold, which grows with the number of possible alignments."""
        n_windows = max(query.frames.max(initial=0) / _WINDOW_FRAMES, 1)
        n_alignments = n_windows * sum(int(part.starts[-1]) for part in self.parts)
        ratio = max(n_alignments / _BASE_ALIGNMENT_COUNT, 1)
        return _BASE_MIN_SCORE + _CHANCE_SCORE_SLOPE * math.log(ratio)


def _is_redundant(match: Match, stronger: Match) -> bool:
    """Test whether `stronger` covers most of `match`, which is a repeat or scores far lower."""
    weak, strong = match.span, stronger.span
    overlap = min(strong.last_frame, weak.last_frame) - max(strong.first_frame, weak.first_frame)
    is_alternative = stronger.recording != match.recording and weak.score > strong.score / 2
    return overlap >= (weak.last_frame - weak.first_frame) / 2 and not is_alternative
