"""Grouping of cover pairs into cliques: sets of tracks that are versions of one song."""

import math

import numpy as np

from msdmine.core.ragged import Array


def get_default_clique_score(n_tracks: int) -> float:
    """Return a score that few unrelated pairs reach in a collection of `n_tracks`."""
    return max(1 + 1.7 * math.log10(n_tracks), 3)


def find_cliques(query_rows: Array, match_rows: Array, recordings: Array) -> Array:
    """Return each track's clique, numbered from 1 by decreasing size, or 0 for none.

    Track `query_rows[i]` lists `match_rows[i]` as a cover, and `recordings` numbers each track's
    recording from 0. Only recordings that list each other are joined, so a medley or a common
    chord loop does not chain many songs together. A clique has at least two recordings.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = recordings[query_rows], recordings[match_rows]
    graph = coo_array((np.ones(len(query_rows)), edges), (len(recordings),) * 2).tocsr()
    _, components = connected_components(graph * graph.T, directed=False)
    sizes = np.bincount(components)
    size_ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    return np.where(sizes > 1, size_ranks + 1, 0)[components[recordings]]
