"""Decides before a pass starts whether it is worth starting a local cluster."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msdmine.core.dataset import Batch
from msdmine.store.files import ShardStreams


class ThreadLimits(NamedTuple):
    """The largest pass that runs on threads: in units such as tracks, and in stored bytes."""

    max_units: int
    max_bytes: int


# The built-in passes release the GIL or decode in subprocesses, so threads use every core, and
# finish most passes before a cluster could start. The byte limit catches few but long tracks:
# 1 GiB is about 50 hours of audio features.
DEFAULT_LIMITS = ThreadLimits(max_units=2048, max_bytes=2**30)
# Threads do not speed up pure Python, so a cluster pays off sooner.
GIL_BOUND_LIMITS = ThreadLimits(max_units=256, max_bytes=2**27)


def needs_cluster(items: Sequence[Any], unit_count: int, limits: ThreadLimits) -> bool:
    """Return whether a pass over `items` exceeds `limits`. A single item is never parallel."""
    if len(items) < 2:
        return False
    return unit_count > limits.max_units or _estimate_stored_bytes(items) > limits.max_bytes


def _estimate_stored_bytes(items: Sequence[Any]) -> float:
    """Sum each stored batch's share of its shard's streams, which grows with track duration."""
    byte_count = 0.0
    for batch in _iter_batches(items):
        if isinstance(batch.streams, ShardStreams):
            byte_count += batch.streams.shard.size * len(batch) / batch.streams.row_count
    return byte_count


def _iter_batches(item: Any) -> Iterator[Batch]:
    """Yield the batches in `item`, including those nested in tuples and lists."""
    if isinstance(item, Batch):
        yield item
    elif isinstance(item, tuple | list):
        for element in item:
            yield from _iter_batches(element)
