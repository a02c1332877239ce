"""`similar --text`: ranking tracks by the cosine between a description and their embedding."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from msdmine.core.dataset import Batch
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.runtime.context import QueryContext
from msdmine.runtime.pretrained import embed_text
from msdmine.runtime.streams import find_embedding


def rank_by_text(
    context: QueryContext, text: str, mask: NDArray[np.bool_] | None, k: int
) -> tuple[Array, Array]:
    """Return the rows and cosines of the best `k` tracks in `mask`.

    This scans the stored vectors, because the index standardizes them and mixes in descriptors,
    and a text vector is comparable only with the model's own output.
    """
    stream = find_embedding(context.snapshot)
    vector = embed_text(stream, text)
    assert stream is not None
    rows = np.arange(len(context.snapshot)) if mask is None else np.flatnonzero(mask)
    if len(rows) == 0:
        return rows, np.empty(0)
    batches = context.snapshot.get_batches(rows)
    name, key = stream.name, stream.key
    if stale_count := sum(len(batch) for batch in batches if not batch.has_fresh_stream(name, key)):
        tracks = format_count(stale_count, "track")
        context.add_warning(f"the embedding lacks {tracks}; run `msdmine ingest`")
    score_batch = partial(_compute_cosines, name, key, vector / np.linalg.norm(vector))
    scores = np.concatenate(context.executor.map(score_batch, batches, "Searching"))
    best = np.argsort(-scores, kind="stable")[: min(k, np.isfinite(scores).sum())]
    return rows[best], scores[best].astype(np.float64)


def _compute_cosines(name: str, key: str, unit_vector: Array, batch: Batch) -> Array:
    """Return each track's cosine, or -inf if it has no vector."""
    scores = np.full(len(batch), -np.inf, np.float32)
    if batch.has_fresh_stream(name, key):
        vectors = batch[name].pack()
        norms = np.maximum(np.linalg.norm(vectors, axis=1), np.finfo(np.float32).tiny)
        scores[batch[name].lengths > 0] = vectors @ unit_vector / norms
    return scores
