"""`recommend`: the items that a user should play next, or that continue a playlist."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from msdmine.commands.recommendation.index_reader import (
    PLAY_INDEX,
    RecommenderReader,
    open_recommender,
)
from msdmine.commands.recommendation.tasks import map_users
from msdmine.core.arrow import from_indices, from_numpy, from_strings, to_numpy
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.errors import InputError, UsageError
from msdmine.io.locations import read_lines, to_printable
from msdmine.runtime.context import TRACK_COLUMNS, QueryContext
from msdmine.runtime.options import Count, FilterOptions, Location, QueryOptions, Strings
from msdmine.runtime.output import Rows
from msdmine.runtime.queries import Query, list_query_arguments, resolve_queries
from msdmine.search.recommend.interactions import Interactions
from msdmine.search.recommend.lists import ListBuilder, RecommendationLists

_DEFAULT_UNPLAYED_FRACTION = 0.1
_MAX_ROWS = 12_000_000
_MAX_PLAIN_ROWS = 200_000  # Larger results are dictionary-encoded.
_MAX_LISTS_WITHOUT_JIT = 10
_PROXY_SEEDS_PER_FILE = 3


class Options(QueryOptions, FilterOptions):
    query: Strings = []
    """The playlist to continue: track ids, item ids, files, or words of an artist and title."""
    queries: Location | None = None
    """A text file with further entries of the playlist, one per line."""
    user: Strings = []
    """A user id. Each user gets a separate list."""
    users: Location | None = None
    """A text file with one user id per line."""
    all: bool = False
    """Build a list for every user."""
    k: Count = 10
    """The length of each list."""
    where: str | None = None
    """Recommend only tracks of the collection that pass this filter."""
    unplayed: float = Field(_DEFAULT_UNPLAYED_FRACTION, ge=0, le=1)
    """The fraction of each list for tracks without plays, found by sound, tags and lyrics."""

    @model_validator(mode="after")
    def _check_one_query_kind(self) -> Self:
        if sum(map(bool, [self.query or self.queries, self.user or self.users, self.all])) != 1:
            raise ValueError("give one of: tracks to continue, --user ID, or --all")
        return self


@dataclass(frozen=True)
class _Request:
    """The picklable inputs of list building."""

    reader: RecommenderReader
    allowed_entries: Array
    options: Options

    def create_builder(self, *, use_jit: bool = False) -> ListBuilder:
        return self.reader.create_list_builder(
            self.allowed_entries, requires_track=self.options.where is not None, use_jit=use_jit
        )

    def build_lists(self, interactions: Interactions) -> RecommendationLists:
        builder = self.create_builder(use_jit=len(interactions) > _MAX_LISTS_WITHOUT_JIT)
        return builder.build_lists(interactions, self.options.k, self.options.unplayed)

    def build_user_lists(self, users: Array) -> RecommendationLists:
        return self.build_lists(self.reader.interactions.select_users(users))


def run(context: QueryContext, options: Options) -> Rows:
    reader = open_recommender(context)
    if options.unplayed not in (0, _DEFAULT_UNPLAYED_FRACTION) and not reader.has_content_index:
        raise UsageError(
            f"--unplayed is {options.unplayed:g}, but the index has no sound, tags or lyrics of "
            f"tracks; run `msdmine index`, then `{PLAY_INDEX.build_command}`"
        )
    request = _Request(
        reader, reader.to_entry_mask(context.evaluate_filter(options.where)), options
    )
    if options.query or options.queries:
        arguments = list_query_arguments(context, options)
        seeds = _resolve_seeds(context, reader, arguments)
        query_names = from_strings([" + ".join(map(to_printable, arguments))])
        playlist = Interactions(np.array([0, len(seeds)]), seeds, np.ones(len(seeds), "f4"), 0)
        parts = [request.build_lists(playlist)] if len(seeds) else []
    else:
        query_names, users = _resolve_users(context, reader, options)
        list_length = min(options.k, len(reader.item_ids) + len(reader.track_rows))
        if len(users) * list_length > _MAX_ROWS:
            raise UsageError(
                f"-k {options.k} for {format_count(len(users), 'user')} exceeds the limit of "
                f"{_MAX_ROWS:,} rows; lower -k, or select fewer users with --users FILE"
            )
        parts = map_users(context, request.build_user_lists, users, "Recommending")
    if not parts:
        return []
    return _build_table(context, request, query_names, RecommendationLists.from_parts(parts))


def _resolve_users(
    context: QueryContext, reader: RecommenderReader, options: Options
) -> tuple[pa.Array, Array]:
    """Return the ids and indices of the requested users, and record unknown ones as failures."""
    user_ids = reader.user_ids
    if options.all:
        return user_ids, np.arange(len(user_ids))
    lines = read_lines(options.users, context.source_options) if options.users else []
    requested_ids = [to_printable(text.strip()) for text in (*options.user, *lines)]
    users = _find_ids(requested_ids, user_ids)
    for i in np.flatnonzero(users < 0):
        reason = f"no user has this id; an example of an id is {user_ids[0].as_py()!r}"
        context.fail_query(requested_ids[i], reason)
    return user_ids.take(from_numpy(users[users >= 0])), users[users >= 0]


def _find_ids(requested_ids: list[str], all_ids: pa.Array) -> Array:
    """Return each index in `all_ids`, or -1. Hashing only the few `requested_ids` is far faster."""
    matches = np.flatnonzero(to_numpy(pc.is_in(all_ids, from_strings(requested_ids))))
    matching_ids = all_ids.take(from_numpy(matches)).to_pylist()
    indices = dict(zip(matching_ids, matches.tolist(), strict=True))
    return np.array([indices.get(text, -1) for text in requested_ids], np.int64)


def _resolve_seeds(context: QueryContext, reader: RecommenderReader, arguments: list[str]) -> Array:
    """Convert item ids and track queries to seeds, numbered as `ListBuilder` expects."""
    items = _find_ids(arguments, reader.item_ids)
    seeds = items[items >= 0].tolist()
    track_arguments = [text for text, item in zip(arguments, items, strict=True) if item < 0]
    for query in resolve_queries(context, track_arguments):
        try:
            entries = _find_seed_entries(context, reader, query)
        except InputError as error:
            context.fail_query(query.text, error)
        else:
            items = reader.track_items[entries]
            seeds += np.where(items >= 0, items, len(reader.item_ids) + entries).tolist()
    return np.unique(np.array(seeds, np.int64))


def _find_seed_entries(context: QueryContext, reader: RecommenderReader, query: Query) -> Array:
    """Return the index entry of the query's track, or those of a new file's nearest tracks."""
    snapshot = context.snapshot
    rows = snapshot.find_rows(query.batch.keys) if query.row is None else np.array([query.row])
    if rows[0] < 0:
        from msdmine.runtime.artifacts.similarity_index import find_nearest_rows

        rows = find_nearest_rows(context, query, _PROXY_SEEDS_PER_FILE)
        context.log_progress(f"{query.text} is not in the collection; using its nearest tracks")
    if not len(entries := np.flatnonzero(np.isin(reader.track_rows, rows))):
        raise InputError(f"the index lacks this track; run `{PLAY_INDEX.build_command}`")
    return entries


def _build_table(
    context: QueryContext, request: _Request, query_names: pa.Array, lists: RecommendationLists
) -> pa.Table:
    reader, builder = request.reader, request.create_builder()
    tracks = context.snapshot.tracks.select(TRACK_COLUMNS)

    def describe_entries(entries: Array) -> pa.Table:
        rows = np.append(reader.track_rows, -1)[builder.get_tracks(entries)]
        items = np.concatenate([np.arange(builder.n_items), builder.track_items])[entries]
        item_ids = reader.item_ids.take(from_indices(items))
        return tracks.take(from_indices(rows)).append_column("item", item_ids)

    # `--all` returns millions of rows, so each distinct entry is described only once.
    entries, entry_indices = np.unique(lists.entries, return_inverse=True)
    entry_table = describe_entries(entries)
    is_seed = lists.supporting_seeds >= 0
    seeds, seed_indices = np.unique(lists.supporting_seeds[is_seed], return_inverse=True)
    seed_ids = pc.coalesce(*describe_entries(seeds).select(["track_id", "item"]).columns)
    seed_counts = is_seed.sum(axis=1)
    seed_offsets = from_numpy(np.concatenate([[0], np.cumsum(seed_counts)]).astype(np.int32))
    list_starts = (np.cumsum(lists.lengths) - lists.lengths).repeat(lists.lengths)
    take = partial(_take_values, as_dictionary=len(lists.entries) > _MAX_PLAIN_ROWS)
    columns = {
        "query": take(query_names, np.arange(len(query_names)).repeat(lists.lengths)),
        "rank": from_numpy(np.arange(1, len(lists.entries) + 1) - list_starts),
        **{name: take(entry_table[name], entry_indices) for name in entry_table.column_names},
        "score": from_numpy(lists.scores, valid=~np.isnan(lists.scores)),
        "via": take(
            from_strings(["popularity", "plays", "likeness"]),
            np.where(lists.is_content_based, 2, seed_counts > 0),
        ),
        "because": pa.ListArray.from_arrays(seed_offsets, _take_values(seed_ids, seed_indices)),
    }
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))


def _take_values(
    values: pa.Array | pa.ChunkedArray, indices: Array, *, as_dictionary: bool = False
) -> pa.Array:
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    return (values.dictionary_encode() if as_dictionary else values).take(from_numpy(indices))
