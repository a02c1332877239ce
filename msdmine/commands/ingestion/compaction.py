"""Merging of the small shards that nightly runs add, which also drops removed tracks' rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

import numpy as np

from msdmine.core.arrow import to_numpy
from msdmine.core.dataset import Batch
from msdmine.core.ragged import Ragged
from msdmine.runtime.shard_writer import MAX_SHARD_BYTES, MAX_SHARD_TRACKS
from msdmine.runtime.step_context import StepContext
from msdmine.store.files import FileWriter, ShardStreams
from msdmine.store.manifest import Shard, Stream

# More than a first ingest creates. Up to this count, small shards spread work over the cores.
_MAX_SMALL_SHARDS = 16


def compact_shards(context: StepContext) -> None:
    """Merge shards by copying every stream, derived ones included, so nothing is recomputed."""
    transaction = context.snapshot
    batches = transaction.get_batches()
    groups = list(_group_shards(transaction.shards, [len(batch) for batch in batches]))
    if not groups:
        return
    jobs = [[batches[index] for index in group] for group in groups]
    sizes = [sum(map(len, job)) for job in jobs]
    merge = partial(_merge_batches, context.writer)
    merged_shards = context.executor.map(merge, jobs, "Compacting", weights=sizes)
    old_indices = to_numpy(transaction.tracks["_shard"])
    rows = np.concatenate([np.flatnonzero(np.isin(old_indices, group)) for group in groups])
    new_indices = len(transaction.shards) + np.repeat(np.arange(len(groups)), sizes)
    shard_rows = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])
    transaction.set_shards((*transaction.shards, *merged_shards))
    columns = {"_shard": new_indices.astype(np.int32), "_row": shard_rows}
    transaction.update_store_columns(rows, columns)


def _group_shards(shards: Sequence[Shard], live_counts: Sequence[int]) -> Iterator[list[int]]:
    """Yield the indices of shards to merge. The shards of a group have the same streams."""
    fill_ratios = [
        max(count / MAX_SHARD_TRACKS, shard.size * count / shard.rows / MAX_SHARD_BYTES)
        for shard, count in zip(shards, live_counts, strict=True)
    ]
    sparse = {index for index, shard in enumerate(shards) if live_counts[index] < shard.rows / 2}
    small = {index for index, ratio in enumerate(fill_ratios) if ratio < 0.5}
    indices_by_streams = defaultdict(list)
    for index in sorted(sparse | small if len(small) > _MAX_SMALL_SHARDS else sparse):
        keys = frozenset((name, stream.key) for name, stream in shards[index].streams.items())
        indices_by_streams[keys].append(index)
    for indices in indices_by_streams.values():
        groups: list[list[int]] = [[]]
        for index in indices:
            if sum(fill_ratios[member] for member in [*groups[-1], index]) > 1:
                groups.append([])
            groups[-1].append(index)
        yield from (group for group in groups if len(group) > 1 or sparse.intersection(group))


def _merge_batches(writer: FileWriter, batches: Sequence[Batch]) -> Shard:
    """A transaction verifies the files that it loads, so damage never gets a valid checksum."""
    streams = {}
    for name, stream in cast(ShardStreams, batches[0].streams).shard.streams.items():
        values = Ragged.from_arrays([array for batch in batches for array in batch[name]])
        streams[name] = Stream(file=writer.save(name, values), key=stream.key)
    return Shard(rows=sum(map(len, batches)), streams=streams)
