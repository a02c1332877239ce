"""The source index: what each source file held when it was last read.

It has one entry per track of a file, one per reject, and one for an archive without tracks. An
entry whose `track_id` is not in the track table records a removed track.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from msdmine.core.arrow import from_indices, from_numpy, from_strings, to_numpy
from msdmine.core.ragged import Array
from msdmine.store.catalog import assign_columns, format_source
from msdmine.store.snapshot import Snapshot

if TYPE_CHECKING:
    from msdmine.store.transaction import Transaction

COLUMN_SPECS = {
    "path": (pa.binary(), "The file's path or URL, as bytes"),
    "member": (pa.binary(), "The name inside an archive, or the span of a cue sheet's track"),
    "size": (pa.int64(), "The file's size in bytes"),
    "stamp": (pa.string(), "Its size and modification time or ETag; empty forces another read"),
    "track_id": (pa.string(), "The track that it holds or held, which may have been removed"),
    "reason": (pa.string(), "Why it was rejected"),
    "status": (pa.string(), "Null while it holds the track, else `missing` or `rejected`"),
    "inode": (pa.uint64(), "The inode number of a local file, which distinguishes equal stamps"),
    "file_digest": (pa.uint64(), "For a removed track: the digest of the file's bytes"),
    "audio_digest": (pa.uint64(), "For a removed track: the digest of its audio"),
}
SCHEMA = pa.schema({name: data_type for name, (data_type, _) in COLUMN_SPECS.items()})

type SourceStatus = Literal["missing", "rejected"]


class SourceLocation(NamedTuple):
    """A file, or a member of an archive."""

    path: bytes
    member: bytes | None = None


class SourceEntry(NamedTuple):
    """One row of the source index. `COLUMN_SPECS` describes the fields."""

    path: bytes
    member: bytes | None
    size: int
    stamp: str
    track_id: str | None
    reason: str | None = None
    status: SourceStatus | None = None
    inode: int | None = None
    file_digest: int | None = None
    audio_digest: int | None = None

    @property
    def location(self) -> SourceLocation:
        return SourceLocation(self.path, self.member)


def read_source_index(snapshot: Snapshot) -> pa.Table:
    """Return the source index as a table of `SCHEMA`."""
    file = snapshot.manifest.files.get("sources")
    if file is None:
        return pa.Table.from_batches([], SCHEMA)
    table = snapshot.load(file)
    return table if "status" in table.column_names else _upgrade_from_format_1(table)


def write_source_index(transaction: Transaction, table: pa.Table) -> None:
    """Replace the source index, unless `table` has the same entries."""
    table = table.sort_by([(name, "ascending") for name in ("path", "member", "track_id")])
    if not table.equals(read_source_index(transaction)):
        file = transaction.writer.save("sources", table)
        transaction.update(files=transaction.manifest.files | {"sources": file})


def rebuild_source_index(transaction: Transaction) -> None:
    """Replace a lost source index with one entry per track.

    The stamps are empty, so the next ingest hashes every file. That restores the rejects and the
    other paths of identical files, but not the record of removed tracks.
    """
    columns = transaction.tracks.select(["_path", "_member", "track_id", "source_status"]).columns
    records = zip(*(column.to_pylist() for column in columns), strict=True)
    entries = [
        SourceEntry(path, member, 0, "", track_id, status=status)
        for path, member, track_id, status in records
    ]
    files = {role: file for role, file in transaction.manifest.files.items() if role != "sources"}
    transaction.update(files=files)
    write_source_index(transaction, entries_to_table(entries))


def record_removed_tracks(transaction: Transaction, mask: NDArray[np.bool_]) -> None:
    """Copy the digests of the tracks in `mask` to their entries, before the tracks are removed."""
    index = read_source_index(transaction)
    tracks = transaction.tracks.select(["track_id", "_file_digest", "_audio_digest"]).filter(mask)
    rows = pc.index_in(index["track_id"], tracks["track_id"])
    digests = {
        name: pc.coalesce(tracks[f"_{name}"].take(rows), index[name])
        for name in ("file_digest", "audio_digest")
    }
    write_source_index(transaction, assign_columns(index, digests))


def list_track_sources(
    snapshot: Snapshot, rows: Array | None = None, *, include_unavailable: bool = False
) -> pa.Table:
    """List every file that holds the tracks at `rows`, by default all tracks.

    Returns the columns `row`, `path`, `member` and `source`, sorted by `row`, with each track's
    primary file (its `source` in the track table) first. Missing and rejected files are omitted
    unless `include_unavailable`.
    """
    tracks = snapshot.tracks
    entries = join_track_rows(read_source_index(snapshot), tracks)
    if not include_unavailable:
        entries = entries.filter(entries["status"].is_null())
    if rows is not None:
        entries = entries.filter(from_numpy(np.isin(to_numpy(entries["row"]), rows)))

    is_primary = mark_primary_entries(entries, tracks)
    # Formatting is slow, and the track table already has the result for primary files.
    others = entries.filter(from_numpy(~is_primary))
    formatted = [format_source(**r) for r in others.select(["path", "member"]).to_pylist()]
    other_indices = np.where(is_primary, -1, np.cumsum(~is_primary) - 1)
    other_sources = from_strings(formatted).take(from_indices(other_indices))
    sources = pc.coalesce(other_sources, tracks["source"].take(entries["row"]))
    entries = entries.append_column("source", sources)
    order = np.lexsort((~is_primary, to_numpy(entries["row"])))
    return entries.select(["row", "path", "member", "source"]).take(from_numpy(order))


def join_track_rows(index: pa.Table, tracks: pa.Table) -> pa.Table:
    """Return the entries of `index` whose track is in `tracks`, with its row as a column `row`."""
    rows = pc.index_in(index["track_id"], tracks["track_id"]).cast(pa.int64())
    return index.append_column("row", rows).filter(rows.is_valid())


def mark_primary_entries(entries: pa.Table, tracks: pa.Table) -> NDArray[np.bool_]:
    """Mark the entries from `join_track_rows` whose location is the `source` of their track."""
    primary = tracks.select(["_path", "_member"]).take(entries["row"])
    is_same_path = to_numpy(pc.equal(entries["path"], primary["_path"]))
    is_same_member = to_numpy(pc.equal(entries["member"], primary["_member"]))
    return is_same_path & (is_same_member | to_numpy(entries["member"].is_null()))


def table_to_entries(table: pa.Table) -> list[SourceEntry]:
    return list(map(SourceEntry, *(column.to_pylist() for column in table.columns), strict=True))


def entries_to_table(entries: Sequence[SourceEntry]) -> pa.Table:
    columns = ([entry[index] for entry in entries] for index in range(len(SCHEMA)))
    return pa.Table.from_arrays(
        list(map(pa.array, columns, SCHEMA.types, strict=True)), schema=SCHEMA
    )


def _upgrade_from_format_1(table: pa.Table) -> pa.Table:
    indices = np.where(to_numpy(table["reason"].is_valid()), 0, -1)
    table = table.append_column("status", from_strings(["rejected"]).take(from_indices(indices)))
    for name in SCHEMA.names[table.num_columns :]:
        table = table.append_column(name, pa.nulls(len(table), SCHEMA.field(name).type))
    return table
