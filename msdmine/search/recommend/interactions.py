"""The sparse matrix of play counts by user and item."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from msdmine.core.ragged import Array, concatenate_ranges
from msdmine.core.serialization import storable


class History(NamedTuple):
    """The items of one user or playlist, which seed its recommendations, and their weights."""

    seeds: Array
    weights: Array


@storable("histories")
@dataclass(frozen=True)
class Interactions:
    """An (n_users, n_items) matrix in CSR layout that queries can read without importing SciPy.

    User `u` played `items[offsets[u] : offsets[u + 1]]`; `counts` is parallel to `items`.
    """

    offsets: Array  # int64
    items: Array  # int32
    counts: Array  # float32
    n_items: int

    @classmethod
    def from_triplets(
        cls, users: Array, items: Array, counts: Array, *, shape: tuple[int, int]
    ) -> Self:
        """Sum the counts of repeated (user, item) pairs, and drop zero counts."""
        from scipy import sparse

        return cls.from_sparse(sparse.csr_array((counts, (users, items)), shape, np.float32))

    @classmethod
    def from_sparse(cls, matrix: Any) -> Self:
        """Wrap a SciPy CSR array, whose explicit zeros are removed in place."""
        matrix.eliminate_zeros()
        offsets, items = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
        return cls(offsets, items, matrix.data, matrix.shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        """The number of items of each user."""
        return np.diff(self.offsets)

    @property
    def users(self) -> Array:
        """The user of each entry of `items`."""
        return np.arange(len(self), dtype=np.int32).repeat(self.lengths)

    def to_sparse(self) -> Any:
        """Return a SciPy CSR array that shares `items` and `counts`."""
        from scipy import sparse

        # Given int64 offsets, SciPy would copy the items to int64 too.
        offsets = self.offsets.astype(np.int32) if len(self.items) < 2**31 else self.offsets
        return sparse.csr_array((self.counts, self.items, offsets), (len(self), self.n_items))

    def select_users(self, users: Array) -> Self:
        offsets = np.concatenate([[0], np.cumsum(self.offsets[users + 1] - self.offsets[users])])
        entries = self._get_entry_indices(users)
        return type(self)(offsets, self.items[entries], self.counts[entries], self.n_items)

    def get_user_row(self, user: int) -> tuple[Array, Array]:
        """Return one user's items and counts."""
        entries = slice(self.offsets[user], self.offsets[user + 1])
        return self.items[entries], self.counts[entries]

    def count_users_per_item(self) -> Array:
        # `bincount` copies its input to int64, so blocks bound the memory.
        blocks = np.array_split(self.items, 1 + len(self.items) // 2**22)
        return np.sum([np.bincount(block, minlength=self.n_items) for block in blocks], axis=0)

    def compute_weights(self) -> Array:
        """Return log(1 + count) for each entry, scaled to a mean of 1 for each user."""
        weights = np.log1p(self.counts)
        lengths = self.lengths[self.lengths > 0]
        if len(lengths):
            means = np.add.reduceat(weights, np.cumsum(lengths) - lengths) / lengths
            weights /= means.astype(np.float32).repeat(lengths)
        return weights

    def iter_histories(self) -> Iterator[History]:
        weights = self.compute_weights()
        for start, stop in pairwise(self.offsets.tolist()):
            yield History(self.items[start:stop], weights[start:stop])

    def split_holdout(self, n_users: int, seed: int) -> tuple[Self, Self]:
        """Return (visible, hidden), hiding a random half of the items of `n_users` random users.

        Only users with at least two items are eligible.
        """
        rng = np.random.default_rng(seed)
        users = rng.permutation(np.flatnonzero(self.lengths > 1))[:n_users]
        is_hidden = np.zeros(len(self.items), bool)
        for start, stop in zip(self.offsets[users], self.offsets[users + 1], strict=True):
            is_hidden[start + rng.permutation(stop - start)[: (stop - start) // 2]] = True
        return self._split_entries(np.flatnonzero(is_hidden))

    def remove_pairs(self, other: Self) -> Self:
        """Drop the (user, item) pairs of `other`, and pad to its shape, which is no smaller."""
        offsets = np.pad(self.offsets, (0, len(other) - len(self)), "edge")
        padded = type(self)(offsets, self.items, self.counts, other.n_items)
        users = np.flatnonzero(other.lengths)
        pairs, other_pairs = (
            matrix.users.astype(np.int64) * other.n_items + matrix.items
            for matrix in (padded.select_users(users), other.select_users(users))
        )
        entries = padded._get_entry_indices(users)[np.isin(pairs, other_pairs, assume_unique=True)]
        return padded._split_entries(entries)[0] if len(entries) else padded

    def _get_entry_indices(self, users: Array) -> Array:
        starts = self.offsets[users]
        return concatenate_ranges(starts, self.offsets[users + 1] - starts)

    def _split_entries(self, entries: Array) -> tuple[Self, Self]:
        """Return one matrix without the ascending `entries`, and one with only those."""
        entry_offsets = np.searchsorted(entries, self.offsets)
        items, counts = (np.delete(array, entries) for array in (self.items, self.counts))
        return (
            type(self)(self.offsets - entry_offsets, items, counts, self.n_items),
            type(self)(entry_offsets, self.items[entries], self.counts[entries], self.n_items),
        )
