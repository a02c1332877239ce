"""The effective values of attached columns, computed from the files' values and the attachments.

For each cell, the attachment with the highest sequence number wins. Within one sequence number,
different scalar values conflict and leave the cell null, and lists are concatenated.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from msdmine.core.arrow import Column, from_indices, to_numpy
from msdmine.core.ragged import Array
from msdmine.sources.annotations.matching import join_keys, normalize_keys
from msdmine.sources.annotations.values import STRING_LIST, match_spellings
from msdmine.store.attachments import Attachment, list_attachments, load_rows, mask_latest
from msdmine.store.catalog import assign_columns, assign_rows
from msdmine.store.column_ownership import (
    ATTACH_OWNER,
    get_file_column,
    get_file_column_types,
    get_file_values,
    get_owner_column,
)
from msdmine.store.snapshot import Snapshot
from msdmine.store.transaction import Transaction

# Attachments can both set these columns and match by them, so they are resolved first.
_KEY_COLUMNS = ("artist", "artist_id")
_FILL_RANK_OFFSET = -(2**40)


class Conflict(NamedTuple):
    """The different `values` that one `attach` command gave to one cell."""

    track_id: str
    column: str
    values: list[Any]
    attachment_number: int


class _Resolution(NamedTuple):
    values: Column
    owners: Array  # Attachment numbers, or -1.
    conflicts: list[Conflict]


def refresh_columns(
    transaction: Transaction, names: Iterable[str], rows: Array | None = None
) -> list[Conflict]:
    """Recompute the columns `names` at `rows`, by default all rows.

    Pass `rows` only if the attachments are unchanged but for new path bindings. A column with no
    attachment returns to the files' values, or is dropped.
    """
    attachments = list_attachments(transaction.manifest, "labels")
    stale_names = dict.fromkeys(names)
    for key_column in _KEY_COLUMNS:
        if key_column in stale_names:
            dependents = (item.names for item in attachments if item.by == key_column)
            stale_names |= dict.fromkeys(chain.from_iterable(dependents))
    tracks, owners = transaction.tracks, dict(transaction.manifest.added_columns)
    resolver = _ColumnResolver(transaction, tracks if rows is None else tracks.take(rows))
    file_columns, conflicts = get_file_column_types(transaction), []
    for name in dict.fromkeys([*filter(stale_names.__contains__, _KEY_COLUMNS), *stale_names]):
        owners[name] = ATTACH_OWNER
        contributors = [attachment for attachment in attachments if name in attachment.names]
        resolution = resolver.resolve_column(name, contributors)
        conflicts += resolution.conflicts
        columns = {
            name: resolution.values,
            get_owner_column(name): from_indices(resolution.owners.astype(np.int32)),
        }
        if name in file_columns:
            columns[get_file_column(name)] = get_file_values(resolver.tracks, name)
        resolver.tracks = assign_columns(resolver.tracks, columns)
        tracks = resolver.tracks if rows is None else assign_rows(tracks, rows, columns)
        if not contributors:
            del owners[name]
            unused = [column for column in columns if column not in file_columns]
            tracks = resolver.tracks = tracks.drop_columns(unused)
    transaction.set_attached_columns(tracks, owners)
    return conflicts


def join_rows(table: pa.Table, by: str, tracks: pa.Table) -> tuple[Array, Array]:
    """Return the matching rows of a label attachment's `table` and of `tracks`, as two arrays."""
    if by == "source":
        return join_keys(table["_track_id"], tracks["track_id"])
    return join_keys(table["_key"], normalize_keys(tracks[by]))


def get_column_type(
    snapshot: Snapshot, name: str, attachments: Iterable[Attachment]
) -> pa.DataType:
    """Return the type that holds the column `name` of all `attachments`; null if they have none.

    Raises `pyarrow.ArrowException` if there is no such type.
    """
    schemas = [pa.schema({name: get_file_column_types(snapshot).get(name, pa.null())})]
    schemas += [snapshot.load(item.files["rows"]).select([name]).schema for item in attachments]
    data_type = pa.unify_schemas(schemas, promote_options="permissive").field(name).type
    return STRING_LIST if data_type == STRING_LIST else data_type  # Parquet renames the item field.


