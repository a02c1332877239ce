"""Synthetic play counts with the skew of the Taste Profile, for tests and benchmarks."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from msdmine.core.ragged import Array
from msdmine.search.recommend.interactions import Interactions

_ITEMS_PER_GROUP = 400
_IN_GROUP_FRACTION = 0.6
_DRAWS_PER_PAIR = 1.3  # Compensates for repeated draws, at the Taste Profile's size.
_USER_BATCH_SIZE = 100_000


def generate_interactions(n_users: int, n_items: int, n_plays: int, seed: int = 0) -> Interactions:
    """Return about `n_plays` distinct (user, item) pairs.

    Each user has at least 10 draws. At the Taste Profile's size, the median is near 27 items, with
    a long tail. A draw is from one of the user's three preferred item groups or from all items,
    in proportion to a log-normal popularity.
    """
    rng = np.random.default_rng(seed)
    popularity = np.minimum(rng.lognormal(0, 2.25, n_items), 25_000)
    # A group's items are contiguous, so a draw within a group is a draw from one interval.
    edges = np.concatenate([[0], np.cumsum(popularity)]) / popularity.sum()
    group_edges = np.append(edges[: -1 : min(_ITEMS_PER_GROUP, n_items // 10)], 1)
    activity = rng.lognormal(0, 1.08, n_users)
    lengths = 10 + (
        activity / activity.mean() * max(_DRAWS_PER_PAIR * n_plays / n_users - 9.5, 0)
    ).astype(int)
    lengths = np.minimum(lengths, 4400)
    # A lookup table of the inverse distribution function is much faster than a binary search.
    table = np.searchsorted(edges, (np.arange(64 * n_items) + 0.5) / (64 * n_items)) - 1
    table = rng.permutation(n_items).astype(np.int32)[table]

    blocks = []
    for block_lengths in np.array_split(lengths, -(-n_users // _USER_BATCH_SIZE)):
        users = np.arange(len(block_lengths), dtype=np.int32).repeat(block_lengths)
        preferred_groups = (
            np.searchsorted(group_edges, rng.random((len(block_lengths), 3)), "right") - 1
        )
        groups = preferred_groups[users, rng.integers(3, size=len(users))]
        draws = rng.random(len(users))
        group_draws = group_edges[groups] + draws * (group_edges[groups + 1] - group_edges[groups])
        draws = np.where(rng.random(len(users)) < _IN_GROUP_FRACTION, group_draws, draws)
        items = table[(draws * len(table)).astype(int)]
        counts = np.ceil(rng.pareto(1.3, len(users)).clip(0.1, 9000))
        blocks.append(
            Interactions.from_triplets(users, items, counts, shape=(len(block_lengths), n_items))
        )
    offsets = np.cumsum(np.concatenate([[0], *(block.lengths for block in blocks)]))
    items, counts = (
        np.concatenate([getattr(b, name) for b in blocks]) for name in ("items", "counts")
    )
    return Interactions(offsets, items, counts, n_items)


def write_triplets(path: Path, histories: Interactions) -> Path:
    """Write the Taste Profile's format, with ids of the same lengths."""
    users = pa.array([f"{user:040x}" for user in range(len(histories))])
    songs = pa.array([f"SO{item:016d}" for item in range(histories.n_items)])
    schema = pa.schema({"user": pa.string(), "song": pa.string(), "count": pa.int64()})
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with csv.CSVWriter(path, schema, write_options=options) as writer:
        for block in np.array_split(np.arange(len(users)), -(-len(users) // _USER_BATCH_SIZE)):
            selected = histories.select_users(block)
            columns = (
                users.take(block[selected.users]),
                songs.take(selected.items),
                selected.counts.astype(int),
            )
            writer.write_table(pa.table(list(columns), schema))
    return path


def compute_mean_average_precision(lists: Array, hidden: Interactions) -> float:
    """Return the MSD Challenge's mAP@500. `lists` has one row per user with `hidden` plays."""
    precisions = []
    for items, user in zip(lists, np.flatnonzero(hidden.lengths), strict=True):
        expected_items, _ = hidden.get_user_row(user)
        ranks = 1 + np.flatnonzero(np.isin(items, expected_items))
        precisions.append(
            np.sum(np.arange(1, len(ranks) + 1) / ranks) / min(len(expected_items), 500)
        )
    return float(np.mean(precisions))
