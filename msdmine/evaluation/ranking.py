"""Metrics for ranked lists.

Ranks start at 1. Ties are resolved against the relevant item, so a method that gives every item
the same score gains nothing from the order of the rows.
"""

from typing import NamedTuple

import numpy as np

from msdmine.core.ragged import Array


class Hubness(NamedTuple):
    """Statistics of each track's k-occurrence: the number of neighbor lists that contain it.

    After Radovanović and others (2010). An orphan is a track that occurs in no list.
    """

    orphan_fraction: float
    skewness: float
    max_occurrence: int


def rank_relevant_items(scores: Array, relevant: Array) -> Array:
    """Return the ascending ranks of one query's `relevant` items (indices or a mask).

    `scores` is (n_items,). To exclude an item, such as the query itself, give it a score of -inf.
    """
    relevant_scores = np.sort(scores[relevant])[::-1]
    if not len(relevant_scores):
        return np.empty(0, np.int64)
    is_competitor = scores >= relevant_scores[-1]
    is_competitor[relevant] = False
    n_ahead = np.searchsorted(np.sort(-scores[is_competitor]), -relevant_scores, side="right")
    return n_ahead + np.arange(1, len(relevant_scores) + 1)


def compute_average_precision(ranks: Array, n_relevant: int | None = None) -> float:
    """Average the precision at the ascending `ranks` of the relevant items.

    For a list truncated at k, pass the ranks up to k and `n_relevant = min(k, relevant items)`.
    """
    precisions = np.arange(1, len(ranks) + 1) / ranks
    return float(precisions.sum() / (n_relevant or len(ranks) or 1))


def compute_hubness(neighbor_rows: Array, n_tracks: int) -> Hubness:
    """Measure hubness from the (n_tracks, k) rows of every track's neighbors."""
    counts = np.bincount(neighbor_rows.ravel(), minlength=n_tracks)
    skewness = np.mean((counts - counts.mean()) ** 3) / (counts.std() ** 3 or 1)
    return Hubness(float(np.mean(counts == 0)), float(skewness), int(counts.max()))
