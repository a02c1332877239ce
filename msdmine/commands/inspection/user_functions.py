"""Execution of a user's function on every track, with the same executor as the steps."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, cast

import numpy as np

from msdmine.core.dataset import Batch, Dataset
from msdmine.core.ragged import Array, Ragged
from msdmine.engine.tree_reduce import merge_tree
from msdmine.runtime.context import QueryContext
from msdmine.sources.track import Track
from msdmine.store.catalog import list_public_columns
from msdmine.store.files import FileReference

_ROW_COLUMN = "track_table_row"


def map_tracks(
    context: QueryContext, function: Callable[[Track], Any], where: str | None
) -> list[dict[str, Any]]:
    dataset, catalog = _prepare_dataset(context, where)
    with context.executor.mark_gil_bound():
        parts = dataset.map(partial(_map_batch, function, catalog), title="Mapping")
    return [row for part in parts for row in part]


def reduce_tracks[S](
    context: QueryContext,
    summarize: Callable[[Track], S],
    merge: Callable[[S, S], S],
    where: str | None,
) -> S:
    dataset, catalog = _prepare_dataset(context, where)
    with context.executor.mark_gil_bound():
        return dataset.reduce(
            partial(_reduce_batch, summarize, merge, catalog), merge, title="Reducing"
        )


def _prepare_dataset(context: QueryContext, where: str | None) -> tuple[Dataset, FileReference]:
    """Send each task only row indices and a reference, from which it reads the tracks' columns."""
    mask, snapshot = context.evaluate_filter(where), context.snapshot
    dataset = context.get_dataset(mask).with_column(_ROW_COLUMN, np.flatnonzero(mask))
    return dataset, snapshot.get_reference(snapshot.manifest.files["catalog"])


def _map_batch(function: Callable[[Track], Any], catalog: FileReference, batch: Batch) -> list[Any]:
    rows = []
    for track in _iter_tracks(catalog, batch):
        result = function(track)
        columns = result if isinstance(result, Mapping) else {"value": result}
        rows.append({"track_id": track.columns["track_id"], **columns})
    return rows


def _reduce_batch[S](
    summarize: Callable[[Track], S],
    merge: Callable[[S, S], S],
    catalog: FileReference,
    batch: Batch,
) -> S:
    return merge_tree(merge, map(summarize, _iter_tracks(catalog, batch)))


def _iter_tracks(catalog: FileReference, batch: Batch) -> Iterator[Track]:
    table = catalog.load()
    records = table.select(list_public_columns(table)).take(batch.columns[_ROW_COLUMN]).to_pylist()
    load_stream = cache(batch.__getitem__)
    for index, record in enumerate(records):
        streams = _LazyStreams(list(batch.streams), load_stream, index)
        yield Track(record, cast(dict[str, Array], streams))


class _LazyStreams(Mapping[str, Array]):
    """The streams of the track at `index` in a batch, each loaded on first access."""

    def __init__(self, names: list[str], load_stream: Callable[[str], Ragged], index: int) -> None:
        self._names = names
        self._load_stream = load_stream
        self._index = index

    def __getitem__(self, name: str) -> Array:
        return self._load_stream(name)[self._index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
