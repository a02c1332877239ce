"""`identify`: the recordings that occur in a clip or a long recording, and where."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from msdmine.commands.fingerprinting.fingerprint_reader import (
    FINGERPRINT_INDEX,
    FingerprintReader,
    open_fingerprint_index,
)
from msdmine.commands.fingerprinting.result_rows import ensure_columns
from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array
from msdmine.features.landmarks import Landmarks
from msdmine.features.streams import FINGERPRINTS
from msdmine.runtime.context import TRACK_COLUMNS, QueryContext
from msdmine.runtime.options import Count, FilterOptions, QueryOptions
from msdmine.runtime.output import Rows
from msdmine.runtime.queries import list_query_arguments, resolve_queries
from msdmine.search.recordings.fingerprints import Match

LOGS_EMPTY_RESULT = True  # It names each query without a match, so the CLI adds no message.

_MATCH_COLUMNS = ("score", "confidence", "offset_s", "query_start_s", "query_end_s")


class Options(QueryOptions, FilterOptions):
    k: Count | None = None
    """The maximum number of matches for each query. Default: all."""


def run(context: QueryContext, options: Options) -> Rows:
    arguments, reader = list_query_arguments(context, options), open_fingerprint_index(context)
    allowed = reader.track_rows >= 0
    allowed[allowed] = context.evaluate_filter(options.where)[reader.track_rows[allowed]]
    search = _search_all_tracks if options.all else _search_queries
    rows = [
        row
        for query_name, matches in search(context, reader, allowed, arguments)
        for row in _build_rows(context, reader, query_name, matches[: options.k])
    ]
    return ensure_columns(rows, ["query", "rank", *TRACK_COLUMNS, *_MATCH_COLUMNS])


def _search_queries(
    context: QueryContext, reader: FingerprintReader, allowed: Array, arguments: list[str]
) -> Iterator[tuple[str, list[Match]]]:
    for query in resolve_queries(context, arguments, streams=[FINGERPRINTS.name], timbre_only=True):
        if not query.batch.has_fresh_stream(FINGERPRINTS.name, FINGERPRINTS.key):
            reason = f"this track has no fingerprints; run `{FINGERPRINT_INDEX.build_command}`"
            context.fail_query(query.text, reason)
            continue
        (stream,) = query.batch[FINGERPRINTS.name]
        matches = _find_matches(reader, allowed, stream, -1 if query.row is None else query.row)
        if not matches:
            context.log_progress(f"{query.text}: no match")
        yield query.text, matches


def _search_all_tracks(
    context: QueryContext, reader: FingerprintReader, allowed: Array, track_ids: list[str]
) -> Iterator[tuple[str, list[Match]]]:
    dataset = context.get_dataset().with_column("row", np.arange(len(track_ids)))
    parts = dataset.map(partial(_search_batch, reader, allowed), title="Identifying")
    track_matches = [matches for part in parts for matches in part]
    if not any(track_matches):
        context.log_progress("No match.")
    return zip(track_ids, track_matches, strict=True)


def _search_batch(reader: FingerprintReader, allowed: Array, batch: Batch) -> list[list[Match]]:
    if not batch.has_fresh_stream(FINGERPRINTS.name, FINGERPRINTS.key):
        return [[] for _ in range(len(batch))]
    tracks = zip(batch[FINGERPRINTS.name], batch.columns["row"].tolist(), strict=True)
    return [_find_matches(reader, allowed, stream, row) for stream, row in tracks]


def _find_matches(
    reader: FingerprintReader, allowed: Array, stream: Array, excluded_row: int
) -> list[Match]:
    allowed = allowed & (reader.track_rows != excluded_row)
    return reader.index.identify_recordings(Landmarks.from_stream(stream), allowed)


def _build_rows(
    context: QueryContext, reader: FingerprintReader, query_name: str, matches: list[Match]
) -> Iterator[dict[str, Any]]:
    track_rows = [reader.track_rows[match.recording] for match in matches]
    tracks = context.snapshot.get_records(track_rows, TRACK_COLUMNS)
    for rank, (match, track) in enumerate(zip(matches, tracks, strict=True), 1):
        frames = match.offset, match.span.first_frame, match.span.last_frame
        times_s = (round(frame / reader.frame_rate_hz, 2) for frame in frames)
        values = round(match.span.score, 1), round(match.confidence, 3), *times_s
        match_columns = dict(zip(_MATCH_COLUMNS, values, strict=True))
        yield {"query": query_name, "rank": rank} | track | match_columns
