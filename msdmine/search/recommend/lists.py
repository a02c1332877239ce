"""Recommendation lists: collaborative rankings, interleaved with unplayed tracks.

Seeds and list entries share one numbering: the items first, then track `t` as `n_items + t`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from msdmine.core.ragged import Array
from msdmine.search.distinct_recordings import (
    RETRY_WIDTH_FACTOR,
    RecordingKeyReader,
    select_distinct_recordings,
)
from msdmine.search.index import VectorIndex
from msdmine.search.recommend.interactions import History, Interactions
from msdmine.search.recommend.model import Method, Ranker, Ranking, Recommender

_MAX_SUPPORTING_SEEDS = 3
_EMPTY_RANKING = Ranking(np.empty(0, np.int64), np.empty(0, np.float32))


class RecommendationLists(NamedTuple):
    """Concatenated lists. `supporting_seeds` is (n_entries, 3), padded with -1.

    The model has no score for an unplayed track, so that is NaN. Only a list whose seeds are all
    unplayed is ranked by content alone, and its scores are cosines.
    """

    lengths: Array
    entries: Array
    scores: Array
    is_content_based: Array
    supporting_seeds: Array

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class ListBuilder:
    """Build recommendation lists. Not thread-safe.

    Attributes
    ----------
    track_items
        Each track's item, or -1.
    content_index
        Each track's content vector, if there are any.
    allowed_tracks
        A mask of the tracks that may be listed.
    requires_track
        Whether to exclude the items that have no allowed track.
    use_jit
        Whether there are enough lists to amortize importing numba.
    excluded_items
        Items that are never listed.
    read_recording_keys
        Maps tracks to their keys. If given, lists hold distinct recordings other than the seeds'.
    """

    model: Recommender
    method: Method
    track_items: Array
    content_index: VectorIndex | None
    allowed_tracks: Array
    requires_track: bool = False
    use_jit: bool = True
    excluded_items: Array | None = None
    read_recording_keys: RecordingKeyReader | None = None

    @property
    def n_items(self) -> int:
        return len(self.model.user_counts)

    def build_lists(
        self, interactions: Interactions, k: int, unplayed_fraction: float
    ) -> RecommendationLists:
        """Return `k` entries for each user, of which `unplayed_fraction` are unplayed tracks."""
        histories = list(interactions.iter_histories())
        played_histories = list(map(self._select_played_seeds, histories))
        seeds = [history.seeds for history in histories]
        rank_played = partial(self._ranker.rank_items, self.method)
        rankings = self._rank_distinct(rank_played, played_histories, seeds, k)
        quotas = [max(int(k * unplayed_fraction), k - len(ranking.items)) for ranking in rankings]
        listed = [np.append(a, ranking.items) for a, ranking in zip(seeds, rankings, strict=True)]
        max_quota = max(quotas) if unplayed_fraction else 0
        content_rankings = self._rank_distinct(self.rank_by_content, histories, listed, max_quota)
        rank_any = partial(self.rank_by_content, unplayed_only=False)
        parts = []
        for i, history in enumerate(histories):
            ranking, content = rankings[i], content_rankings[i].select_entries(slice(quotas[i]))
            content = content._replace(scores=np.full(len(content.items), np.nan))
            if not len(played_histories[i].seeds):  # Then only content is informative.
                (nearest,) = self._rank_distinct(rank_any, [history], [history.seeds], k)
                if len(nearest.items):
                    ranking, content = _EMPTY_RANKING, nearest
            parts.append(self._merge_rankings(history, ranking, content, k))
        return RecommendationLists.from_parts(parts)

    def rank_by_content(
        self, histories: Sequence[History], k: int, *, unplayed_only: bool = True
    ) -> list[Ranking]:
        """Return the `k` tracks nearest to the weighted mean of each history's content vectors."""
        rankings = [_EMPTY_RANKING] * len(histories)
        if self.content_index is None or k == 0:
            return rankings
        allowed = self._unplayed_mask if unplayed_only else self._content_mask
        seed_tracks = [self.get_tracks(seeds) for seeds, _ in histories]
        profiles = np.stack(
            [
                weights[tracks >= 0] @ self.content_index.vectors[tracks[tracks >= 0]]
                for tracks, (_, weights) in zip(seed_tracks, histories, strict=True)
            ]
        )
        norms = np.linalg.norm(profiles, axis=1)
        nonzero = np.flatnonzero(norms)
        n_seed_hits = max(np.count_nonzero(allowed[tracks[tracks >= 0]]) for tracks in seed_tracks)
        queries = profiles[nonzero] / norms[nonzero, None]
        hits = self.content_index.search(queries, k + int(n_seed_hits), allowed=allowed)
        for i, tracks, scores in zip(nonzero, *hits, strict=True):
            is_new = ~np.isin(tracks, seed_tracks[i])
            rankings[i] = Ranking(tracks[is_new][:k] + self.n_items, scores[is_new][:k])
        return rankings

    def get_tracks(self, entries: Array) -> Array:
        """Return a track for each entry or seed, an allowed one if possible, or -1."""
        return self._entry_tracks[entries]

    def _rank_distinct(
        self,
        rank: Callable[[Sequence[History], int], list[Ranking]],
        histories: Sequence[History],
        excluded: Sequence[Array],
        k: int,
    ) -> list[Ranking]:
        """Rank `k` distinct recordings per history, omitting copies of its `excluded` entries."""
        if self.read_recording_keys is None or k == 0:
            return rank(histories, k)
        results = [_EMPTY_RANKING] * len(histories)
        pending, width = list(range(len(histories))), k
        while pending:
            rankings = dict(zip(pending, rank([histories[i] for i in pending], width), strict=True))
            arrays = [*(excluded[i] for i in pending), *(r.items for r in rankings.values())]
            entries = np.unique(np.concatenate(arrays))
            entry_keys = self.read_recording_keys(self.get_tracks(entries))
            get_keys = dict(zip(entries.tolist(), entry_keys, strict=True)).__getitem__
            for i, ranking in rankings.items():
                excluded_keys = chain.from_iterable(map(get_keys, excluded[i].tolist()))
                ranked_keys = map(get_keys, ranking.items.tolist())
                positions = select_distinct_recordings(ranked_keys, excluded_keys)
                results[i] = ranking.select_entries(positions[:k])
            pending = [i for i in pending if len(results[i].items) < k]
            pending = [i for i in pending if len(rankings[i].items) >= width]
            width *= RETRY_WIDTH_FACTOR
        return results

    def _select_played_seeds(self, history: History) -> History:
        seeds, weights = history
        is_played = (seeds < self.n_items) & (self.model.user_counts.take(seeds, mode="clip") > 0)
        return History(seeds[is_played], weights[is_played])

    def _merge_rankings(
        self, history: History, ranking: Ranking, content: Ranking, k: int
    ) -> RecommendationLists:
        """Space the `content` entries evenly among those of `ranking`."""
        n_content = len(content.items)
        n_ranked = min(len(ranking.items), k - n_content)
        size, items = n_ranked + n_content, ranking.items[:n_ranked]
        is_content = np.zeros(size, bool)
        is_content[np.arange(1, n_content + 1) * size // max(n_content, 1) - 1] = True
        entries, scores = np.empty(size, np.int64), np.empty(size, np.float32)
        entries[~is_content], entries[is_content] = items, content.items
        scores[~is_content], scores[is_content] = ranking.scores[:n_ranked], content.scores

        supporting_seeds = np.full((size, _MAX_SUPPORTING_SEEDS), -1)
        played_seeds = self._select_played_seeds(history).seeds
        item_seeds = self._ranker.find_supporting_seeds(
            self.method, played_seeds, items, _MAX_SUPPORTING_SEEDS
        )
        for position, seeds in zip(np.flatnonzero(~is_content), item_seeds, strict=True):
            supporting_seeds[position, : len(seeds)] = seeds
        if n_content:
            nearest_seeds = self._find_nearest_seeds(history.seeds, content.items)
            supporting_seeds[is_content, : nearest_seeds.shape[1]] = nearest_seeds
        return RecommendationLists(np.array([size]), entries, scores, is_content, supporting_seeds)

    def _find_nearest_seeds(self, seeds: Array, entries: Array) -> Array:
        """Return, for each entry, the seeds whose content vectors are nearest."""
        assert self.content_index is not None
        seeds, vectors = seeds[self.get_tracks(seeds) >= 0], self.content_index.vectors
        cosines = vectors[self.get_tracks(entries)] @ vectors[self.get_tracks(seeds)].T
        return seeds[np.argsort(-cosines, axis=1)[:, :_MAX_SUPPORTING_SEEDS]]

    @cached_property
    def _ranker(self) -> Ranker:
        allowed = np.full(self.n_items, not self.requires_track)
        if self.excluded_items is not None:
            allowed[self.excluded_items] = False
        if self.requires_track:
            allowed[self.track_items[self.allowed_tracks & (self.track_items >= 0)]] = True
        return Ranker(self.model, allowed, use_jit=self.use_jit)

    @cached_property
    def _entry_tracks(self) -> Array:
        tracks = np.concatenate([np.full(self.n_items, -1), np.arange(len(self.track_items))])
        for mask in (True, self.allowed_tracks):  # The last assignment takes precedence.
            linked_tracks = np.flatnonzero((self.track_items >= 0) & mask)[::-1]
            tracks[self.track_items[linked_tracks]] = linked_tracks
        return tracks

    @cached_property
    def _content_mask(self) -> Array:
        """The allowed tracks that have a content vector."""
        assert self.content_index is not None
        return self.allowed_tracks & (self.content_index.bias == 0)

    @cached_property
    def _unplayed_mask(self) -> Array:
        is_played = (self.track_items >= 0) & (self.model.user_counts[self.track_items] > 0)
        return self._content_mask & ~is_played
