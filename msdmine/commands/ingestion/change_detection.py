"""Comparison of a listing with the source index. It runs in Arrow, as most files are unchanged."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from msdmine.core.arrow import Column, to_numpy
from msdmine.runtime.source_reader import DigestSet, encode_paths
from msdmine.sources.listing import Listing, SourceFile
from msdmine.sources.path_state import PathProber
from msdmine.store.catalog import assign_columns
from msdmine.store.snapshot import Snapshot
from msdmine.store.source_index import SourceEntry, entries_to_table, read_source_index


@dataclass(frozen=True)
class SourceDiff:
    """How the source files differ from the source index.

    Attributes
    ----------
    selected_files
        The listed files that `--exclude` and `--limit` leave, by path.
    index
        The source index, in which missing files that have reappeared unchanged are present again.
    is_unchanged
        Marks the entries of `index` whose selected file need not be read.
    stale_files
        The selected files that must be read.
    absent_paths
        The indexed paths that the sources cover and that no longer exist.
    has_outdated_tags
        Whether any track's tags were read by an older version or with another `--tag-encoding`.
    """

    listing: Listing
    prober: PathProber
    selected_files: Mapping[str, SourceFile]
    index: pa.Table
    is_unchanged: NDArray[np.bool_]
    stale_files: list[SourceFile]
    absent_paths: set[bytes]
    has_outdated_tags: bool

    @classmethod
    def from_listing(
        cls,
        snapshot: Snapshot,
        listing: Listing,
        files: Sequence[SourceFile],
        *,
        retry: bool,
        tag_encoding: str | None = None,
    ) -> Self:
        index = _add_unindexed_tracks(read_source_index(snapshot), snapshot.tracks)
        file_indices = to_numpy(pc.index_in(index["path"], encode_paths(files)).fill_null(-1))
        # A missing entry describes its path only until another entry has that path.
        is_missing = has_status(index, "missing")
        is_superseded = is_missing & is_in(index["path"], index["path"].filter(~is_missing))
        is_compared = (file_indices >= 0) & ~is_superseded
        entries, compared_indices = index.filter(is_compared), file_indices[is_compared]

        is_current = _compare_stamps(entries, index, files, compared_indices)
        is_current = is_current & ~_needs_reading(entries, snapshot, retry=retry)
        outdated_ids = _find_outdated_tags(snapshot, tag_encoding)
        is_current &= ~is_in(entries["track_id"], outdated_ids) | has_status(entries, "rejected")
        is_fresh = np.zeros(len(files), bool)
        is_fresh[compared_indices], is_fresh[compared_indices[~is_current]] = True, False
        is_unchanged = is_compared & is_fresh[file_indices]
        statuses = pc.if_else(is_unchanged & is_missing, None, index["status"])
        index = assign_columns(index, {"status": statuses})

        paths = map(os.fsdecode, index["path"].filter(file_indices < 0).unique().to_pylist())
        unlisted = [
            path for path in paths if path not in listing.files and listing.is_in_scope(path)
        ]
        prober = PathProber(listing.options)
        prober.add_unlisted(unlisted)
        prober.add_deleted(filter(listing.is_in_trash, unlisted))
        states = prober.get_states(unlisted)
        return cls(
            listing,
            prober,
            {file.path: file for file in files},
            index,
            is_unchanged,
            [files[file_index] for file_index in np.flatnonzero(~is_fresh).tolist()],
            {os.fsencode(path) for path, state in states.items() if state.is_absent},
            len(outdated_ids) > 0,
        )

    def mark_confirmed_tracks(self, tracks: pa.Table) -> NDArray[np.bool_]:
        """Mark the tracks that an unchanged file holds."""
        is_present = self.is_unchanged & to_numpy(self.index["status"].is_null())
        return is_in(tracks["track_id"], self.index["track_id"].filter(is_present))

    def get_known_digests(self, tracks: pa.Table, *, retry: bool) -> DigestSet:
        """Return the digests of the tracks that a stale file may hold without needing decoding."""
        # A confirmed track cannot be retagged or moved. If all are, files are not demuxed twice.
        audio_digests = tracks["_audio_digest"].filter(~self.mark_confirmed_tracks(tracks))
        removed_digests = [] if retry else self.index["audio_digest"].chunks
        chunks = [*audio_digests.chunks, *removed_digests]
        return DigestSet(tracks["_file_digest"], pa.chunked_array(chunks, pa.uint64()))


def is_in(values: Column, members: Column) -> NDArray[np.bool_]:
    """Mark the `values` that occur in `members`. A null never matches."""
    return to_numpy(pc.is_in(values, members, skip_nulls=True))


def has_status(index: pa.Table, status: str) -> NDArray[np.bool_]:
    return to_numpy(pc.equal(index["status"], status))


def _add_unindexed_tracks(index: pa.Table, tracks: pa.Table) -> pa.Table:
    """Add missing entries for tracks without any, which format 1 left when it lost a file."""
    is_unindexed = ~is_in(tracks["track_id"], index["track_id"])
    records = tracks.select(["_path", "_member", "track_id"]).filter(is_unindexed).to_pylist()
    entries = [
        SourceEntry(record["_path"], record["_member"], 0, "", record["track_id"], status="missing")
        for record in records
    ]
    return pa.concat_tables([index, entries_to_table(entries)])


def _compare_stamps(
    entries: pa.Table, index: pa.Table, files: Sequence[SourceFile], file_indices: NDArray[np.int32]
) -> NDArray[np.bool_]:
    """Mark the `entries` of `index` whose file, `files[file_indices]`, is unchanged."""
    stamps = pa.array([file.stamp or None for file in files], pa.string())
    inodes = pa.array([file.inode for file in files], pa.uint64()).take(file_indices)
    is_current = to_numpy(pc.equal(entries["stamp"], stamps.take(file_indices)))
    # Files of equal size and time can exchange names unnoticed. Only for those is the inode
    # compared, because some file systems renumber inodes whenever they are mounted.
    has_new_inode = to_numpy(pc.not_equal(entries["inode"], inodes))
    if not (is_current & has_new_inode).any():
        return is_current
    # The other file may be absent now, having moved over this one, or may be at a new path.
    listed = pa.table({"stamp": stamps, "path": encode_paths(files)})
    known = pa.concat_tables([index.select(["stamp", "path"]), listed])
    counts = known.group_by("stamp").aggregate([("path", "count_distinct")])
    shared_stamps = counts["stamp"].filter(pc.greater(counts["path_count_distinct"], 1))
    return is_current & ~(has_new_inode & is_in(entries["stamp"], shared_stamps))


def _find_outdated_tags(snapshot: Snapshot, tag_encoding: str | None) -> pa.ChunkedArray:
    """Return the ids of the tracks whose tags must be read again. `None` accepts any encoding."""
    tracks = snapshot.tracks if snapshot.has_audio else snapshot.tracks.slice(0, 0)
    encodings = tracks["_tag_encoding"]
    is_current = pc.equal(encodings, tag_encoding) if tag_encoding else encodings.is_valid()
    return tracks["track_id"].filter(~to_numpy(is_current))


def _needs_reading(entries: pa.Table, snapshot: Snapshot, *, retry: bool) -> NDArray[np.bool_]:
    """Mark the entries whose file must be read even if it is unchanged."""
    is_live = is_in(entries["track_id"], snapshot.tracks["track_id"])
    if retry:
        return ~is_live | to_numpy(entries["reason"].is_valid())
    # A removed track of format 1 needs its audio digest in order to stay out after a retag.
    is_removed = ~is_live & to_numpy(entries["track_id"].is_valid())
    has_no_digest = to_numpy(entries["audio_digest"].is_null())
    is_readable = ~has_status(entries, "rejected") & to_numpy(entries["member"].is_null())
    return is_removed & has_no_digest & is_readable & snapshot.has_audio
