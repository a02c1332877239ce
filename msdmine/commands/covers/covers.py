"""`covers`: other versions of a song, for some queries or for the whole collection."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from msdmine.commands.covers.index_reader import (
    CoverIndexReader,
    SearchOptions,
    map_query_tracks,
    open_cover_index,
)
from msdmine.core.arrow import from_numpy, from_strings
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.runtime.context import TRACK_COLUMNS, QueryContext
from msdmine.runtime.options import Count, FilterOptions, QueryOptions
from msdmine.runtime.queries import list_query_arguments, resolve_queries
from msdmine.search.covers.cascade import ALIGNING_METHODS
from msdmine.search.covers.chroma_sequences import INPUT_REQUIREMENT, CoverFeatures
from msdmine.search.covers.cliques import find_cliques, get_default_clique_score

_TIME_COLUMNS = ("query_start_s", "query_end_s", "start_s", "end_s")
_MATCH_DTYPE = np.dtype(
    [(name, "i4") for name in ("query", "rank", "track_row", "transposition")]
    + [(name, "f8") for name in ("score", *_TIME_COLUMNS)]
    + [("is_clique_edge", "?")]
)
_NO_MATCHES = np.empty(0, _MATCH_DTYPE)


class Options(QueryOptions, FilterOptions, SearchOptions):
    k: Count = 10
    """The number of recordings to list for each query."""
    min_score: float | None = None
    """Omit lower scores. Those of funnel are in standard deviations above chance."""
    clique_score: float | None = None
    """With --all: the minimum score within a clique. Default: 3, rising to 11 for 10^6 tracks."""
    cliques: bool = False
    """With --all: list the members of each clique instead of each track's covers."""

    @property
    def uses_alignment(self) -> bool:
        return self.method in ALIGNING_METHODS

    @model_validator(mode="after")
    def _check_clique_options(self) -> Self:
        if (self.cliques or self.clique_score is not None) and not (
            self.all and self.uses_alignment
        ):
            flag = "--cliques" if self.cliques else "--clique-score"
            raise ValueError(f"{flag} needs --all, and --method funnel or alignment")
        return self


@dataclass(frozen=True)
class _CoverSearch:
    """The picklable inputs of a search. `allowed` is a mask of index rows."""

    reader: CoverIndexReader
    options: Options
    allowed: Array
    clique_score: float | None

    def find_matches(self, query: CoverFeatures, track_row: int) -> Array:
        """Return `_MATCH_DTYPE` records. `track_row` is the query's row, or -1 for a new file."""
        reader, options = self.reader, self.options
        cascade = reader.create_cascade(options)
        matches = cascade.search(query, options.k, self.allowed & (reader.track_rows != track_row))
        if options.min_score is not None:
            matches = [match for match in matches if match.score >= options.min_score]
        records = np.zeros(len(matches), _MATCH_DTYPE)
        records["query"], records["rank"] = track_row, np.arange(1, len(matches) + 1)
        for record, match in zip(records, matches, strict=True):
            record["track_row"], record["score"] = reader.track_rows[match.row], match.score
            if alignment := match.alignment:
                (chords,) = reader.read_chords(np.array([match.row]))
                query_span_s = query.chords.get_span_s(*alignment.query_span)
                times_s = *query_span_s, *chords.get_span_s(*alignment.reference_span)
                record["transposition"] = alignment.transposition
                for name, time_s in zip(_TIME_COLUMNS, times_s, strict=True):
                    record[name] = round(time_s, 1)
                if self.clique_score is not None and match.score >= self.clique_score:
                    record["is_clique_edge"] = cascade.is_directional(query, match)
        return records


def run(context: QueryContext, options: Options) -> pa.Table:
    arguments = [] if options.all else list_query_arguments(context, options)
    snapshot, reader = context.snapshot, open_cover_index(context)
    allowed = reader.to_index_mask(context.evaluate_filter(options.where))
    clique_score = options.clique_score
    if options.all and clique_score is None:
        clique_score = get_default_clique_score(len(snapshot))
    search = _CoverSearch(reader, options, allowed, clique_score)
    if options.all:
        return _search_all_tracks(context, search)
    query_names: list[str] = []
    parts = [_NO_MATCHES]
    for query in resolve_queries(context, arguments, any_kind=True):
        features = CoverFeatures.from_batch(query.batch, 0)
        if len(features.chroma) == 0:
            reason = f"a cover search needs {INPUT_REQUIREMENT}; give a longer recording"
            context.fail_query(query.text, reason)
            continue
        parts.append(search.find_matches(features, snapshot.find_rows(query.batch.keys)[0]))
        parts[-1]["query"] = len(query_names)
        query_names.append(query.text)
    return _build_table(context, from_strings(query_names), np.concatenate(parts), options)


def _search_all_tracks(context: QueryContext, search: _CoverSearch) -> pa.Table:
    from msdmine.runtime.track_groups import label_recordings

    tracks, all_tracks = context.snapshot.tracks, context.evaluate_filter(None)
    parts = map_query_tracks(context, all_tracks, search.find_matches, "Finding covers")
    matches = np.concatenate([_NO_MATCHES, *parts])
    table = _build_table(context, tracks["track_id"], matches, search.options)
    if not search.options.uses_alignment:
        return table
    edges = matches[matches["is_clique_edge"]]
    cliques = find_cliques(edges["query"], edges["track_row"], label_recordings(context))
    members = np.flatnonzero(cliques)
    context.log_progress(
        f"{format_count(len(members), 'track')} in {format_count(cliques.max(), 'clique')}"
    )
    if search.options.cliques:
        members = members[np.argsort(cliques[members], kind="stable")]
        member_table = tracks.select(TRACK_COLUMNS).take(from_numpy(members))
        return member_table.add_column(0, "clique", from_numpy(cliques[members]))
    query_cliques = cliques[matches["query"]]
    is_shared = (query_cliques > 0) & (query_cliques == cliques[matches["track_row"]])
    return table.append_column("clique", from_numpy(query_cliques, valid=is_shared))


def _build_table(
    context: QueryContext, query_names: pa.Array | pa.ChunkedArray, matches: Array, options: Options
) -> pa.Table:
    columns = {"query": query_names.take(from_numpy(matches["query"]))}
    columns["rank"] = from_numpy(matches["rank"])
    for name in TRACK_COLUMNS:
        columns[name] = context.snapshot.tracks[name].take(from_numpy(matches["track_row"]))
    alignment_columns = ("transposition", *_TIME_COLUMNS) if options.uses_alignment else ()
    for name in ("score", *alignment_columns):
        columns[name] = from_numpy(matches[name])
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))