class _ColumnResolver:
    """Resolves columns for the rows of `tracks`, joining each attachment only once."""

    def __init__(self, snapshot: Snapshot, tracks: pa.Table) -> None:
        self.tracks = tracks
        self._snapshot = snapshot
        self._joins: dict[tuple[int, bool], tuple[Array, Array]] = {}

    def resolve_column(self, name: str, attachments: Sequence[Attachment]) -> _Resolution:
        data_type = get_column_type(self._snapshot, name, attachments)
        data_type = pa.string() if pa.types.is_null(data_type) else data_type
        base = pa.chunked_array([pa.nulls(len(self.tracks), data_type)])
        if name in get_file_column_types(self._snapshot):
            base = get_file_values(self.tracks, name)
        owners = np.full(len(self.tracks), -1)
        if not attachments:
            return _Resolution(base, owners, [])

        has_base = to_numpy(base.is_valid())
        cells = pa.concat_tables(
            self._list_cells(name, attachments[: index + 1], data_type, has_base)
            for index in range(len(attachments))
        )
        cells = cells.filter(mask_latest(to_numpy(cells["track"]), to_numpy(cells["rank"])))
        tracks = to_numpy(cells["track"])
        values = pa.chunked_array([*base.chunks, *cells["value"].chunks], data_type)
        if data_type == pa.string():
            columns = (load_rows(self._snapshot, item)[name] for item in reversed(attachments))
            chunks = [chunk for column in columns for chunk in column.cast(data_type).chunks]
            values = match_spellings(values, reference=pa.chunked_array(chunks, data_type))
        values = pa.chunked_array(values).combine_chunks()

        indices = np.arange(len(base))
        indices[tracks] = len(base) + np.arange(len(cells))
        owners[tracks] = to_numpy(cells["number"])
        repeated = np.flatnonzero(np.bincount(tracks)[tracks] > 1)
        repeated = repeated[np.argsort(tracks[repeated], kind="stable")]
        merged, conflicts = self._merge_cells(
            name, tracks[repeated], values.take(len(base) + repeated), owners
        )
        indices[np.unique(tracks[repeated])] = len(values) + np.arange(len(merged))
        return _Resolution(pa.concat_arrays([values, merged]).take(indices), owners, conflicts)

    def _list_cells(
        self, name: str, attachments: Sequence[Attachment], data_type: pa.DataType, has_base: Array
    ) -> pa.Table:
        """Return `track`, `value`, `rank` and `number` of the cells of the last attachment."""
        attachment = attachments[-1]
        table = load_rows(self._snapshot, attachment)
        rows, tracks = self._join_attachment(name, attachments)
        is_given = to_numpy(table[name].is_valid())[rows] | attachment.is_reconstructed
        if attachment.fills_only:
            is_given &= ~has_base[tracks]
        rows, tracks = rows[is_given], tracks[is_given]
        # A reconstruction records which cells won, so it outranks its sequence number's others.
        ranks = (
            2 * to_numpy(table["_sequence"])[rows].astype(np.int64) + attachment.is_reconstructed
        )
        return pa.table(
            {
                "track": tracks,
                "value": table[name].take(rows).cast(data_type),
                "rank": ranks + _FILL_RANK_OFFSET * attachment.fills_only,
                "number": np.full(len(rows), attachment.number),
            }
        )

    def _join_attachment(self, name: str, attachments: Sequence[Attachment]) -> tuple[Array, Array]:
        """Return the matching (attachment row, track) pairs of the last attachment."""
        attachment, by = attachments[-1], attachments[-1].by
        cache_key = attachment.number, by == name
        if cache_key not in self._joins:
            table = load_rows(self._snapshot, attachment)
            tracks = self.tracks
            if by == name:  # A table that renames artists matches the names beneath it.
                tracks = pa.table({name: self.resolve_column(name, attachments[:-1]).values})
            self._joins[cache_key] = join_rows(table, by, tracks)
        return self._joins[cache_key]

    def _merge_cells(
        self, name: str, tracks: Array, values: pa.Array, owners: Array
    ) -> tuple[pa.Array, list[Conflict]]:
        """Reduce `values` to one per distinct element of the sorted `tracks`."""
        merged: list[Any] = []
        conflicts = []
        pairs = zip(tracks.tolist(), values.to_pylist(), strict=True)
        for track, group in groupby(pairs, key=lambda pair: pair[0]):
            cells = [cell for _, cell in group]
            if pa.types.is_list(values.type):
                merged.append(list(dict.fromkeys(chain.from_iterable(filter(None, cells)))))
                continue
            distinct = list(dict.fromkeys(cells))
            merged.append(distinct[0] if len(distinct) == 1 else None)
            if len(distinct) > 1:
                track_id = self.tracks["track_id"][track].as_py()
                conflicts.append(Conflict(track_id, name, distinct, int(owners[track])))
        return pa.array(merged, values.type), conflicts
