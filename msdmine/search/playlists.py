"""Playlists: selection of tracks around seeds or along a path, and an order with small steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from msdmine.core.ragged import Array
from msdmine.search.index import VectorIndex, normalize_vectors
from msdmine.search.neighbors import DiversityFilter, TrackMetadata

MAX_PLAYLIST_TRACKS = 2000  # Ordering needs an (n_tracks, n_tracks) matrix.

_MAX_WAYPOINTS = 64
_UNLIKE_WEIGHT = 0.5  # The weight of negative examples in Rocchio's relevance feedback.
_MIN_COST_REDUCTION = 1e-9
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class PlaylistTrack(NamedTuple):
    """A seed or a candidate. `length` is in the playlist's unit: seconds, or 1 per track."""

    identifier: int
    vector: Array
    length: float
    metadata: TrackMetadata


def interpolate_path(start: Array, end: Array, count: int) -> Array:
    """Return (count, n_dimensions) points at equal angles between two unit vectors, exclusive."""
    fractions = np.linspace(0, 1, count + 2)[1:-1, None]
    half_turns = np.arccos(np.clip(start @ end, -1, 1)) / np.pi
    # These are the weights of spherical interpolation, in a form that is finite at an angle of 0.
    start_weights, end_weights = (f * np.sinc(f * half_turns) for f in (1 - fractions, fractions))
    return normalize_vectors(start_weights * start + end_weights * end)


def compute_track_order(vectors: Array, *, has_destination: bool = False) -> NDArray[np.int64]:
    """Return a permutation of (n_tracks, n_dimensions) unit `vectors` with small steps.

    Row 0 stays first, and with `has_destination` the last row stays last. The cost is the sum of
    squared cosine distances, which prefers two medium steps to a short and a long one. 2-opt
    reduces it to a local minimum.
    """
    count = len(vectors)
    if count < 3:
        return np.arange(count)
    vectors = vectors.astype(np.float64)
    costs = (1 - vectors @ vectors.T) ** 2
    if has_destination:
        progress = vectors[1:-1] @ (vectors[-1] - vectors[0])
        order = np.array([0, *(1 + np.argsort(progress, kind="stable")), count - 1])
    else:  # A final node at zero cost from every track leaves the end of the path free.
        order = np.array([*_compute_greedy_order(costs), count])
        costs = np.pad(costs, (0, 1))
    while _reverse_segments(order, costs):
        pass
    return order[:count]


def _compute_greedy_order(costs: Array) -> list[int]:
    """Start at node 0, and always move to the nearest unvisited node."""
    order, penalties = [0], np.zeros(len(costs))
    while len(order) < len(costs):
        penalties[order[-1]] = np.inf
        order.append(int(np.argmin(costs[order[-1]] + penalties)))
    return order


def _reverse_segments(order: Array, costs: Array) -> bool:
    """Run one pass of 2-opt on `order` in place, with fixed ends. Return whether it changed."""
    has_changed = False
    for start in range(1, len(order) - 2):
        previous, first = order[start - 1], order[start]
        lasts, successors = order[start:-1], order[start + 1 :]
        reductions = costs[previous, first] + costs[lasts, successors]
        reductions -= costs[previous, lasts] + costs[first, successors]
        if reductions.max() > _MIN_COST_REDUCTION:
            stop = start + int(reductions.argmax()) + 1
            order[start:stop] = order[start:stop][::-1].copy()
            has_changed = True
    return has_changed


