"""The source index after a run: entries for the files read, and the status of the others."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from msdmine.commands.ingestion.affected_tracks import AffectedTracks, UnreadMembers
from msdmine.commands.ingestion.change_detection import SourceDiff, has_status, is_in
from msdmine.commands.ingestion.track_matching import Match
from msdmine.core.arrow import to_numpy
from msdmine.store.catalog import assign_columns
from msdmine.store.source_index import SourceEntry, SourceLocation, entries_to_table


def build_source_index(
    diff: SourceDiff,
    affected: AffectedTracks,
    matches: Mapping[str, Match],
    rejects: pa.Table,
    unread_members: UnreadMembers,
) -> pa.Table:
    """Return the new source index. `rejects` has the rows of the results that have a `reason`."""
    builder = _EntryBuilder(diff, affected, matches, rejects, unread_members)
    entries = [
        *builder.iter_track_entries(),
        *builder.iter_reject_entries(),
        *builder.iter_retained_entries(),
    ]
    entries += builder.iter_lost_entries({e.track_id for e in entries if e.status is None})
    # An archive without tracks needs an entry too, or every run would read it again.
    empty_paths = builder.read_paths - {e.path for e in entries if e.status != "missing"}
    entries += (builder.create_entry(SourceLocation(path)) for path in empty_paths)
    return pa.concat_tables([affected.other_entries, entries_to_table(entries)])


def predict_source_index(diff: SourceDiff) -> pa.Table:
    """Return the index with absent files marked as missing, without reading the stale files.

    An absent file is assumed to have moved if a stale file has its size and modification time.
    """
    index = diff.index
    stale_stamps = pa.array([file.stamp or None for file in diff.stale_files], pa.string())
    has_moved = is_in(index["stamp"], stale_stamps)
    is_absent = is_in(index["path"], pa.array(diff.absent_paths, pa.binary()))
    statuses = pc.if_else(
        is_absent, pc.if_else(has_moved, pa.scalar(None, pa.string()), "missing"), index["status"]
    )
    return assign_columns(index, {"status": statuses})


def drop_redundant_entries(index: pa.Table) -> pa.Table:
    """Drop the missing entries of tracks that another file holds, and those of no track."""
    present_ids = index["track_id"].filter(index["status"].is_null())
    is_needless = is_in(index["track_id"], present_ids) | to_numpy(index["track_id"].is_null())
    return index.filter(~(has_status(index, "missing") & is_needless))


class _EntryBuilder:
    def __init__(
        self,
        diff: SourceDiff,
        affected: AffectedTracks,
        matches: Mapping[str, Match],
        rejects: pa.Table,
        unread_members: UnreadMembers,
    ) -> None:
        self.read_paths = {os.fsencode(file.path) for file in diff.stale_files}
        self._files = diff.selected_files
        self._affected = affected
        self._matches = matches
        self._rejects = {
            SourceLocation(reject["_path"], reject["_member"]): reject
            for reject in rejects.select(["_path", "_member", "reason", "is_transient"]).to_pylist()
        }
        self._unfinished_paths = {location.path for location, _ in unread_members.unsampled} | {
            location.path for location, reject in self._rejects.items() if reject["is_transient"]
        }

    def create_entry(self, location: SourceLocation, track_id: str | None = None) -> SourceEntry:
        """Return an entry with the current stamp of a file that was read."""
        file = self._files[os.fsdecode(location.path)]
        stamp = "" if location.path in self._unfinished_paths else file.stamp
        return SourceEntry(*location, file.size, stamp, track_id, inode=file.inode)

    def iter_track_entries(self) -> Iterator[SourceEntry]:
        for track_id, match in self._matches.items():
            track = self._affected.tracks.get(track_id)
            for result in match.results:
                entry = self.create_entry(result.location, track_id)
                if track and track.is_removed and match.primary is None:
                    # A row of a summary file does not describe the song's audio.
                    is_known = track.audio_digest is not None or result.track_id is not None
                    digests = track if is_known else result
                    entry = entry._replace(
                        file_digest=digests.file_digest, audio_digest=digests.audio_digest
                    )
                yield entry

    def iter_reject_entries(self) -> Iterator[SourceEntry]:
        for location, reject in self._rejects.items():
            yield self.create_entry(location)._replace(reason=reject["reason"], status="rejected")

    def iter_retained_entries(self) -> Iterator[SourceEntry]:
        for entry in self._affected.retained_entries:
            match = self._matches.get(entry.track_id or "")
            if match and match.primary and self._affected.tracks[str(entry.track_id)].is_removed:
                # The track is back, and this file may have other bytes: the next run reads it.
                yield entry._replace(track_id=None, stamp="", file_digest=None, audio_digest=None)
            elif entry.path in self.read_paths:
                yield self._update_stamp(entry)
            else:
                yield entry

    def iter_lost_entries(self, located_ids: set[str | None]) -> Iterator[SourceEntry]:
        """Yield the outdated entries of the tracks that no file holds any longer."""
        outdated = self._affected.outdated_entries
        entry_counts = Counter(entry.path for entry in outdated)
        for entry in outdated:
            if entry.track_id is None or entry.track_id in located_ids:
                continue
            # If an archive is rejected, its unread members may still exist.
            is_rejected = entry.location in self._rejects or (entry.path, None) in self._rejects
            if is_rejected and entry.status != "missing":
                yield self._update_stamp(entry)._replace(reason=None, status="rejected")
                continue
            # If the file reappears with this stamp and has no other entry, it need not be read.
            is_complete = entry_counts[entry.path] == 1 and entry.member is None
            keeps_stamp = is_complete and entry.status != "rejected"
            stamp = entry.stamp if keeps_stamp and entry.path not in self.read_paths else ""
            yield entry._replace(stamp=stamp, reason=None, status="missing")

    def _update_stamp(self, entry: SourceEntry) -> SourceEntry:
        current = self.create_entry(entry.location)
        return entry._replace(size=current.size, stamp=current.stamp, inode=current.inode)
