"""Reading of label tables for `attach`: which rows match which tracks, and the column names."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from msdmine.commands.ingestion.attach_options import Options
from msdmine.core.arrow import Column, from_indices, to_numpy
from msdmine.errors import InputError, UsageError, suggest_name
from msdmine.sources.annotations.contents import LabelTable
from msdmine.sources.annotations.matching import Match, TrackMatcher
from msdmine.sources.annotations.patterns import is_key_name
from msdmine.sources.annotations.values import fold_text
from msdmine.store.attachment_join import build_path_index
from msdmine.store.attachments import Attachment, list_attachments, load_rows
from msdmine.store.catalog import list_public_columns
from msdmine.store.column_ownership import ATTACH_OWNER
from msdmine.store.snapshot import Snapshot

_RESERVED_COLUMNS = ("track_id", "song_id", "source", "folder", "source_status")


@dataclass(frozen=True)
class MatchedLabels:
    """A label table before its values are parsed.

    Attributes
    ----------
    keys
        The key columns of an attachment's `rows` file, for every row of the table.
    raw_keys
        The key column as the file spells it.
    cells
        The unparsed value columns, under their names in the collection.
    is_data
        False for the rows that can never match a track.
    """

    attachment: Attachment
    match: Match
    keys: pa.Table
    raw_keys: Column
    cells: pa.Table
    is_data: NDArray[np.bool_]


class LabelMatcher:
    """Matches the label tables of one `attach` command with the tracks of `snapshot`."""

    def __init__(self, snapshot: Snapshot, options: Options) -> None:
        self._snapshot, self._options = snapshot, options
        self._matcher = TrackMatcher(snapshot.tracks, partial(build_path_index, snapshot))
        columns = list_public_columns(snapshot.tracks)
        self._known_names = {fold_text(name): name for name in columns}

    def match_labels(self, labels: LabelTable, source: str) -> MatchedLabels:
        revisions = [
            attachment
            for attachment in list_attachments(self._snapshot.manifest, "labels")
            if (attachment.source, attachment.member) == (source, labels.member)
        ]
        match = self._match_rows(labels, [] if self._options.replace else revisions)
        names = self._choose_names(labels, match.column)
        # --as need only be given once for a file, since `mine --attach` cannot pass it.
        is_confirmed = self._options.as_ is not None or any(
            not (item.has_header or item.fills_only) and set(names.values()) & set(item.names)
            for item in revisions
        )
        attachment = Attachment(
            source=source,
            member=labels.member,
            content="labels",
            names=tuple(names.values()),
            key_column=match.column,
            by=match.by,
            has_header=labels.has_header,
            fills_only=not (labels.has_header or is_confirmed),
            replace=self._options.replace,
        )
        keys = {"_key": match.keys}
        if match.suffixes is not None:
            tracks = np.full(len(match.keys), -1)
            tracks[match.rows] = match.tracks
            track_ids = self._snapshot.tracks["track_id"].take(from_indices(tracks))
            keys |= {"_suffix": match.suffixes, "_track_id": track_ids}
        # Rows of units or totals have no key, and concatenated files repeat their header.
        is_data = to_numpy(pc.not_equal(match.keys, ""))
        is_data = is_data & ~to_numpy(pc.equal(pc.utf8_upper(match.keys), match.column.upper()))
        is_data[match.rows] = True
        cells = labels.table.select(list(names)).rename_columns(attachment.names)
        raw_keys = labels.table[match.column]
        return MatchedLabels(attachment, match, pa.table(keys), raw_keys, cells, is_data)

    def _match_rows(self, labels: LabelTable, revisions: list[Attachment]) -> Match:
        """Match as the earlier `revisions` did, since all the files may have been renamed."""
        table, key = labels.table, self._options.key
        key_column = _find_column(key, table) if key else labels.key_column
        for revision in reversed(revisions):
            column = revision.key_column
            is_usable = column in table.column_names and key_column in (None, column)
            if column and is_usable and not revision.is_reconstructed:
                match = self._matcher.match_column(table, column, revision.by)
                stored_keys = load_rows(self._snapshot, revision)["_key"]
                if pc.any(pc.is_in(match.keys, stored_keys)).as_py():
                    return match
        unused_columns = {*labels.optional_columns} & {*table.column_names} - {key_column}
        return self._matcher.match_table(table.drop_columns(list(unused_columns)), key_column)

    def _choose_names(self, labels: LabelTable, key_column: str) -> dict[str, str]:
        """Map the table's value columns to their names in the collection."""
        table, new_name = labels.table, self._options.as_
        columns = [_find_column(name, table) for name in self._options.columns] or [
            name
            for name in table.column_names
            if name not in (key_column, *labels.optional_columns)
            and not (name.startswith(("_", "Unnamed: ")) or is_key_name(name))
            and fold_text(name) not in _RESERVED_COLUMNS
        ]
        if not columns:
            raise InputError(
                f"it has no value column besides {key_column!r}; name one with --columns"
            )
        if new_name and len(columns) == 1:
            names = {columns[0]: new_name}
        elif new_name and labels.main_column:
            names = {name: name.replace(labels.main_column, new_name, 1) for name in columns}
        elif new_name:
            raise UsageError(
                f"--as names one column, but there are {', '.join(columns)}; choose with --columns"
            )
        else:
            names = {name: self._known_names.setdefault(fold_text(name), name) for name in columns}
        for column, name in names.items():
            self._check_name(name)
            if list(names.values()).count(name) > 1:
                raise InputError(f"its header has {column!r} twice, ignoring case; rename one")
        return names

    def _check_name(self, name: str) -> None:
        if name in _RESERVED_COLUMNS or name.startswith("_"):
            raise UsageError(f"the column name {name!r} is reserved; choose another with --as")
        owner = self._snapshot.manifest.added_columns.get(name, ATTACH_OWNER)
        if owner != ATTACH_OWNER:
            raise InputError(
                f"`{owner}` owns the column {name!r}; omit it with --columns or rename it with --as"
            )


def _find_column(requested_name: str, table: pa.Table) -> str:
    for name in table.column_names:
        if fold_text(name) == fold_text(requested_name):
            return name
    suggestion = suggest_name(requested_name, table.column_names)
    raise UsageError(f"the table has no column {requested_name!r}{suggestion}")
