"""Maximum inner product search: an exact scan, or IVF-PQ candidates with exact rescoring."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.search.ivfpq import IvfPqIndex

# Up to this many rows, an exact scan takes a few milliseconds and avoids fitting a quantizer.
MAX_EXACT_ROWS = 2**17
TARGET_RECALL = 0.98

_SCORE_BATCH_SIZE = 2**23
_QUERY_BATCH_SIZE = 256
_MAX_EXACT_FILTERED_ROWS = 2**13  # An exact scan is faster if a filter leaves at most this many.
_MIN_CANDIDATES = 300  # The codes are coarse: at a million rows, 100 candidates lose 1/8 of recall.
_CALIBRATION_QUERIES = 256
_COLUMNS_PER_GROUP = 32


class Hits(NamedTuple):
    """The highest-scoring rows of each query, best first. Both arrays are (n_queries, k)."""

    rows: NDArray[np.int64]
    scores: NDArray[np.float32]

    def select_best(self, k: int) -> Hits:
        """Sort each query's hits by descending score, then by row, and keep the first `k`."""
        return self.take_columns(np.lexsort((self.rows, -self.scores), axis=1)[:, :k])

    def take_columns(self, columns: Array) -> Hits:
        """Select hits by (n_queries, n_columns) column indices."""
        queries = np.arange(len(columns))[:, None]
        return Hits(self.rows[queries, columns], self.scores[queries, columns])


