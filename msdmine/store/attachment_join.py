"""The join of attachments with the tracks that an ingest added, retagged or moved."""

from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.core.arrow import from_indices, to_numpy
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.sources.annotations.paths import AMBIGUOUS, PathIndex
from msdmine.store.attached_columns import refresh_columns
from msdmine.store.attached_tables import refresh_table
from msdmine.store.attached_vectors import refresh_all_vectors
from msdmine.store.attachments import Attachment, list_attachments, load_rows, save_rows
from msdmine.store.catalog import assign_rows
from msdmine.store.column_ownership import list_attached_columns
from msdmine.store.snapshot import Snapshot
from msdmine.store.source_index import list_track_sources
from msdmine.store.transaction import Transaction


def apply_attachments(transaction: Transaction) -> list[str]:
    """Give attached values to the tracks that changed in `transaction`. Returns warnings."""
    if not transaction.has_changes:
        return []
    transaction.migrate_attachments()
    changed_rows = transaction.find_rows(transaction.unjoined_keys)
    changed_rows = changed_rows[changed_rows >= 0]
    transaction.unjoined_keys = transaction.unjoined_keys[:0]
    _extend_tables(transaction, transaction.tracks["track_id"].take(changed_rows))

    bound_rows, warnings = bind_paths(transaction)
    refresh_all_vectors(transaction)
    rows = np.union1d(changed_rows, bound_rows)
    names = list_attached_columns(transaction.manifest)
    if len(rows) and names and (conflicts := refresh_columns(transaction, names, rows)):
        track_id, column, values, _ = conflicts[0]
        warnings.append(
            f"{format_count(len(conflicts), 'cell')} left empty because attached rows conflict, "
            f"such as {column!r} of {track_id}: {' and '.join(map(repr, values))}"
        )
    return warnings


def build_path_index(snapshot: Snapshot) -> PathIndex:
    """Index every readable path, and the last path of each track that has none."""
    available = list_track_sources(snapshot).select(["row", "source"])
    rows = np.flatnonzero(~snapshot.rows_to_mask(to_numpy(available["row"])))
    unavailable = pa.table({"row": rows, "source": snapshot.tracks["source"].take(rows)})
    sources = pa.concat_tables([available, unavailable])
    is_available = np.arange(len(sources)) < len(available)
    return PathIndex(sources.append_column("is_available", pa.array(is_available)))


def bind_paths(transaction: Transaction) -> tuple[Array, list[str]]:
    """Bind the attached paths that have no track yet. Returns the tracks' rows, and warnings.

    Bindings are permanent, so a rename or a swap of files moves no label. For the same reason, a
    track that has a row in a file does not take another by being renamed.
    """

    def get_file_identity(attachment: Attachment) -> tuple[str, str, str]:
        stream_name = attachment.names[0] if attachment.content == "vectors" else ""
        return attachment.source or "", attachment.member or "", stream_name

    attachments = [item for item in list_attachments(transaction.manifest) if item.by == "source"]
    bound_rows, warnings = [np.empty(0, np.int64)], list[str]()
    if not any(attachment.unbound_rows for attachment in attachments):
        return bound_rows[0], warnings
    path_index, track_ids = build_path_index(transaction), transaction.tracks["track_id"]
    for _, group in groupby(sorted(attachments, key=get_file_identity), get_file_identity):
        revisions = list(group)
        for attachment in (revision for revision in revisions if revision.unbound_rows):
            table = load_rows(transaction, attachment)
            rows = np.flatnonzero(to_numpy(table["_track_id"].is_null()))
            tracks = path_index.find_tracks(table["_suffix"].take(rows))
            if len(ambiguous_rows := rows[tracks == AMBIGUOUS]):
                example = table["_key"][ambiguous_rows[0]].as_py()
                warnings.append(format_ambiguity(len(ambiguous_rows), example, attachment.source))
            matched_ids = track_ids.take(from_indices(tracks))
            is_new = tracks >= 0
            for revision in revisions:
                bindings = (
                    load_rows(transaction, revision).select(["_key", "_track_id"]).drop_null()
                )
                is_new &= ~_mask_members(matched_ids, bindings["_track_id"], is_new)
                is_new &= ~_mask_members(table["_key"].take(rows), bindings["_key"], is_new)
            if is_new.any():
                table = assign_rows(table, rows[is_new], {"_track_id": matched_ids.filter(is_new)})
                transaction.put_attachment(save_rows(transaction.writer, attachment, table))
                bound_rows.append(tracks[is_new])
    return np.concatenate(bound_rows), warnings


def format_ambiguity(row_count: int, example: str, source: str | None) -> str:
    return (
        f"{source}: skipped {format_count(row_count, 'name')} matching files in several "
        f"directories, such as {example!r}; put the directory before the name"
    )


def _mask_members(values: pa.ChunkedArray, large_set: pa.ChunkedArray, mask: Array) -> Array:
    """Mask the `values` at `mask` that are in `large_set`, hashing only the former."""
    members = large_set.filter(pc.is_in(large_set, values.filter(mask)))
    return to_numpy(pc.is_in(values, members))


def _extend_tables(transaction: Transaction, track_ids: pa.ChunkedArray) -> None:
    """Rebuild the attached tables that have rows for any of `track_ids`."""
    attachments = list_attachments(transaction.manifest, "table") if len(track_ids) else []
    names = {
        attachment.names[0]
        for attachment in attachments
        if pc.any(pc.is_in(transaction.load(attachment.files["tracks"])[0], track_ids)).as_py()
    }
    for name in sorted(names):
        refresh_table(transaction, name)
