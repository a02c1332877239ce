"""Resolving the arguments of `playlist` to tracks, albums and artists."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from msdmine.core.arrow import to_numpy
from msdmine.core.library_paths import DISC_DIRECTORY
from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.filters.text_search import MatchQuality, search_tracks, select_best_match
from msdmine.io.locations import to_absolute, to_printable
from msdmine.runtime.artifacts.similarity_index import SimilarityIndexReader
from msdmine.runtime.artist_keys import normalize_artist_name, read_artist_keys
from msdmine.runtime.context import QueryContext
from msdmine.runtime.queries import is_file_argument, resolve_queries
from msdmine.store.snapshot import Snapshot

_PATH_IN_ALBUM = re.compile(rf"(?:/{DISC_DIRECTORY})?/[^/]*$")
_MAX_LISTED_ARTISTS = 5


class Seed(NamedTuple):
    """The rows of a track or a group of tracks, with their (n_rows, n_dimensions) vectors.

    A file that is not in the collection has the row -1, and its columns in `file_record`.
    """

    rows: Array
    vectors: Array
    file_record: dict[str, Any] | None = None


def resolve_seed(context: QueryContext, reader: SimilarityIndexReader, argument: str) -> Seed:
    """Return the tracks that `argument` names, or raise `InputError`."""
    try:
        rows = _find_group_rows(context, argument)
        if not len(rows):
            return _resolve_track(context, reader, argument)
        vectors = reader.load_vectors(context, rows)
        if not (has_vector := vectors.any(axis=1)).any():
            raise InputError("all of its tracks are silent or have no value")
        return Seed(rows[has_vector], vectors[has_vector])
    except InputError as error:
        raise InputError(f"{to_printable(argument)}: {error}") from None


def _resolve_track(context: QueryContext, reader: SimilarityIndexReader, argument: str) -> Seed:
    streams = reader.list_query_streams(context.snapshot)
    query = next(resolve_queries(context, [argument], streams=streams), None)
    if query is None:
        raise InputError(context.failures.pop().removeprefix(f"{to_printable(argument)}: "))
    vectors = reader.embed_query(query)[None]
    if query.track is None:
        return Seed(np.array([query.row]), vectors)
    rows = context.snapshot.find_rows(query.batch.keys)
    record = {**query.track.columns, "track_id": None, "source": to_printable(query.path)}
    return Seed(rows, vectors, record if rows[0] < 0 else None)


def _find_group_rows(context: QueryContext, argument: str) -> Array:
    """Return the ascending rows of an artist, album or directory; none if a track is meant."""
    snapshot, no_rows = context.snapshot, np.empty(0, np.int64)
    if snapshot.find_rows_by_id([argument])[0] >= 0 or is_file_argument(context, argument):
        return no_rows
    kind, separator, name = argument.partition(":")
    if separator and kind in _GROUP_FILTERS:
        if not len(rows := _find_named_rows(snapshot, kind, name)):
            raise InputError(f"no {kind} has this name")
        return rows
    if len(rows := _find_named_rows(snapshot, "artist", argument)):
        return rows
    matches = search_tracks(snapshot.tracks["_words"], argument, 2)
    if select_best_match(matches) is not None and matches[0][1] >= MatchQuality.TITLE:
        return no_rows
    if len(rows := _find_named_rows(snapshot, "album", argument)):
        return rows
    if not (argument and context.allows_files):
        return no_rows
    prefix = f"{to_printable(to_absolute(argument))}/"
    return np.flatnonzero(to_numpy(pc.starts_with(snapshot.tracks["source"], prefix)))


def _find_named_rows(snapshot: Snapshot, kind: str, name: str) -> Array:
    matches = search_tracks(snapshot.tracks["_words"], name, len(snapshot))
    rows = np.array(sorted(row for row, _ in matches), np.int64)
    return _GROUP_FILTERS[kind](snapshot, rows, normalize_artist_name(name)) if matches else rows


def _filter_by_artist(snapshot: Snapshot, rows: Array, name: str) -> Array:
    artist_keys = read_artist_keys(snapshot.tracks, rows)
    return rows[[any(value == name for _, value in keys) for keys in artist_keys]]


def _filter_by_album(snapshot: Snapshot, rows: Array, name: str) -> Array:
    """Match `name` with "album" or "artist album". An untagged file's album is its directory."""
    records = snapshot.get_records(rows, ["album", "album_artist", "artist", "source"])
    matching_rows, artists, directories = list[int](), set[str](), set[str]()
    for row, record in zip(rows.tolist(), records, strict=True):
        directory = _PATH_IN_ALBUM.sub("", record["source"])
        parent, _, directory_name = directory.rpartition("/")
        album = record["album"] or directory_name
        credits = [record["album_artist"], record["artist"], parent.rpartition("/")[2]]
        credited = [normalize_artist_name(str(credit)) for credit in credits if credit]
        prefixed = (prefix + normalize_artist_name(album) for prefix in ["", *credited])
        if name in prefixed or name in (normalize_artist_name(f"{c} {album}") for c in credited):
            matching_rows.append(row)
            artists.update(credited[:1])
            directories.add(directory)
    # A compilation has several artists in one directory, and a copied album has the reverse.
    if len(artists) > 1 and len(directories) > 1:
        examples = ", ".join(sorted(artists)[:_MAX_LISTED_ARTISTS])
        raise InputError(f"several albums match; put the artist ({examples}) before the album")
    return np.array(matching_rows, np.int64)


_GROUP_FILTERS = {"artist": _filter_by_artist, "album": _filter_by_album}
