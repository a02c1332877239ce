"""Fitting of a recommender: its component models, then a reranker on held-out plays."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from msdmine.core.ragged import Array
from msdmine.search.recommend.ease import N_HEAD_ITEMS, EaseModel
from msdmine.search.recommend.interactions import History, Interactions
from msdmine.search.recommend.item_knn import ItemNeighbors
from msdmine.search.recommend.model import SHORTLIST_SIZE, Method, Ranker, Recommender
from msdmine.search.recommend.reranker import MIN_EXAMPLES_PER_CLASS, Reranker
from msdmine.search.recommend.svd import SvdModel

type Task = Callable[[Interactions], Any]
type TaskRunner = Callable[[Sequence[Task], Interactions], list[Any]]

_BASELINE_METHODS = ("artists", "popularity")
_MAX_VALIDATION_USERS = 1500
_MAX_VALIDATION_FRACTION = 0.3
_MAX_VALIDATION_ROUNDS = 3
_MAX_TUNING_USERS = 400
_MAX_HOLDOUT_FRACTION = 0.005  # With fewer plays held out, a refit on all would change nothing.
_PLAYS_PER_TASK = 3_000_000
_ITEM_COST_PLAYS = 30  # Even a rare item's row is selected and stored.
_NEIGHBOR_DISCOUNT_EXPONENT = 0.2  # Otherwise every item's neighbors would be the head items.
_KNN_GRID = ((0.15, 3), (0.3, 2), (0.3, 1), (0.5, 1))  # (alpha, locality); Aiolli's come first.


class _ValidationSet(NamedTuple):
    """The visible history and the hidden items of each user who has hidden items."""

    histories: list[History]
    targets: list[Array]

    @classmethod
    def from_split(cls, visible: Interactions, hidden: Interactions) -> Self:
        users = np.flatnonzero(hidden.lengths)
        targets = [hidden.get_user_row(user)[0] for user in users.tolist()]
        return cls(list(visible.select_users(users).iter_histories()), targets)


def run_tasks_serially(tasks: Sequence[Task], interactions: Interactions) -> list[Any]:
    return [task(interactions) for task in tasks]


def fit_recommender(
    interactions: Interactions,
    artists: Array,
    method: Method,
    *,
    seed: int = 0,
    run_tasks: TaskRunner = run_tasks_serially,
) -> Recommender:
    """Fit the components of `method`, which also serve every simpler method.

    `artists` holds each item's artist id, or -1 if unknown.
    """
    fit = partial(_fit_components, artists=artists, method=method, seed=seed, run_tasks=run_tasks)
    n_eligible_users = np.sum(interactions.lengths > 1)
    n_users = min(_MAX_VALIDATION_USERS, int(_MAX_VALIDATION_FRACTION * n_eligible_users))
    if method in _BASELINE_METHODS or n_users == 0:
        return fit(interactions)

    examples = []
    n_rounds = min(_MAX_VALIDATION_ROUNDS, -(-_MAX_VALIDATION_USERS // n_users))
    for round_index in range(n_rounds if method == "blend" else 1):
        visible, hidden = interactions.split_holdout(n_users, seed + 1 + round_index)
        model = fit(visible)
        validation = _ValidationSet.from_split(visible, hidden)
        del visible
        if method == "blend":
            examples.append(_build_reranker_examples(model, validation))
    alpha, locality = max(_KNN_GRID, key=partial(_score_knn_parameters, model, validation))
    if len(hidden.items) > _MAX_HOLDOUT_FRACTION * len(interactions.items):
        model = fit(interactions)
    model = replace(model, alpha=alpha, locality=locality, **_compute_popularity(interactions))
    if not examples:
        return model
    features, labels = (np.concatenate(parts, axis=-1) for parts in zip(*examples, strict=True))
    if min(labels.sum(), (~labels).sum()) < MIN_EXAMPLES_PER_CLASS:
        return replace(model, svd=None, ease=None)
    return replace(model, reranker=Reranker.fit(features, labels, seed))


def _compute_popularity(interactions: Interactions) -> dict[str, Any]:
    user_counts = interactions.count_users_per_item()
    order = np.argsort(-user_counts, stable=True).astype(np.int32)
    return {"user_counts": user_counts.astype(np.float32), "popularity_order": order}


def _fit_components(
    interactions: Interactions, *, artists: Array, method: Method, seed: int, run_tasks: TaskRunner
) -> Recommender:
    model = Recommender(artists=artists, **_compute_popularity(interactions))
    if method in _BASELINE_METHODS:
        return model
    from msdmine.search.recommend.cooccurrence import compute_cooccurrence_rows

    is_blend, user_counts = method == "blend", model.user_counts.astype(np.int32)
    head_items = np.sort(model.popularity_order[: N_HEAD_ITEMS if is_blend else 0])
    discount = np.maximum(model.user_counts, 1) ** -_NEIGHBOR_DISCOUNT_EXPONENT
    compute_rows = partial(
        compute_cooccurrence_rows, user_counts=user_counts, discount=discount, head_items=head_items
    )
    cumulative_costs = np.cumsum(user_counts + _ITEM_COST_PLAYS)
    starts = np.searchsorted(cumulative_costs, np.arange(0, cumulative_costs[-1], _PLAYS_PER_TASK))
    item_ranges = pairwise([*np.unique(starts).tolist(), len(user_counts)])
    tasks: list[Task] = [partial(compute_rows, start=a, stop=b) for a, b in item_ranges]
    if is_blend:
        fit_svd = partial(SvdModel.fit, user_counts=user_counts, prescale=discount, seed=seed)
        tasks.insert(0, fit_svd)
    weights = interactions.compute_weights()
    weights *= discount.take(interactions.items)
    results = run_tasks(tasks, replace(interactions, counts=weights))
    svd = results.pop(0) if is_blend else None
    lengths, items, values, head_gram = map(np.concatenate, zip(*results, strict=True))
    neighbors = ItemNeighbors(np.concatenate([[0], np.cumsum(lengths)]), items, values)
    ease = EaseModel.fit(head_gram, head_items, user_counts) if is_blend else None
    return replace(model, neighbors=neighbors, svd=svd, ease=ease)


def _build_reranker_examples(model: Recommender, validation: _ValidationSet) -> tuple[Array, Array]:
    """Return the features of all shortlisted items, and whether each is a hidden item."""
    batches = Ranker(model).iter_shortlists(validation.histories, SHORTLIST_SIZE)
    items, features = (np.concatenate(parts, axis=-2) for parts in zip(*batches, strict=True))
    labels = np.array(list(map(np.isin, items, validation.targets, strict=True)))
    return features[:, items >= 0], labels[items >= 0]


def _score_knn_parameters(
    model: Recommender, validation: _ValidationSet, parameters: tuple[float, int]
) -> float:
    """Return the discounted cumulative gain at 100 of item-kNN with (alpha, locality)."""
    ranker = Ranker(replace(model, alpha=parameters[0], locality=parameters[1]))
    rankings = ranker.rank_items("neighbours", validation.histories[:_MAX_TUNING_USERS], 100)
    return sum(
        np.sum(1 / np.log2(2 + np.flatnonzero(np.isin(items, targets)))) / len(targets)
        for (items, _), targets in zip(rankings, validation.targets, strict=False)
    )
