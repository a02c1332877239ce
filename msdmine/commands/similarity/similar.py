"""`similar`: the tracks that sound most like a track, a file, or a blend of several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import model_validator

from msdmine.commands.similarity.codebook_selection import check_codebook_option
from msdmine.core.arrow import from_numpy, from_strings
from msdmine.core.ragged import Array, Ragged
from msdmine.errors import InputError
from msdmine.runtime.artifacts.similarity_index import (
    DEFAULT_ASPECT,
    Aspect,
    SimilarityIndexReader,
    open_similarity_index,
)
from msdmine.runtime.artist_keys import read_artist_keys
from msdmine.runtime.context import TRACK_COLUMNS, QueryContext
from msdmine.runtime.options import Count, Name, QueryOptions
from msdmine.runtime.queries import list_query_arguments, resolve_queries
from msdmine.runtime.recording_keys import read_recording_keys
from msdmine.runtime.row_mapping import RowMapping
from msdmine.search.index import VectorIndex
from msdmine.search.neighbors import NeighborList, NeighborRanker, TrackMetadata
from msdmine.store.files import FileReference

_QUERIES_PER_TASK = 2048


class Options(QueryOptions):
    k: Count = 10
    """The number of tracks in each list."""
    where: str | None = None
    """List only tracks that pass this filter, such as "year >= 1990"."""
    by: Aspect = DEFAULT_ASPECT
    """Compare the whole sound, one aspect of it, or any stream by name."""
    model: Name | None = None
    """For --by histogram: the codebook, if there are several."""
    text: str | None = None
    """Search by a description, such as "calm piano". The embedding needs a text encoder."""
    blend: bool = False
    """Return one list for all queries together."""
    raw: bool = False
    """Return the unfiltered ranking, with duplicates and any number of tracks per artist."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.text is not None and (
            self.query or self.queries or self.all or self.blend or self.by != DEFAULT_ASPECT
        ):
            raise ValueError("--text cannot be combined with queries, --all, --blend or --by")
        if self.blend and self.all:
            raise ValueError("--blend needs queries, not --all")
        check_codebook_option(self.model, [self.by], "--by")
        return self


class _PackedLists(NamedTuple):
    """Each list's rows of the track table, and the concatenated scores of all lists."""

    rows: Ragged
    scores: Array


@dataclass(frozen=True)
class _NeighborSearch:
    """The state of a search. A worker receives `index` and `tracks` as file references."""

    index: VectorIndex | FileReference
    tracks: pa.Table | FileReference
    mapping: RowMapping
    allowed_entries: NDArray[np.bool_] | None
    k: int
    raw: bool

    def create_ranker(self) -> NeighborRanker:
        index, tracks = (
            value.load() if isinstance(value, FileReference) else value
            for value in (self.index, self.tracks)
        )
        get_metadata = None if self.raw else partial(self._get_metadata, tracks, {})
        return NeighborRanker(index, self.k, self.allowed_entries, get_metadata)

    def search_entries(self, entries: Array) -> _PackedLists:
        """List the neighbors of indexed tracks."""
        return self.search_vectors(self.create_ranker().index.vectors[entries], entries)

    def search_vectors(self, seeds: Array, seed_entries: Array) -> _PackedLists:
        """List the neighbors of each seed vector. A silent track gets an empty list."""
        is_audible = seeds.any(axis=1)
        lists = self.create_ranker().find_neighbors(seeds[is_audible], seed_entries[is_audible])
        rows, scores = self.pack_lists(lists)
        lengths = np.zeros(len(seeds), np.int64)
        lengths[is_audible] = rows.lengths
        return _PackedLists(Ragged.from_lengths(rows.values, lengths), scores)

    def pack_lists(self, lists: Sequence[NeighborList]) -> _PackedLists:
        entries = np.concatenate([np.empty(0, np.int64), *(item.rows for item in lists)])
        scores = np.concatenate([np.empty(0), *(item.scores for item in lists)])
        lengths = np.array([len(item.rows) for item in lists], np.int64)
        rows = self.mapping.to_track_rows(entries)
        return _PackedLists(Ragged.from_lengths(rows, lengths), scores)

    def _get_metadata(
        self, tracks: pa.Table, cache: dict[int, TrackMetadata], entries: Array
    ) -> list[TrackMetadata]:
        """Return the metadata of `entries`. Lists share many candidates, hence the `cache`."""
        requested = entries.tolist()
        uncached = list(set(requested).difference(cache))
        # Only the placeholder for an unindexed seed can map to row -1, and it is never read.
        rows = np.maximum(self.mapping.to_track_rows(np.array(uncached, np.int64)), 0)
        cache.update(zip(uncached, read_track_metadata(tracks, rows), strict=True))
        return list(map(cache.__getitem__, requested))