@dataclass(frozen=True)
class PlaylistBuilder:
    """Builds playlists with one entry per recording and a limit on tracks per artist.

    Attributes
    ----------
    read_candidates
        Returns the usable tracks among the given rows of `index`, by row.
    length
        The total length to reach.
    typical_length
        The length of a typical track. No candidate takes the total further beyond `length`.
    unlike
        Tracks to steer away from. Neither they nor their copies are selected.
    """

    index: VectorIndex
    read_candidates: Callable[[Array], dict[int, PlaylistTrack]]
    length: float
    typical_length: float = 1
    unlike: Sequence[PlaylistTrack] = ()

    def build_playlist(
        self,
        seeds: Sequence[PlaylistTrack],
        centers: Array,
        allowed: NDArray[np.bool_],
        destination: PlaylistTrack | None = None,
    ) -> list[PlaylistTrack]:
        """Return `seeds[0]`, then the other seeds and selected tracks, then `destination`.

        Tracks are selected near the (n_centers, n_dimensions) unit vectors `centers`, or between
        their mean and `destination`, from the rows of the index that are true in `allowed`.
        """
        ending = [destination] if destination else []
        tracks = self._select_seeds([seeds[0], *ending], seeds[1:])
        queries = self._compute_queries(centers, destination)
        masks = [allowed]
        if self.unlike:
            unlike_vectors = np.array([track.vector for track in self.unlike])
            anchors = np.array([*centers, *(track.vector for track in ending)])
            # Tracks that are nearer to a negative example than to any seed are the last resort.
            is_preferred = self._compute_max_cosines(anchors) > self._compute_max_cosines(
                unlike_vectors
            )
            masks.insert(0, allowed & is_preferred)
            queries = normalize_vectors(queries - _UNLIKE_WEIGHT * unlike_vectors.mean(axis=0))
        for mask in masks:
            depth, is_exhaustive = 2 * self._expected_count // len(queries) + 16, False
            while not (is_exhaustive or self._is_complete(tracks)):
                rankings = self.index.search(queries, depth, allowed=mask).rows
                is_exhaustive = rankings.shape[1] < depth
                tracks += self._select_candidates(tracks, rankings)
                depth *= 4
        if destination:
            tracks.append(tracks.pop(1))
        vectors = np.array([track.vector for track in tracks])
        return [tracks[i] for i in compute_track_order(vectors, has_destination=bool(ending))]

    @property
    def _expected_count(self) -> int:
        return round(min(self.length / self.typical_length, MAX_PLAYLIST_TRACKS))

    def _is_complete(self, tracks: Sequence[PlaylistTrack]) -> bool:
        return len(tracks) >= MAX_PLAYLIST_TRACKS or _sum_lengths(tracks) >= self.length

    def _compute_max_cosines(self, vectors: Array) -> Array:
        """Return each indexed track's highest cosine with any of `vectors`."""
        cosines = np.full(len(self.index), -1, np.float32)
        for vector in vectors.astype(np.float32):
            np.maximum(cosines, self.index.vectors @ vector, out=cosines)
        return cosines

    def _compute_queries(self, centers: Array, destination: PlaylistTrack | None) -> Array:
        mean = centers.mean(axis=0, keepdims=True)
        if destination is None:
            return normalize_vectors(centers + mean)
        count = min(max(self._expected_count - 2, 1), _MAX_WAYPOINTS)
        waypoints = interpolate_path(normalize_vectors(mean)[0], destination.vector, count)
        # In this low-discrepancy order, a partial round of selection still covers the whole path.
        return waypoints[np.argsort(np.arange(1, count + 1) * _GOLDEN_RATIO % 1)]

    def _select_seeds(
        self, endpoints: Sequence[PlaylistTrack], seeds: Sequence[PlaylistTrack]
    ) -> list[PlaylistTrack]:
        """Return `endpoints`, and the distinct recordings among `seeds` that the length allows."""
        pool, tracks = [*endpoints, *seeds], list[PlaylistTrack]()
        diversity_filter = DiversityFilter(np.array([track.vector for track in pool]))
        for i, track in enumerate(pool):
            metadata = track.metadata._replace(artist_keys=())
            is_omitted = self._is_complete(tracks) or diversity_filter.is_excluded(i, metadata)
            if i < len(endpoints) or not is_omitted:
                diversity_filter.add_track(i, metadata)
                tracks.append(track)
        return tracks

    def _select_candidates(
        self, tracks: Sequence[PlaylistTrack], rankings: Array
    ) -> list[PlaylistTrack]:
        """Extend `tracks` from each of the (n_queries, depth) `rankings` in turn.

        Selection ends with the first exhausted ranking. The caller can then search deeper.
        """
        candidates = self.read_candidates(np.unique(rankings))
        pool = [*candidates.values(), *tracks, *self.unlike]
        pool_indices = {row: i for i, row in enumerate(candidates)}
        diversity_filter = DiversityFilter(np.array([track.vector for track in pool]))
        for i, track in enumerate(tracks, len(candidates)):
            diversity_filter.add_track(i, track.metadata)
        for i, track in enumerate(self.unlike, len(candidates) + len(tracks)):
            diversity_filter.add_track(i, track.metadata._replace(artist_keys=()))
        remaining_length = self.length - _sum_lengths(tracks)

        def is_selectable(i: int) -> bool:
            return (
                pool[i].length <= remaining_length + self.typical_length
                and bool(pool[i].vector.any())
                and not diversity_filter.is_excluded(i, pool[i].metadata)
            )

        iterators = [
            filter(is_selectable, (pool_indices[row] for row in ranking if row in pool_indices))
            for ranking in rankings.tolist()
        ]
        selected: list[PlaylistTrack] = []
        for iterator in cycle(iterators):
            is_full = remaining_length <= 0 or len(tracks) + len(selected) >= MAX_PLAYLIST_TRACKS
            if is_full or (index := next(iterator, None)) is None:
                break
            diversity_filter.add_track(index, pool[index].metadata)
            selected.append(pool[index])
            remaining_length -= pool[index].length
        return selected


def _sum_lengths(tracks: Sequence[PlaylistTrack]) -> float:
    return sum(track.length for track in tracks)
