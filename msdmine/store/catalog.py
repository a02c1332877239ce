"""The track table: one row per track, in shard order.

Columns whose names start with an underscore are internal.
"""

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from msdmine.core.arrow import from_numpy, to_numpy
from msdmine.io.locations import to_printable
from msdmine.sources.columns import ADDED_COLUMNS, COLUMNS, DESCRIPTIONS
from msdmine.sources.excerpts import parse_span

_ORIGIN_SPECS = {
    "source": (pa.string(), "The file that the track was read from"),
    "folder": (pa.string(), "The name of that file's parent directory"),
    "_path": (pa.binary(), "The file's path or URL, as bytes"),
    "_member": (pa.binary(), "The track's name inside an archive, or its cue sheet span"),
}
_STORAGE_SPECS = {
    "_key": (pa.uint64(), "XXH3-64 of the track id"),
    "_content": (pa.uint64(), "The `_file_digest` at the time the frames were computed"),
    "_shard": (pa.int32(), "The index of the track's shard in the shard list"),
    "_row": (pa.int32(), "The track's row in each of that shard's streams"),
    "_words": (pa.string(), "Artist, title and other names, normalized for text search"),
}
_FORMAT_2_SPECS = {
    "source_status": (
        pa.string(),
        "`missing` or `rejected` if the last ingest could not read the track's source file",
    ),
    "_file_digest": (
        pa.uint64(),
        "XXH3-64 of the file's current bytes, or of an MSD song's values",
    ),
    "_audio_digest": (pa.uint64(), "XXH3-64 of the audio packets, or of an MSD song's analysis"),
    "_tags_digest": (pa.uint64(), "XXH3-64 of the tag columns"),
    "_tag_encoding": (pa.string(), "The code page assumed for the tags; null forces another read"),
}
_FILE_SPECS = {name: (data_type, DESCRIPTIONS[name]) for name, data_type in COLUMNS.items()}

COLUMN_SPECS = {
    "track_id": _FILE_SPECS["track_id"],
    "source": _ORIGIN_SPECS["source"],
    **_FILE_SPECS,
    **_ORIGIN_SPECS,
    **_STORAGE_SPECS,
    **_FORMAT_2_SPECS,
}
SCHEMA = pa.schema({name: data_type for name, (data_type, _) in COLUMN_SPECS.items()})
ORIGIN_COLUMNS = tuple(_ORIGIN_SPECS)
LOOKUP_COLUMNS = ("_sorted_key", "_sorted_row")


def hash_track_ids(track_ids: Iterable[str]) -> NDArray[np.uint64]:
    """Return the `_key` of each track id."""
    hashes = (xxhash.xxh3_64_intdigest(track_id.encode(errors="replace")) for track_id in track_ids)
    return np.fromiter(hashes, np.uint64)


def build_origin_columns(locations: Sequence[tuple[bytes, bytes | None]]) -> dict[str, pa.Array]:
    """Return the `ORIGIN_COLUMNS` for (path, archive member) pairs."""
    sources = [format_source(path, member) for path, member in locations]
    values = {
        "source": sources,
        "folder": [unicodedata.normalize("NFC", source.rsplit("/", 2)[-2]) for source in sources],
        "_path": [path for path, _ in locations],
        "_member": [member for _, member in locations],
    }
    return {name: pa.array(column, SCHEMA.field(name).type) for name, column in values.items()}


def format_source(path: bytes, member: bytes | None) -> str:
    """Return the `source` value of a path and an optional archive member."""
    separator = b"" if member is None or parse_span(member) else b"/"
    return to_printable(os.fsdecode(path + separator + (member or b"")))


def add_lookup_columns(table: pa.Table) -> pa.Table:
    """Append the sorted keys and their rows, so that finding a track id is a binary search."""
    keys = to_numpy(table["_key"])
    order = np.argsort(keys).astype(np.int32)
    return assign_columns(table, dict(zip(LOOKUP_COLUMNS, (keys[order], order), strict=True)))


def add_missing_columns(table: pa.Table) -> pa.Table:
    """Append the columns that a format 1 table lacks: nulls, but `_file_digest` is `_content`."""
    existing_names = set(table.column_names)
    for name in (*ADDED_COLUMNS, *_FORMAT_2_SPECS):
        if name not in existing_names:
            data_type = SCHEMA.field(name).type
            values = (
                table["_content"] if name == "_file_digest" else pa.nulls(len(table), data_type)
            )
            table = table.append_column(name, values)
    return table


def list_public_columns(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if not name.startswith("_")]


def assign_columns(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Return `table` with `columns` replaced or appended. NaN in a non-Arrow array becomes null."""
    for name, values in columns.items():
        if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
            values = from_numpy(values)
        elif not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
        if name in table.column_names:
            table = table.set_column(table.column_names.index(name), name, values)
        else:
            table = table.append_column(name, values)
    return table


def assign_rows(table: pa.Table, rows: NDArray[np.int64], columns: Mapping[str, Any]) -> pa.Table:
    """Return `table` with the cells of existing `columns` replaced at the distinct `rows`."""
    indices = np.arange(len(table))
    indices[rows] = len(table) + np.arange(len(rows))
    updates = assign_columns(table.select(list(columns)).take(from_numpy(rows)), columns)
    current = table.select(updates.column_names)
    merged = pa.concat_tables([current, updates.cast(current.schema)]).take(from_numpy(indices))
    return assign_columns(table, {name: merged[name] for name in columns})
