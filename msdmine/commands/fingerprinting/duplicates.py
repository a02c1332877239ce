"""`duplicates`: identical files, copies of one recording, and tracks that overlap in time."""

from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from msdmine.commands.fingerprinting.copy_quality import (
    ENCODING_COLUMNS,
    SourceFile,
    read_encodings,
    read_source_files,
)
from msdmine.commands.fingerprinting.duplicate_reader import (
    DuplicateReader,
    RelatedTrack,
    open_duplicate_index,
)
from msdmine.commands.fingerprinting.fingerprint_reader import (
    FINGERPRINT_INDEX,
    has_fingerprint_index,
)
from msdmine.commands.fingerprinting.overlap_search import search_file
from msdmine.commands.fingerprinting.result_rows import ensure_columns
from msdmine.core.formatting import format_count
from msdmine.features.streams import FINGERPRINTS
from msdmine.runtime.context import TRACK_COLUMNS, QueryContext
from msdmine.runtime.options import FilterOptions, QueryOptions
from msdmine.runtime.output import Rows
from msdmine.runtime.queries import Query, list_query_arguments, resolve_queries
from msdmine.search.recordings.overlaps import is_copy, reverse_overlaps
from msdmine.store.snapshot import Snapshot

_RELATION_COLUMNS = RelatedTrack._fields[1:]
_FILE_COLUMNS = (*ENCODING_COLUMNS, "size", "spare")


class Options(QueryOptions, FilterOptions):
    """Without a query, every group of copies and every overlapping pair is listed."""

    spare: bool = False
    """List only the files that the best copy of their group makes redundant."""

    @model_validator(mode="after")
    def _check_spare(self) -> Self:
        if self.spare and (self.all or self.query or self.queries):
            raise ValueError("--spare lists files of all groups; omit the queries and --all")
        return self


class _TrackList(NamedTuple):
    """The tracks of one query or group. The primary file of `query_row` is not listed."""

    name: str | int
    tracks: list[RelatedTrack]
    query_row: int | None = None


def run(context: QueryContext, options: Options) -> Rows:
    snapshot, reader = context.snapshot, open_duplicate_index(context)
    allowed = context.evaluate_filter(options.where) & reader.available_mask
    has_fingerprints = has_fingerprint_index(snapshot)
    if options.all:
        rows = reader.list_related_rows()
        pairs = zip(snapshot.get_records(rows, ["track_id"]), rows, strict=True)
        lists = [_list_track_matches(reader, track["track_id"], row) for track, row in pairs]
    elif options.query or options.queries:
        streams = [FINGERPRINTS.name] if has_fingerprints else []
        queries = resolve_queries(context, list_query_arguments(context, options), streams=streams)
        lists = [_list_query_matches(context, reader, query) for query in queries]
    else:
        if snapshot.has_audio and not has_fingerprints:
            command = FINGERPRINT_INDEX.build_command
            context.log_progress(f"Overlaps of noisy recordings need `{command}`")
        groups = (group for group in reader.iter_groups() if any(allowed[t.row] for t in group))
        lists = [_TrackList(number, group) for number, group in enumerate(groups, 1)]
        return _list_groups(context, reader, lists, spare_only=options.spare)
    lists = [item._replace(tracks=[t for t in item.tracks if allowed[t.row]]) for item in lists]
    return ensure_columns(_build_rows(snapshot, reader, "query", lists), _list_columns("query"))


def _list_groups(
    context: QueryContext, reader: DuplicateReader, lists: list[_TrackList], *, spare_only: bool
) -> Rows:
    """Return the rows of the groups with `_FILE_COLUMNS`, and log the total size of the spares."""
    snapshot = context.snapshot
    rows = _build_rows(snapshot, reader, "group", lists)
    track_rows = snapshot.find_rows_by_id([row["track_id"] for row in rows]).tolist()
    encodings, files = read_encodings(snapshot, track_rows), read_source_files(snapshot, track_rows)
    best_file = SourceFile()
    for row, track_row in zip(rows, track_rows, strict=True):
        file = files.get(row["source"], SourceFile())
        if row["rank"] == 1:
            best_file = file
        # With equal inodes, the best copy may be a symbolic link to this file.
        is_link = bool(file.inode) and file.inode == best_file.inode
        is_redundant = row["relation"] == "copy" and row["rank"] > 1 and not is_link
        row |= encodings[track_row]
        row |= {"size": file.size, "spare": is_redundant and file.size is not None}
    if spare_rows := [row for row in rows if row["spare"]]:
        total_size = format_count(sum(row["size"] for row in spare_rows), "byte")
        context.log_progress(f"{format_count(len(spare_rows), 'spare file')}, {total_size}")
    columns = [*_list_columns("group"), *_FILE_COLUMNS]
    return ensure_columns(spare_rows if spare_only else rows, columns)


def _list_columns(name_column: str) -> list[str]:
    return [name_column, "rank", *TRACK_COLUMNS, *_RELATION_COLUMNS]


def _list_track_matches(reader: DuplicateReader, name: str, row: int) -> _TrackList:
    return _TrackList(name, [reader.get_self_match(row), *reader.get_related_tracks(row)], row)


def _list_query_matches(context: QueryContext, reader: DuplicateReader, query: Query) -> _TrackList:
    if query.track is None:
        assert query.row is not None
        return _list_track_matches(reader, query.text, query.row)
    duration_s = np.array(query.track.columns["duration"] or 0)
    overlaps = search_file(context, query.batch, float(duration_s))
    durations_s = reader.durations_s[overlaps["second"]]
    copy_mask = is_copy(overlaps, duration_s, durations_s)
    copy_mask |= is_copy(reverse_overlaps(overlaps), durations_s, duration_s)
    tracks = RelatedTrack.from_overlaps(overlaps, copy_mask)
    # A silent or very short file has no signatures, but it may be identical to a stored one.
    (row,) = context.snapshot.find_rows(query.batch.keys).tolist()
    if row >= 0 and row not in overlaps["second"]:
        tracks.insert(0, reader.get_self_match(row))
    return _TrackList(query.text, tracks)


def _build_rows(
    snapshot: Snapshot, reader: DuplicateReader, name_column: str, lists: list[_TrackList]
) -> list[dict[str, Any]]:
    """Return one row for each file of a copy, and one for each overlapping track."""
    track_rows = sorted({track.row for item in lists for track in item.tracks})
    records = dict(zip(track_rows, snapshot.get_records(track_rows, TRACK_COLUMNS), strict=True))
    rows: list[dict[str, Any]] = []
    for name, tracks, query_row in lists:
        files = []
        for track in tracks:
            record = records[track.row] | dict(zip(_RELATION_COLUMNS, track[1:], strict=True))
            if track.row != query_row:
                files.append(record)
            if track.relation == "copy":
                other_sources = reader.identical_files.get(track.row, [])[1:]
                files += [record | {"source": source} for source in other_sources]
        rows += [{name_column: name, "rank": rank} | file for rank, file in enumerate(files, 1)]
    return rows