def run(context: QueryContext, options: Options) -> pa.Table:
    if options.text is not None:
        return _search_text(context, options, options.text)
    arguments = [] if options.all else list_query_arguments(context, options)
    mask = None if options.where is None else context.evaluate_filter(options.where)
    reader = open_similarity_index(context, options.by, options.model)
    reader.warn_if_outdated(context)
    tracks, allowed = context.snapshot.tracks, reader.select_entries(context, mask)
    search = _NeighborSearch(reader.index, tracks, reader.mapping, allowed, options.k, options.raw)
    if options.all:
        return _search_all_tracks(context, reader, search)
    names, seeds, seed_entries = _resolve_seeds(context, reader, arguments)
    if options.blend and names:
        names = [" + ".join(names)]
        blended = search.create_ranker().find_blended_neighbors(seeds, seed_entries)
        lists = search.pack_lists([blended])
    else:
        lists = search.search_vectors(seeds, seed_entries)
    return _build_table(tracks, from_strings(names), lists)


def _search_text(context: QueryContext, options: Options, text: str) -> pa.Table:
    from msdmine.commands.similarity.text_query import rank_by_text

    mask = None if options.where is None else context.evaluate_filter(options.where)
    rows, scores = rank_by_text(context, text, mask, options.k)
    lists = _PackedLists(Ragged.from_arrays([rows]), scores)
    return _build_table(context.snapshot.tracks, from_strings([text]), lists)


def _resolve_seeds(
    context: QueryContext, reader: SimilarityIndexReader, arguments: Sequence[str]
) -> tuple[list[str], Array, Array]:
    """Return the names, vectors and index entries (or -1) of the queries that have an answer."""
    names, vectors, entries = [], [], []
    streams = reader.list_query_streams(context.snapshot)
    for query in resolve_queries(context, arguments, streams=streams):
        try:
            vectors.append(reader.embed_query(query))
        except InputError as error:
            context.fail_query(query.text, error)
            continue
        # A file that is one of the collection's tracks must not list that track either.
        row = context.snapshot.find_rows(query.batch.keys)[0] if query.row is None else query.row
        entries.append(-1 if row < 0 else int(reader.mapping.to_entries(np.array(row))))
        names.append(query.text)
    shape = len(names), reader.index.vectors.shape[1]
    return names, np.array(vectors, np.float32).reshape(shape), np.array(entries, np.int64)


def _search_all_tracks(
    context: QueryContext, reader: SimilarityIndexReader, search: _NeighborSearch
) -> pa.Table:
    snapshot = context.snapshot
    entries = reader.mapping.to_entries(np.arange(len(snapshot)))
    remote_search = replace(
        search,
        index=reader.get_index_reference(snapshot),
        tracks=snapshot.get_reference(snapshot.manifest.files["catalog"]),
        mapping=RowMapping(reader.mapping.track_rows),  # Workers need only this direction.
    )
    indexed_rows = np.flatnonzero(entries >= 0)
    splits = range(_QUERIES_PER_TASK, len(indexed_rows), _QUERIES_PER_TASK)
    row_groups = np.split(indexed_rows, splits)
    results = context.executor.map(
        remote_search.search_entries,
        [entries[rows] for rows in row_groups],
        "Finding neighbors",
        weights=[len(rows) for rows in row_groups],
    )
    if len(unindexed_rows := np.flatnonzero(entries < 0)):
        row_groups.append(unindexed_rows)
        seeds = reader.load_vectors(context, unindexed_rows)
        results.append(search.search_vectors(seeds, entries[unindexed_rows]))
    return pa.concat_tables(
        _build_table(snapshot.tracks, snapshot.tracks["track_id"].take(from_numpy(rows)), lists)
        for rows, lists in zip(row_groups, results, strict=True)
    )


def _build_table(tracks: pa.Table, query_names: pa.Array, lists: _PackedLists) -> pa.Table:
    rows, scores = lists
    query_indices = np.repeat(np.arange(len(rows)), rows.lengths)
    ranks = np.arange(1, len(query_indices) + 1) - rows.starts[query_indices]
    columns = [
        query_names.take(from_numpy(query_indices)),
        from_numpy(ranks),
        *tracks.select(TRACK_COLUMNS).take(from_numpy(rows.values)).columns,
        from_numpy(scores.round(6)),
    ]
    return pa.Table.from_arrays(columns, names=["query", "rank", *TRACK_COLUMNS, "score"])


def read_track_metadata(tracks: pa.Table, rows: Array) -> list[TrackMetadata]:
    texts = tracks["_words"].take(from_numpy(rows)).to_pylist()
    columns = [read_artist_keys(tracks, rows), texts, read_recording_keys(tracks, rows)]
    metadata = []
    for artist_keys, text, recording_keys in zip(*columns, strict=True):
        normalized_artist, normalized_title, *_ = text.split("|")
        name = f"{normalized_artist}|{normalized_title}"
        has_name = artist_keys and normalized_artist.strip() and normalized_title.strip()
        metadata.append(TrackMetadata(artist_keys, recording_keys, name if has_name else None))
    return metadata
