"""The tracks and index entries that a run can affect. Only these become Python objects."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from msdmine.commands.ingestion.change_detection import SourceDiff, is_in
from msdmine.commands.ingestion.track_matching import ExistingTrack
from msdmine.runtime.source_reader import encode_paths
from msdmine.sources.digests import format_audio_id, parse_audio_id
from msdmine.store.snapshot import Snapshot
from msdmine.store.source_index import SourceEntry, SourceLocation, table_to_entries

_TRACK_COLUMNS = ("track_id", "_file_digest", "_audio_digest", "_path", "_member")


@dataclass(frozen=True)
class UnreadMembers:
    """The tracks that `--exclude` and `--limit` skipped inside the files that were read.

    `unsampled` has the location and the MSD track id of each track that `--limit` dropped.
    """

    exclude_pattern: re.Pattern[str]
    unsampled: Collection[tuple[SourceLocation, str | None]]

    def __contains__(self, entry: SourceEntry) -> bool:
        if any((entry.location, each) in self.unsampled for each in (None, entry.track_id)):
            return True
        if entry.member is None:
            return False
        return bool(self.exclude_pattern.match(os.fsdecode(entry.path + b"/" + entry.member)))


@dataclass(frozen=True)
class AffectedTracks:
    """Some tracks with all their entries, and all entries of the stale and absent files.

    Attributes
    ----------
    retained_entries
        The entries that are assumed to be still true.
    outdated_entries
        The entries whose file was read again or is absent, and those that were missing already.
    other_entries
        The rest of the source index.
    """

    tracks: dict[str, ExistingTrack]
    retained_entries: list[SourceEntry]
    outdated_entries: list[SourceEntry]
    other_entries: pa.Table

    @classmethod
    def from_results(
        cls,
        snapshot: Snapshot,
        diff: SourceDiff,
        results: pa.Table,
        unread_members: UnreadMembers,
        inferred_digests: Mapping[str, int],
    ) -> Self:
        """`inferred_digests` has audio digests for tracks of format 1, by track id."""
        index, stale_paths = diff.index, encode_paths(diff.stale_files)
        is_affected = is_in(index["path"], stale_paths)
        is_affected = is_affected | is_in(index["path"], pa.array(diff.absent_paths, pa.binary()))
        track_ids = pa.chunked_array(
            [
                *index["track_id"].filter(is_affected).chunks,
                *_find_similar_tracks(snapshot, index, results),
                pa.array(inferred_digests.keys(), pa.string()),
            ]
        )
        is_affected = is_affected | is_in(index["track_id"], track_ids)
        entries = table_to_entries(index.filter(is_affected))

        # A track may have moved here from a directory that this run does not list.
        paths = {os.fsdecode(entry.path) for entry in entries if entry.status != "missing"}
        states = diff.prober.get_states(paths - diff.listing.files.keys())
        absent_paths = {os.fsencode(path) for path, state in states.items() if state.is_absent}
        read_paths = set(stale_paths.to_pylist())
        retained, outdated = list[SourceEntry](), list[SourceEntry]()
        for entry in entries:
            was_read = entry.path in read_paths and entry not in unread_members
            is_outdated = was_read or entry.path in absent_paths or entry.status == "missing"
            (outdated if is_outdated else retained).append(entry)

        tracks = _load_live_tracks(snapshot, track_ids)
        for entry in sorted(entries, key=lambda entry: entry.status is not None):
            if entry.track_id is not None and entry.track_id not in tracks:
                tracks[entry.track_id] = _describe_removed_track(entry, snapshot.has_audio)
        for track_id, digest in inferred_digests.items():
            tracks[track_id].audio_digest = digest
        for entry in retained:
            if entry.track_id is not None and entry.status is None:
                tracks[entry.track_id].retained_locations.add(entry.location)
        for entry in outdated:
            if entry.track_id is not None and entry.status != "missing":
                tracks[entry.track_id].previous_locations.add(entry.location)
        return cls(tracks, retained, outdated, index.filter(~is_affected))


def _find_similar_tracks(snapshot: Snapshot, index: pa.Table, results: pa.Table) -> list[pa.Array]:
    """Return the ids of the live and removed tracks that share an id or a digest with a result."""
    if len(index) == 0:
        return []
    chunks = list(results["track_id"].chunks)
    for name in ("file_digest", "audio_digest"):
        digests, tracks = results[f"_{name}"], snapshot.tracks
        chunks += tracks["track_id"].filter(is_in(tracks[f"_{name}"], digests)).chunks
        chunks += index["track_id"].filter(is_in(index[name], digests)).chunks
    if snapshot.has_audio:  # Format 1 stored no digest for a removed track other than its id.
        file_digests = results["_file_digest"].drop_null().to_pylist()
        chunks.append(pa.array(map(format_audio_id, file_digests), pa.string()))
    return chunks


def _load_live_tracks(snapshot: Snapshot, track_ids: pa.ChunkedArray) -> dict[str, ExistingTrack]:
    table = snapshot.tracks.select(_TRACK_COLUMNS)
    table = table.filter(is_in(table["track_id"], track_ids))
    records = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return {
        track_id: ExistingTrack(file_digest, audio_digest, SourceLocation(path, member))
        for track_id, file_digest, audio_digest, path, member in records
    }


def _describe_removed_track(entry: SourceEntry, has_audio: bool) -> ExistingTrack:
    file_digest = entry.file_digest
    if file_digest is None and has_audio:
        file_digest = parse_audio_id(str(entry.track_id))
    return ExistingTrack(file_digest, entry.audio_digest, entry.location, is_removed=True)
