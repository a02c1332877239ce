"""The join of attached vectors with the tracks, stored as a `stream` artifact.

A vector attachment has a `vectors` file, the (n_rows, n_features) float32 matrix, and a `rows`
file with the key columns of a label attachment and each vector's `_digest`.

The artifact's `index` file has one element per track, sorted by `keys`: `parts` is the number of
the attachment with its vector, or 0 for none; `rows` is the row there; `digests` its digest.
"""

import numpy as np
import pyarrow as pa

from msdmine.core.arrow import to_numpy
from msdmine.core.hashing import compute_cache_key
from msdmine.core.ragged import Array
from msdmine.sources.annotations.matching import join_keys, normalize_keys
from msdmine.store.attachments import Attachment, list_attachments, load_rows
from msdmine.store.manifest import STREAM_KIND, File
from msdmine.store.snapshot import Snapshot
from msdmine.store.transaction import Transaction


def refresh_vectors(transaction: Transaction, name: str) -> None:
    """Rebuild the stream `name` from its attachments, or remove it if it has none.

    Its version changes only if a track that was already joined gets another vector. New tracks
    therefore update the models that use the stream, and changed vectors refit them.
    """
    attachments = list_attachments(transaction.manifest, "vectors", name)
    if not attachments:
        transaction.remove_artifact(STREAM_KIND, name)
        transaction.remove_stream(name)
        return
    index = _build_index(transaction, attachments)
    width = transaction.load(attachments[0].files["vectors"]).shape[1]
    version = compute_cache_key(index["keys"], index["digests"], width)
    previous = transaction.find_artifact(STREAM_KIND, name)
    if previous and previous.info["features"] == width:
        previous_index = transaction.load(previous.files["index"])
        _, old, new = np.intersect1d(previous_index["keys"], index["keys"], True, True)
        if np.array_equal(previous_index["digests"][old], index["digests"][new]):
            version = previous.key
    used_numbers = np.unique(index["parts"]).tolist()
    files = {str(a.number): a.files["vectors"] for a in attachments if a.number in used_numbers}
    transaction.put_artifact(
        STREAM_KIND,
        name,
        key=version,
        files={"index": _reuse_index_file(transaction, name, index)} | files,
        info={
            "type": "vectors",
            "features": width,
            "tracks": int(np.count_nonzero(index["parts"])),
            "columns": list(attachments[-1].vector_columns),
        },
    )


def refresh_all_vectors(transaction: Transaction) -> None:
    attachments = list_attachments(transaction.manifest, "vectors")
    for name in sorted({attachment.names[0] for attachment in attachments}):
        refresh_vectors(transaction, name)


def _build_index(snapshot: Snapshot, attachments: list[Attachment]) -> dict[str, Array]:
    parts, rows = np.zeros((2, len(snapshot)), np.int32)
    digests = np.zeros(len(snapshot), np.uint64)
    for attachment in sorted(attachments, key=lambda item: (item.sequence, item.source or "")):
        table = load_rows(snapshot, attachment)
        table_rows, tracks = _join_tracks(snapshot.tracks, table, attachment.by)
        parts[tracks], rows[tracks] = attachment.number, table_rows
        digests[tracks] = to_numpy(table["_digest"])[table_rows]
    order = np.argsort(snapshot.keys)
    columns: dict[str, Array] = {
        "keys": snapshot.keys,
        "parts": parts,
        "rows": rows,
        "digests": digests,
    }
    return {name: values[order] for name, values in columns.items()}


def _join_tracks(tracks: pa.Table, table: pa.Table, by: str) -> tuple[Array, Array]:
    if by == "source":
        return join_keys(table["_track_id"], tracks["track_id"])
    return join_keys(table["_key"], normalize_keys(tracks[by]))


def _reuse_index_file(
    transaction: Transaction, name: str, index: dict[str, Array]
) -> File | dict[str, Array]:
    """Return the stored index file if it equals `index`, so that no snapshot is committed."""
    if previous := transaction.find_artifact(STREAM_KIND, name):
        stored = transaction.load(previous.files["index"])
        if all(np.array_equal(stored[column], values) for column, values in index.items()):
            return previous.files["index"]
    return index
