"""Detection of moved directories, so that the files deleted from them can still be pruned."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from msdmine.commands.ingestion.affected_tracks import AffectedTracks
from msdmine.commands.ingestion.change_detection import SourceDiff
from msdmine.commands.ingestion.track_matching import Match, count_common_suffix
from msdmine.store.source_index import entries_to_table, table_to_entries


def apply_directory_moves(
    index: pa.Table, diff: SourceDiff, affected: AffectedTracks, matches: Mapping[str, Match]
) -> pa.Table:
    """Update the entries that remain in a directory whose files moved into the sources.

    They become missing. If most of the directory's files arrived, they also get paths in its new
    location, where `--prune` covers them. Otherwise the rest may have moved somewhere else.
    """
    destinations = defaultdict[str, Counter[str]](Counter)
    for old_directory, new_directory in _iter_directory_moves(diff, affected, matches):
        destinations[old_directory][new_directory] += 1
    if not destinations:
        return index

    prefixes = tuple(os.fsencode(f"{directory}/") for directory in destinations)
    is_below = np.array([path.startswith(prefixes) for path in index["path"].to_pylist()], bool)
    entries_by_directory = defaultdict(list)
    for entry in table_to_entries(index.filter(is_below)):
        directory = _get_parent(os.fsdecode(entry.path))
        while directory not in destinations:
            directory = _get_parent(directory)
        entries_by_directory[directory].append(entry)

    updated_entries = []
    for directory, entries in entries_by_directory.items():
        ((destination, moved_count),) = destinations[directory].most_common(1)
        has_moved = moved_count >= sum(entry.status is None for entry in entries)
        old_prefix = os.fsencode(directory)
        new_prefix = os.fsencode(destination) if has_moved else old_prefix
        for entry in entries:
            path = new_prefix + entry.path.removeprefix(old_prefix)
            updated_entries.append(
                entry._replace(path=path, stamp="", reason=None, status="missing")
            )
    return pa.concat_tables([index.filter(~is_below), entries_to_table(updated_entries)])


def _iter_directory_moves(
    diff: SourceDiff, affected: AffectedTracks, matches: Mapping[str, Match]
) -> Iterator[tuple[str, str]]:
    """For each file that moved in from outside, yield the topmost directory that moved with it."""
    for entry in affected.outdated_entries:
        match = matches.get(entry.track_id or "")
        if match is None or diff.listing.is_in_scope(old := os.fsdecode(entry.path)):
            continue
        result = max(match.results, key=lambda r: count_common_suffix(entry.location, r.location))
        old, new = _get_parent(old), _get_parent(os.fsdecode(result.location.path))
        if not diff.prober.is_vacant(old):
            continue
        while (
            old.rpartition("/")[2] == new.rpartition("/")[2]
            and diff.listing.is_in_scope(f"{_get_parent(new)}/")
            and diff.prober.is_vacant(_get_parent(old))
        ):
            old, new = _get_parent(old), _get_parent(new)
        yield old, new


def _get_parent(path: str) -> str:
    return path.rpartition("/")[0]
