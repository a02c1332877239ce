"""The fitted recommender, and the ranking of items for a history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import numpy as np

from msdmine.core.ragged import Array, concatenate_ranges
from msdmine.core.serialization import storable
from msdmine.search.recommend.ease import EaseModel
from msdmine.search.recommend.interactions import History
from msdmine.search.recommend.item_knn import Candidates, ItemNeighbors, ScoreAccumulator
from msdmine.search.recommend.reranker import Reranker
from msdmine.search.recommend.svd import SvdModel

Method = Literal["blend", "neighbours", "artists", "popularity"]

SHORTLIST_SIZE = 500

_N_FEATURES = 12
_HISTORY_BATCH_SIZE = 16
_MAX_SEEDS = 300
_SHORTLIST_DISCOUNT_EXPONENT = 0.3
_SEED_COUNT_EXPONENTS = np.array([-0.5, -1.5, -1], np.float32)  # One for each of the three sums.
_SHRINKAGE = 3  # A pseudocount of users, which shrinks the similarities of rare items.


@storable(
    "recommender",
    stored_names={
        "user_counts": "listeners",
        "popularity_order": "by_popularity",
        "neighbors": "partners",
        "svd": "tastes",
        "ease": "hits",
        "reranker": "blend",
    },
)
@dataclass(frozen=True)
class Recommender:
    """The components of all methods. A method that lacks one falls back to the next simpler."""

    user_counts: Array  # (n_items,) float32.
    popularity_order: Array  # Items by decreasing user count.
    artists: Array  # Each item's artist id, or -1.
    neighbors: ItemNeighbors | None = None
    alpha: float = 0.15
    locality: int = 3
    svd: SvdModel | None = None
    ease: EaseModel | None = None
    reranker: Reranker | None = None


class Ranking(NamedTuple):
    """Items and their scores, best first."""

    items: Array
    scores: Array

    def select_entries(self, positions: slice | list[int]) -> Ranking:
        return Ranking(self.items[positions], self.scores[positions])


class Ranker:
    """Rank the played items that the `allowed` mask selects. Not thread-safe.

    Without `use_jit`, numba is not imported, and each list takes longer.
    """

    def __init__(
        self, model: Recommender, allowed: Array | None = None, *, use_jit: bool = True
    ) -> None:
        self._model, self._use_jit = model, use_jit
        is_played = model.user_counts > 0
        self._allowed = is_played if allowed is None else is_played & allowed
        order = model.popularity_order
        self._popular_items = order[self._allowed[order]].astype(np.intp)
        self._discounts: dict[float, Array] = {}
        self._scratch_mask = np.zeros(len(is_played), bool)

    def rank_items(self, method: Method, histories: Sequence[History], k: int) -> list[Ranking]:
        """Return each history's best `k` items other than its seeds, padded with popular items."""
        model = self._model
        if method == "artists":
            return [self._rank_by_artist(seeds, k) for seeds, _ in histories]
        if method == "popularity" or model.neighbors is None:
            return [self._rank_by_popularity(seeds, k) for seeds, _ in histories]
        rankings: Iterator[Ranking]
        nonempty = [history for history in histories if len(history.seeds)]
        if method == "neighbours" or model.reranker is None:
            rankings = (self._rank_by_neighbors(history, k) for history in nonempty)
        else:
            rankings = self._rerank_shortlists(model.reranker, nonempty, k)
        return [
            next(rankings) if len(seeds) else self._rank_by_popularity(seeds, k)
            for seeds, _ in histories
        ]

    def iter_shortlists(
        self, histories: Sequence[History], size: int
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the reranker's input for a batch of histories at a time.

        The items are (n_histories, size), padded with -1. Their features are
        (n_features, n_histories, size).
        """
        size = min(size, len(self._allowed))
        for start in range(0, len(histories), _HISTORY_BATCH_SIZE):
            yield self._build_shortlists(histories[start : start + _HISTORY_BATCH_SIZE], size)

    def find_supporting_seeds(
        self, method: Method, seeds: Array, items: Array, max_seeds: int
    ) -> list[list[int]]:
        """Return up to `max_seeds` seeds that contributed to each of `items`, strongest first."""
        model = self._model
        if method == "artists":
            seed_artists = model.artists[seeds]
            return [
                seeds[(seed_artists == artist) & (artist >= 0)][:max_seeds].tolist()
                for artist in model.artists[items]
            ]
        item_seeds: dict[int, list[int]] = {item: [] for item in items.tolist()}
        if method != "popularity" and (neighbors := model.neighbors) is not None and len(seeds):
            lengths = neighbors.offsets[seeds + 1] - neighbors.offsets[seeds]
            entries = concatenate_ranges(neighbors.offsets[seeds], lengths)
            is_listed = self._is_member(neighbors.items[entries], items)
            entries, entry_seeds = entries[is_listed], seeds.repeat(lengths)[is_listed]
            strengths = neighbors.cooccurrences[entries] / np.sqrt(model.user_counts[entry_seeds])
            order = np.argsort(-strengths, stable=True)
            entry_items = neighbors.items[entries[order]]
            for item, seed in zip(entry_items.tolist(), entry_seeds[order].tolist(), strict=True):
                item_seeds[item].append(seed)
        return [supporting[:max_seeds] for supporting in item_seeds.values()]

    def _build_shortlists(self, histories: Sequence[History], size: int) -> tuple[Array, Array]:
        model, n_histories = self._model, len(histories)
        assert model.svd is not None and model.ease is not None
        seed_arrays, weight_arrays = zip(*map(_truncate_history, histories), strict=True)
        seeds, lengths = np.concatenate(seed_arrays, dtype=np.intp), list(map(len, seed_arrays))
        # Block-diagonal (n_histories, n_seeds): each row has one history's weights, with sum 1.
        membership = np.eye(n_histories, dtype=np.float32).repeat(lengths, 1)
        weights = membership * np.concatenate(weight_arrays)
        weights /= weights.sum(axis=1, keepdims=True)
        seed_counts = model.user_counts[seeds] + _SHRINKAGE
        vote_weights = weights.sum(axis=0)[:, None] * seed_counts[:, None] ** _SEED_COUNT_EXPONENTS

        items = np.full((n_histories, size), -1)
        features = np.zeros((_N_FEATURES, n_histories, size), np.float32)
        for i, (start, stop) in enumerate(pairwise(accumulate(lengths, initial=0))):
            candidates = self._find_candidates(
                seeds[start:stop],
                vote_weights[start:stop],
                power=1,
                discount_exponent=_SHORTLIST_DISCOUNT_EXPONENT,
                excluded=histories[i].seeds,
                k=size,
            )
            shortlist = self._pad_with_popular(candidates.items, histories[i].seeds, size)
            items[i, : len(shortlist)] = shortlist
            features[1:4, i, : len(candidates.items)] = candidates.sums.T
        features[0] = model.user_counts.take(items) + _SHRINKAGE
        # The sums become the mean and the cubic mean of the cosines with the seeds, and the mean
        # fraction of a seed's users who played the item.
        np.cbrt(features[2], out=features[2])
        features[1:3] /= np.sqrt(features[0])
        features[4:7] = model.svd.score_candidates(seeds, weights, items)
        features[7:9] = model.ease.score_candidates(seeds, weights, items)
        features[9] = np.exp(weights @ np.log(seed_counts))[:, None]  # The seeds' mean popularity.
        features[10] = np.array(lengths)[:, None]
        features[11] = model.svd.norms.take(items)  # How well the SVD represents the item.
        return items, features

    def _rerank_shortlists(
        self, reranker: Reranker, histories: Sequence[History], k: int
    ) -> Iterator[Ranking]:
        for items, features in self.iter_shortlists(histories, max(k, SHORTLIST_SIZE)):
            flat_features = features.reshape(len(features), -1)
            scores = reranker.predict_probabilities(flat_features).reshape(items.shape)
            scores[items < 0] = -1
            order = np.argsort(-scores, axis=1)[:, :k]
            items, scores = (np.take_along_axis(array, order, 1) for array in (items, scores))
            for i, length in enumerate(np.sum(items >= 0, axis=1).tolist()):
                yield Ranking(items[i, :length], scores[i, :length])

    def _rank_by_popularity(self, seeds: Array, k: int) -> Ranking:
        items = self._pad_with_popular(np.empty(0, np.intp), seeds, k)
        return Ranking(items, self._get_relative_popularity(items))

    def _rank_by_neighbors(self, history: History, k: int) -> Ranking:
        """Rank by the asymmetric cosine of Aiolli (2013), summed over the seeds.

        A seed adds (co-occurrence / (item users ** alpha * seed users ** (1 - alpha))) ** locality.
        """
        model, seeds = self._model, _truncate_history(history).seeds
        vote_weights = np.zeros((len(seeds), 3), np.float32)
        seed_exponent = (model.alpha - 1) * model.locality
        vote_weights[:, 0] = np.maximum(model.user_counts[seeds], 1) ** seed_exponent
        candidates = self._find_candidates(
            seeds,
            vote_weights,
            power=model.locality,
            discount_exponent=model.alpha * model.locality,
            excluded=history.seeds,
            k=k,
        )
        order = np.argsort(-candidates.scores)
        items = self._pad_with_popular(candidates.items[order], history.seeds, k)
        scores = np.zeros(len(items), np.float32)
        scores[: len(order)] = candidates.scores[order]
        return Ranking(items, scores)

    def _rank_by_artist(self, seeds: Array, k: int) -> Ranking:
        """Rank by popularity, with the items of the seeds' artists first."""
        sorted_artists, popularity_ranks = self._artist_index
        seed_artists = np.unique(self._model.artists[seeds])
        seed_artists = seed_artists[seed_artists >= 0]
        starts, stops = np.searchsorted(sorted_artists, [seed_artists, seed_artists + 1])
        ranks = popularity_ranks[concatenate_ranges(starts, stops - starts)]
        artist_items = self._popular_items[np.sort(ranks)]
        artist_items = artist_items[~self._is_member(artist_items, seeds)][:k]
        items = self._pad_with_popular(artist_items, seeds, k)
        is_same_artist = np.arange(len(items)) < len(artist_items)
        return Ranking(items, self._get_relative_popularity(items) + is_same_artist)

    def _find_candidates(
        self,
        seeds: Array,
        vote_weights: Array,
        *,
        power: int,
        discount_exponent: float,
        excluded: Array,
        k: int,
    ) -> Candidates:
        """Return the top `k` allowed items, scores divided by user count ** `discount_exponent`."""
        if discount_exponent not in self._discounts:
            user_counts = np.maximum(self._model.user_counts, 1)
            self._discounts[discount_exponent] = self._allowed * user_counts**-discount_exponent
        discount = self._discounts[discount_exponent]
        saved_discount, discount[excluded] = discount[excluded], 0
        candidates = self._accumulator.find_candidates(seeds, vote_weights, power, discount, k)
        discount[excluded] = saved_discount
        return candidates

    def _pad_with_popular(self, items: Array, seeds: Array, size: int) -> Array:
        if len(items) >= size:
            return items
        popular = self._popular_items[: size + len(seeds)]
        unlisted = popular[~self._is_member(popular, np.concatenate([items, seeds]))]
        return np.concatenate([items, unlisted[: size - len(items)]])

    def _get_relative_popularity(self, items: Array) -> Array:
        model = self._model
        return model.user_counts[items] / model.user_counts[model.popularity_order[0]]

    def _is_member(self, items: Array, members: Array) -> Array:
        """Compute `np.isin(items, members)` with a reused lookup table."""
        self._scratch_mask[members] = True
        is_member = self._scratch_mask.take(items)
        self._scratch_mask[members] = False
        return is_member

    @cached_property
    def _accumulator(self) -> ScoreAccumulator:
        assert self._model.neighbors is not None
        return ScoreAccumulator(self._model.neighbors, use_jit=self._use_jit)

    @cached_property
    def _artist_index(self) -> tuple[Array, Array]:
        """The sorted artist ids of the allowed items, and each one's index in `_popular_items`."""
        artists = self._model.artists[self._popular_items]
        order = np.argsort(artists, stable=True)
        return artists[order], order


def _truncate_history(history: History) -> History:
    """Return the `_MAX_SEEDS` seeds with the highest weights."""
    if len(history.seeds) <= _MAX_SEEDS:
        return history
    top = np.argsort(-history.weights, stable=True)[:_MAX_SEEDS]
    return History(history.seeds[top], history.weights[top])
