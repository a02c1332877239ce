"""`evaluate covers`: the ranks of each query's known covers among all indexed recordings."""

from functools import partial

import numpy as np
import pyarrow as pa

from msdmine.commands.covers.clique_labels import CLIQUE_COLUMN, drop_singletons, hash_cliques
from msdmine.commands.covers.index_reader import (
    CoverIndexReader,
    SearchOptions,
    map_query_tracks,
    open_cover_index,
    resolve_cover_index,
)
from msdmine.core.dataset import sample_keys
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.errors import InputError, UsageError
from msdmine.evaluation.ranking import compute_average_precision, rank_relevant_items
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import Count, FilterOptions, Seed
from msdmine.runtime.planner import Plan, Result
from msdmine.runtime.step_context import StepContext
from msdmine.runtime.track_groups import label_recordings
from msdmine.search.covers.chroma_sequences import CoverFeatures


class Options(FilterOptions, SearchOptions):
    label: str = CLIQUE_COLUMN
    """The column in which the versions of one song have the same value."""
    limit: Count = 5000
    """The maximum number of queries. With more eligible tracks, a random sample is used."""
    seed: Seed = 0
    """The random seed of that sample."""


def plan(context: QueryContext, options: Options) -> Plan:
    resolve_cover_index(context.snapshot)
    if options.label == CLIQUE_COLUMN and CLIQUE_COLUMN not in context.snapshot.tracks.column_names:
        raise InputError(
            "the collection has no cliques; attach a SecondHandSongs list or a table with a "
            f"{CLIQUE_COLUMN!r} column, or name another column with --label"
        )
    if pa.types.is_nested(context.get_column(options.label).type):
        raise UsageError(
            f"--label {options.label} has lists; choose a column with one value per track"
        )
    return Plan(work="Evaluating cover search")


def execute(context: StepContext, options: Options, plan: Plan) -> Result:
    snapshot, reader = context.snapshot, open_cover_index(context)
    recordings, cliques = label_recordings(context), hash_cliques(context.get_column(options.label))
    training_cliques = _find_training_cliques(context, recordings, cliques)
    allowed = reader.to_index_mask(context.evaluate_filter(options.where))
    rows = _select_one_per_recording(reader.track_rows[allowed], recordings, cliques, snapshot.keys)
    is_candidate = snapshot.rows_to_mask(rows)
    cliques = drop_singletons(np.where(is_candidate, cliques, -1))
    is_training = np.isin(cliques, training_cliques)
    eligible_rows = np.flatnonzero((cliques >= 0) & ~is_training)
    if len(eligible_rows) == 0:
        raise InputError(
            f"no two indexed recordings{_format_filter(options)} share a value of "
            f"{options.label!r}, apart from the index's training cliques; attach more cliques"
        )
    is_sampled = sample_keys(snapshot.keys[eligible_rows], options.limit, options.seed)
    query_rows = eligible_rows[is_sampled]

    rank = partial(_rank_covers, reader, options, reader.to_index_mask(is_candidate), cliques)
    results = map_query_tracks(context, snapshot.rows_to_mask(query_rows), rank, "Ranking covers")
    ranks, shortlisted_counts = zip(*results, strict=True)
    shortlist_recall = sum(shortlisted_counts) / sum(map(len, ranks))
    n_training_cliques = len(np.unique(cliques[is_training]))
    return {
        "method": options.method,
        "tracks": len(rows),
        "queries": len(query_rows),
        "cliques": len(np.unique(cliques[query_rows])),
        "learned_cliques": n_training_cliques,
        "map": float(np.mean(list(map(compute_average_precision, ranks)))),
        "average_rank": float(np.concatenate(ranks).mean()),
        "first_is_cover": float(np.mean([query_ranks[0] == 1 for query_ranks in ranks])),
        "shortlist_recall": shortlist_recall if options.method == "funnel" else None,
        "where": options.where,
        "protocol": _format_protocol(options, len(rows), len(eligible_rows), n_training_cliques),
    }


def _find_training_cliques(context: QueryContext, recordings: Array, cliques: Array) -> Array:
    """Return the ids of the cliques that contain a training track of the index, or a copy."""
    snapshot = context.snapshot
    rows = snapshot.find_rows(snapshot.load(resolve_cover_index(snapshot).files["learned"]))
    return np.unique(cliques[np.isin(recordings, recordings[rows[rows >= 0]]) & (cliques >= 0)])


def _select_one_per_recording(rows: Array, recordings: Array, cliques: Array, keys: Array) -> Array:
    """Return one of `rows` per recording, preferring a track that has a clique."""
    rows = rows[np.lexsort((keys[rows], cliques[rows] < 0))]
    return rows[np.unique(recordings[rows], return_index=True)[1]]


def _rank_covers(
    reader: CoverIndexReader,
    options: Options,
    allowed: Array,
    cliques: Array,
    query: CoverFeatures,
    track_row: int,
) -> tuple[Array, int]:
    """Return the ranks of the query's covers, and how many of them were shortlisted."""
    allowed = allowed & (reader.track_rows != track_row)
    is_cover = allowed & (cliques[reader.track_rows] == cliques[track_row])
    scores, shortlist = reader.create_cascade(options).score_all_rows(query, allowed)
    return rank_relevant_items(scores, is_cover), int(is_cover[shortlist].sum())


def _format_filter(options: Options) -> str:
    return f" that pass the filter {options.where!r}" if options.where else ""


def _format_protocol(
    options: Options, n_recordings: int, n_eligible: int, n_training_cliques: int
) -> str:
    queries = f"the {n_eligible:,} with a cover by {options.label!r}"
    if n_eligible > options.limit:
        queries = f"a sample of {options.limit:,} (seed {options.seed}) of {queries}"
    if n_training_cliques:
        queries += f", outside the index's {format_count(n_training_cliques, 'training clique')}"
    return (
        f"Candidates: {n_recordings:,} indexed recordings{_format_filter(options)}, one track of "
        f"each. Queries: {queries}. Each query ranks all other candidates."
    )
