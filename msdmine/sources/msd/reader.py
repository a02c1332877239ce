"""The reader of the Million Song Dataset's HDF5 files: single songs, aggregates and summaries.

All three have the same tables, with one row per song. An aggregate concatenates its songs'
arrays, and the tables' `idx_*` fields give each song's first row. A summary has no arrays.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import chain, pairwise
from typing import Any, BinaryIO

import numpy as np

from msdmine.core.ragged import Array
from msdmine.errors import BadFileError
from msdmine.sources.msd.hdf5 import Rows, open_arrays
from msdmine.sources.track import Track

VERSION = 1  # Increment it whenever the same file would give different values.

_TEXT_FIELDS = {
    "track_id": "track_id",
    "artist": "artist_name",
    "artist_id": "artist_id",
    "song_id": "song_id",
    "title": "title",
    "album": "release",
    "genre": "genre",
    "location": "artist_location",
    "artist_mbid": "artist_mbid",
}
# Each column's field, and the sentinel that the dataset uses for an unknown value besides NaN.
_NUMBER_FIELDS = {
    "year": ("year", 0),
    "duration": ("duration", None),
    "tempo": ("tempo", 0),
    "key": ("key", -1),
    "key_confidence": ("key_confidence", None),
    "mode": ("mode", -1),
    "time_signature": ("time_signature", 0),
    "loudness": ("loudness", None),
    "hotness": ("song_hotttnesss", None),
    "artist_hotness": ("artist_hotttnesss", None),
    "artist_familiarity": ("artist_familiarity", None),
    "latitude": ("artist_latitude", None),
    "longitude": ("artist_longitude", None),
}
_LOUDNESS = ("segments_loudness_max", "segments_loudness_max_time", "segments_loudness_start")
# The shape of one row of each array.
_SEGMENT_ARRAYS = {"segments_timbre": (12,), "segments_pitches": (12,), "segments_start": ()}
_SEGMENT_ARRAYS |= dict.fromkeys(_LOUDNESS, ())
_ARRAYS = _SEGMENT_ARRAYS | {"beats_start": (), "bars_start": ()}
_DATASET_NAMES = {
    "analysis": ["songs", *_ARRAYS],
    "metadata": ["songs", "artist_terms"],
    "musicbrainz": ["songs"],
}

type Song = dict[str, Any]  # A song's fields from all three tables.


def read_songs(file: BinaryIO, size: int) -> Iterator[Track]:
    """Yield each song of an MSD file of `size` bytes, holding only a few megabytes at a time.

    Streams are float32: `timbre` and `chroma` (n_segments, 12); `loudness` (n_segments, 3), as
    the peak in dB, the seconds to that peak and the dB at the start; and the start times in
    seconds of `segments`, `beats` and `bars`. A summary's streams are empty.

    Raises
    ------
    BadFileError
        If the file is not a song file, is damaged or exceeds a limit. An aggregate may raise it
        after some songs. I/O errors of `file` propagate.
    """
    with open_arrays(file, size, _DATASET_NAMES) as datasets:
        arrays = _get_song_arrays(datasets)
        terms = datasets.get("metadata/artist_terms")
        for song, next_song in pairwise(chain(_iter_songs(datasets), [{}])):
            columns = _build_columns(song)
            song_terms = (
                []
                if terms is None
                else _slice_song("artist_terms", terms, song, next_song).tolist()
            )
            columns["terms"] = [text for text in map(_decode_text, song_terms) if text]
            song_arrays = {
                name: _slice_song(name, rows, song, next_song) for name, rows in arrays.items()
            }
            yield Track(columns, _build_streams(song_arrays, columns["track_id"]))


def _iter_songs(datasets: Mapping[str, Rows]) -> Iterator[Song]:
    tables = []
    for group in _DATASET_NAMES:
        table = datasets.get(f"{group}/songs")
        if table is not None and table.dtype.names and len(table.shape) == 1:
            tables.append(table)
        elif group != "musicbrainz":
            raise BadFileError(f"HDF5, but not an MSD song file: it has no table {group}/songs")
    if len({len(table) for table in tables}) > 1:
        raise BadFileError("its song tables differ in length")
    if len(tables[0]) == 0:
        raise BadFileError("its song tables are empty")
    for row in range(len(tables[0])):
        song: Song = {}
        for table in tables:
            song.update(zip(table.dtype.names or (), table[row : row + 1].item(), strict=True))
        yield song


def _get_song_arrays(datasets: Mapping[str, Rows]) -> dict[str, Rows]:
    arrays = {name: datasets[path] for name in _ARRAYS if (path := f"analysis/{name}") in datasets}
    if arrays and (missing := _ARRAYS.keys() - arrays.keys()):
        raise BadFileError(f"the array analysis/{min(missing)} is missing")
    for name, rows in arrays.items():
        if rows.dtype.kind not in "fiu" or (len(rows) and rows.shape[1:] != _ARRAYS[name]):
            raise BadFileError(
                f"analysis/{name} has dtype {rows.dtype} and shape {rows.shape}; expected "
                f"numeric rows of shape {_ARRAYS[name]}"
            )
    return arrays


def _slice_song(name: str, rows: Rows, song: Song, next_song: Song) -> Array:
    """Return a song's slice of the array `name`. `next_song` is empty for the last song."""
    index = f"idx_{name}"
    start, stop = (song[index], next_song[index]) if next_song else (song.get(index, 0), len(rows))
    if not 0 <= start <= stop <= len(rows):
        raise BadFileError(
            f"a song claims rows {start:,} to {stop:,} of {name}, which has {len(rows):,}"
        )
    return rows[start:stop]


def _build_columns(song: Song) -> dict[str, Any]:
    columns: dict[str, Any] = {
        column: _decode_text(song.get(field, b"")) for column, field in _TEXT_FIELDS.items()
    }
    if columns["track_id"] is None:
        raise BadFileError("a song has no track id")
    for column, (field, sentinel) in _NUMBER_FIELDS.items():
        value = song.get(field, math.nan)
        columns[column] = value if math.isfinite(value) and value != sentinel else None
    return columns


def _decode_text(data: bytes) -> str | None:
    """Decode UTF-8, which fields declared as ASCII hold and may truncate inside a character."""
    return str(data, "utf-8", "ignore").strip() or None


def _build_streams(song_arrays: dict[str, Array], track_id: str) -> dict[str, Array]:
    arrays = {
        name: song_arrays.get(name, np.empty(0)).astype(np.float32).reshape(-1, *shape)
        for name, shape in _ARRAYS.items()
    }
    if len({len(arrays[name]) for name in _SEGMENT_ARRAYS}) > 1:
        raise BadFileError(f"the segment arrays of {track_id} differ in length")
    streams = {
        "timbre": arrays["segments_timbre"],
        "chroma": arrays["segments_pitches"],
        "loudness": np.stack([arrays[name] for name in _LOUDNESS], axis=1),
        "segments": arrays["segments_start"],
        "beats": arrays["beats_start"],
        "bars": arrays["bars_start"],
    }
    for name, values in streams.items():
        if not np.isfinite(values).all():
            raise BadFileError(f"the {name} stream of {track_id} has values that are not finite")
    return streams
