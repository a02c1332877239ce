"""Evaluation of a similarity measure against artists and labels, which it is not fitted on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from msdmine.core.ragged import Array
from msdmine.evaluation.ranking import (
    Hubness,
    compute_average_precision,
    compute_hubness,
    rank_relevant_items,
)
from msdmine.search.index import select_top_k

_SCORE_BATCH_SIZE = 2**22


@dataclass(frozen=True)
class NeighborQuality:
    """Metrics with each track as a query against all others. NaN marks an undefined value.

    Attributes
    ----------
    artist_precision : (n_tracks,)
        The average precision of the artist's other tracks in the full ranking.
    label_precision : (n_tracks,)
        The fraction of the `k` nearest labeled tracks by other artists that have the query's
        label. Tracks by the same artist would inflate it for any method (Flexer, 2007).
    """

    artist_precision: Array
    label_precision: Array
    hubness: Hubness


def evaluate_neighbors(
    compute_scores: Callable[[slice], Array], artists: Array, labels: Array, k: int = 10
) -> NeighborQuality:
    """Evaluate the neighbors of two or more tracks.

    Parameters
    ----------
    compute_scores
        Maps a slice of query tracks to (n_queries, n_tracks) scores. Higher means more similar.
    artists, labels : (n_tracks,)
        Integer codes, or -1 where the value is unknown.
    """
    n_tracks = len(artists)
    artists = np.where(artists < 0, -1 - np.arange(n_tracks), artists)
    artist_precision, label_precision = np.full((2, n_tracks), np.nan)
    neighbors = []
    batch_size = max(_SCORE_BATCH_SIZE // n_tracks, 1)
    for start in range(0, n_tracks, batch_size):
        queries = slice(start, start + batch_size)
        scores = np.array(compute_scores(queries), np.float32)
        diagonal = np.arange(len(scores)), np.arange(n_tracks)[queries]
        scores[diagonal] = -np.inf
        neighbors.append(select_top_k(scores, min(k, n_tracks - 1)).rows)
        is_same_artist = artists[queries, None] == artists
        is_same_artist[diagonal] = False
        for query in np.flatnonzero(is_same_artist.any(axis=1)):
            ranks = rank_relevant_items(scores[query], is_same_artist[query])
            artist_precision[start + query] = compute_average_precision(ranks)
        scores[is_same_artist | (labels < 0)] = -np.inf
        label_precision[queries] = _compute_label_precision(scores, labels[queries], labels, k)
    hubness = compute_hubness(np.concatenate(neighbors), n_tracks)
    return NeighborQuality(artist_precision, label_precision, hubness)


def compute_chance_precision(labels: Array) -> float:
    """Return the label precision of random neighbors, or NaN if every label is -1."""
    frequencies = np.bincount(labels[labels >= 0]) / np.count_nonzero(labels >= 0)
    return float(frequencies @ frequencies) if len(frequencies) else np.nan


def _compute_label_precision(scores: Array, query_labels: Array, labels: Array, k: int) -> Array:
    rows, top_scores = select_top_k(scores, k)
    is_candidate = top_scores > -np.inf
    n_candidates = is_candidate.sum(axis=1)
    n_correct = ((labels[rows] == query_labels[:, None]) & is_candidate).sum(axis=1)
    is_defined = (query_labels >= 0) & (n_candidates > 0)
    return np.where(is_defined, n_correct / np.maximum(n_candidates, 1), np.nan)
