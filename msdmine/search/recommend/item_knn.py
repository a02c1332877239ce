"""Item-based kNN: each seed of a history adds a vote to the score of each of its neighbors.

The accumulation loop is compiled for many lists. For a few it runs as plain Python, which takes
less time than importing numba.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from msdmine.core.ragged import Array, as_read_only
from msdmine.core.serialization import storable

type _Accumulate = Callable[..., tuple[Array, ...]]


@storable("item partners", stored_names={"cooccurrences": "shared"})
@dataclass(frozen=True)
class ItemNeighbors:
    """A CSR matrix: the neighbors of item `i` are `items[offsets[i] : offsets[i + 1]]`."""

    offsets: Array
    items: Array
    cooccurrences: Array


class Candidates(NamedTuple):
    items: Array
    scores: Array
    sums: Array  # (n_candidates, 3)


class ScoreAccumulator:
    """Score one history at a time, reusing a scratch buffer. Not thread-safe."""

    def __init__(self, neighbors: ItemNeighbors, *, use_jit: bool) -> None:
        arrays = neighbors.offsets, neighbors.items.view(np.uint32), neighbors.cooccurrences
        self._neighbors = list(map(as_read_only, arrays))
        self._accumulate: _Accumulate = _compile_accumulator() if use_jit else _accumulate_votes
        self._last_votes = np.zeros(len(neighbors.offsets), np.uint32)

    def find_candidates(
        self, seeds: Array, weights: Array, power: int, discount: Array, k: int
    ) -> Candidates:
        """Return up to `k` items with the highest positive scores, unordered.

        To a neighbor with co-occurrence `c`, a seed adds its three `weights` times `c**power`,
        `c**3` and `c`. An item's score is the first of these sums times its `discount`.
        """
        seeds, weights = seeds.astype(np.int64), np.ascontiguousarray(weights, np.float32)
        items, scores, rows, sums = self._accumulate(
            *self._neighbors, seeds, weights, power, discount, self._last_votes
        )
        top = scores.argpartition(-k)[-k:] if len(scores) > k else slice(None)
        return Candidates(items.take(rows[top]), scores[top], sums.take(rows[top], axis=0))


@cache
def _compile_accumulator() -> _Accumulate:
    from msdmine.core.jit import kernel

    return kernel(_accumulate_votes)


def _accumulate_votes(
    offsets: Array,
    neighbors: Array,
    cooccurrences: Array,
    seeds: Array,
    weights: Array,
    power: int,
    discount: Array,
    last_votes: Array,
) -> tuple[Array, Array, Array, Array]:
    """Sum each item's votes in the row of its last vote.

    Returns each vote's item; the positive scores and their rows; and all rows of sums. The loops
    are separate so that no store stalls on an address loaded from an (n_items,) table.
    """
    n_votes = 0
    for seed in seeds:
        n_votes += offsets[seed + 1] - offsets[seed]
    items, values = np.empty(n_votes, np.int64), np.empty(n_votes, np.float32)
    seed_ends, end = np.empty(len(seeds), np.int64), 0
    for i in range(len(seeds)):
        start, stop = offsets[seeds[i]], offsets[seeds[i] + 1]
        seed_items, seed_values = neighbors[start:stop], cooccurrences[start:stop]
        out_items, out_values = items[end:], values[end:]
        for vote in range(stop - start):
            out_items[vote], out_values[vote] = seed_items[vote], seed_values[vote]
        seed_ends[i] = end = end + stop - start
    for vote in range(n_votes):
        last_votes[np.uint64(items[vote])] = vote
    rows, scores = np.empty(n_votes, np.uint32), np.empty(n_votes, np.float32)
    for vote in range(n_votes):
        item = np.uint64(items[vote])
        rows[vote], scores[vote] = last_votes[item], discount[item]
    sums, start = np.zeros((n_votes, 3), np.float32), 0
    for i in range(len(seeds)):
        score_weight, cubic_weight, linear_weight = weights[i, 0], weights[i, 1], weights[i, 2]
        for vote in range(np.uint64(start), np.uint64(seed_ends[i])):
            row, value = rows[vote], values[vote]
            square = value * value
            powered = value if power == 1 else square if power == 2 else square * value
            sums[row, 0] += score_weight * powered
            sums[row, 1] += cubic_weight * square * value
            sums[row, 2] += linear_weight * value
        start = seed_ends[i]
    for vote in range(n_votes):
        scores[vote] *= sums[vote, 0]
    n_positive = np.uint64(0)
    for vote in range(n_votes):
        rows[n_positive], scores[n_positive] = vote, scores[vote]
        n_positive += np.uint64(scores[vote] > 0)
    return items, scores[:n_positive], rows[:n_positive], sums