@storable("vector_index", stored_names={"ivfpq": "shortlister"})
@dataclass(frozen=True)
class VectorIndex:
    """Ranks row `i` by `query @ vectors[i] + bias[i]`.

    With unit vectors that is the cosine, and a bias of `-|vector|² / 2` gives the Euclidean order.
    A large index scores only the candidates from `ivfpq`, so it can miss a row, but every returned
    score is exact.
    """

    vectors: NDArray[np.float32]
    bias: NDArray[np.float32]
    ivfpq: IvfPqIndex | None = None

    @classmethod
    def build(
        cls,
        vectors: Array,
        bias: Array | None = None,
        *,
        previous: Self | None = None,
        exact_limit: int = MAX_EXACT_ROWS,
        seed: int = 0,
    ) -> Self:
        """Index finite (n_rows, n_dimensions) vectors with an optional (n_rows,) bias.

        `previous` is an earlier index of the same vector space. Its quantizer is reused until the
        row count has doubled. An index of at most `exact_limit` rows has no quantizer.
        """
        index = cls(
            np.ascontiguousarray(vectors, np.float32),
            np.zeros(len(vectors), np.float32) if bias is None else bias.astype(np.float32),
        )
        if len(index) <= exact_limit:
            return index
        ivfpq = previous.ivfpq if previous else None
        if ivfpq and len(index) < 2 * ivfpq.n_fitted:
            return replace(index, ivfpq=ivfpq.replace_rows(index.vectors, index.bias))
        return replace(index, ivfpq=index._fit_ivfpq(seed))

    def __len__(self) -> int:
        return len(self.vectors)

    def search(
        self,
        queries: Array,
        k: int,
        *,
        allowed: NDArray[np.bool_] | None = None,
        exact: bool = False,
    ) -> Hits:
        """Find the `k` best rows for each of the (n_queries, n_dimensions) queries.

        Only rows that are true in the (n_rows,) mask `allowed` are returned, and `k` is limited to
        their count. `exact` forces a scan of every row.
        """
        queries = np.ascontiguousarray(queries, np.float32)
        n_allowed = len(self) if allowed is None else np.count_nonzero(allowed)
        k = min(k, int(n_allowed))
        if k == 0 or len(queries) == 0:
            shape = (len(queries), k)
            return Hits(np.empty(shape, np.int64), np.empty(shape, np.float32))
        is_selective = allowed is not None and n_allowed <= _MAX_EXACT_FILTERED_ROWS
        if exact or is_selective or self.ivfpq is None or 64 * k > n_allowed:
            return self._search_exact(queries, k, allowed)
        n_candidates = _MIN_CANDIDATES + 4 * k
        batch_size = max(1, _SCORE_BATCH_SIZE // (n_candidates * queries.shape[1]))
        hits = []
        for start in range(0, len(queries), batch_size):
            batch = queries[start : start + batch_size]
            candidates = self.ivfpq.search(batch, n_candidates, allowed)
            hits.append(self._rerank_candidates(batch, candidates, k, allowed))
        return _concatenate_hits(hits, axis=0)

    def _rerank_candidates(
        self, queries: Array, candidates: Array, k: int, allowed: Array | None
    ) -> Hits:
        if (candidates[:, k - 1] < 0).any():  # The probed cells contain fewer than k rows.
            return self._search_exact(queries, k, allowed)
        scores = (self.vectors[candidates] @ queries[:, :, None])[:, :, 0] + self.bias[candidates]
        scores[candidates < 0] = -np.inf
        return Hits(candidates, scores).select_best(k)

    def _search_exact(self, queries: Array, k: int, allowed: Array | None) -> Hits:
        rows = None if allowed is None else np.flatnonzero(allowed)
        hits = [
            self._scan_rows(queries[start : start + _QUERY_BATCH_SIZE], k, rows)
            for start in range(0, len(queries), _QUERY_BATCH_SIZE)
        ]
        return _concatenate_hits(hits, axis=0)

    def _scan_rows(self, queries: Array, k: int, rows: Array | None) -> Hits:
        """Score `rows`, by default all, in blocks of bounded size."""
        # Selected rows are copied, so their vectors count toward the block's memory too.
        block_size = _SCORE_BATCH_SIZE // max(len(queries), 1 if rows is None else queries.shape[1])
        hits = []
        for start in range(0, len(self) if rows is None else len(rows), block_size):
            stop = start + block_size
            block = slice(start, stop) if rows is None else rows[start:stop]
            scores = queries @ self.vectors[block].T
            scores += self.bias[block]
            columns, top_scores = select_top_k(scores, k)
            indices = start + columns
            hits.append(Hits(indices if rows is None else rows[indices], top_scores))
        return _concatenate_hits(hits, axis=1).select_best(k)

    def _fit_ivfpq(self, seed: int) -> IvfPqIndex:
        """Fit a quantizer, and calibrate it to `TARGET_RECALL` with sampled rows as queries."""
        queries = self.vectors[np.random.default_rng(seed).choice(len(self), _CALIBRATION_QUERIES)]
        true_neighbors = self.search(queries, 11).rows[:, 1:]  # The first hit is the query itself.
        ivfpq = IvfPqIndex.fit(self.vectors, self.bias, seed=seed)
        return ivfpq.calibrate_probes(queries, true_neighbors, TARGET_RECALL)


def normalize_vectors(vectors: Array) -> Array:
    """Scale vectors to unit length along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-20)[..., None]


def select_top_k(scores: Array, k: int) -> Hits:
    """Return the columns and values of the `k` highest of the (n_queries, n_columns) scores."""
    n_queries, n_columns = scores.shape
    n_groups = n_columns // _COLUMNS_PER_GROUP
    columns = np.broadcast_to(np.arange(n_columns), scores.shape)
    if n_groups > 2 * k:
        # The top k lie in the k groups with the highest maxima, and a maximum is far cheaper than
        # a partition. Group g contains columns g, g + n_groups, and so on.
        n_grouped = n_groups * _COLUMNS_PER_GROUP
        maxima = scores[:, :n_grouped].reshape(n_queries, _COLUMNS_PER_GROUP, n_groups).max(axis=1)
        groups = np.argpartition(maxima, -k, axis=1)[:, -k:]
        members = groups[:, :, None] + n_groups * np.arange(_COLUMNS_PER_GROUP)
        members = members.reshape(n_queries, k * _COLUMNS_PER_GROUP)
        columns = np.hstack([members, columns[:, n_grouped:]])
        scores = np.take_along_axis(scores, columns, axis=1)
    hits = Hits(columns, scores)
    if scores.shape[1] > 2 * k:
        hits = hits.take_columns(np.argpartition(scores, -k, axis=1)[:, -k:])
    return hits.select_best(k)


def _concatenate_hits(parts: list[Hits], *, axis: int) -> Hits:
    return Hits(*(np.concatenate(arrays, axis) for arrays in zip(*parts, strict=True)))
