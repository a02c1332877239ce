"""A collection as array code sees it: batches of tracks, and an executor to map over them."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from msdmine.core.ragged import Array, Ragged


@dataclass(frozen=True)
class Batch:
    """Some tracks of one shard, or of files read for a query.

    Attributes
    ----------
    streams
        The streams of all tracks in the shard. A stored shard maps each file on first use and is
        pickled as file names only. Read a stream with `batch[name]`.
    rows
        (n_tracks,) indices of this batch's tracks within the shard.
    keys
        (n_tracks,) hashes of the track ids. Seeded sampling uses them, so that results do not
        depend on partitioning.
    labels
        Training targets: (n_tracks,) class indices, or an (n_tracks, n_tags) mask.
    frame_rate_hz
        The frame rate of audio. `None` for MSD songs, whose `segments` stream holds the times.
    columns
        Any other per-track values by name, each with n_tracks rows.
    """

    streams: Mapping[str, Ragged]
    rows: NDArray[np.int64]
    keys: NDArray[np.uint64]
    labels: Array
    frame_rate_hz: float | None = None
    columns: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def from_streams(
        cls, streams: Mapping[str, Ragged], *, frame_rate_hz: float | None = None
    ) -> Self:
        """Create a batch of all tracks in `streams`, with keys 0, 1, ... and label 0."""
        rows = np.arange(len(next(iter(streams.values()))))
        return cls(streams, rows, rows.astype(np.uint64), np.zeros_like(rows), frame_rate_hz)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, stream: str) -> Ragged:
        return self.streams[stream].take(self.rows)

    def __contains__(self, stream: str) -> bool:
        return stream in self.streams

    @property
    def has_audio(self) -> bool:
        """Whether the rows are fixed-rate audio frames rather than MSD segments."""
        return self.frame_rate_hz is not None

    @property
    def timbre_stream(self) -> str:
        """The name of the stream that holds timbre coefficients."""
        return "mfcc" if "mfcc" in self else "timbre"

    def get_frame_times_s(self, track: int) -> Array:
        """Return the (n_frames,) start times of one track's frames or segments."""
        row = self.rows[track]
        if self.frame_rate_hz is None:
            return self.streams["segments"][row]
        frames = self.streams["chroma" if "chroma" in self else "mfcc"][row]
        return np.arange(len(frames)) / self.frame_rate_hz

    def has_fresh_stream(self, name: str, key: str) -> bool:
        """Whether the batch has stream `name`, computed in this process or stored under `key`."""
        return _has_fresh_stream(self.streams, name, key)

    def take(self, tracks: Array | slice) -> Self:
        """Select tracks by indices, mask or slice."""
        return replace(
            self,
            rows=self.rows[tracks],
            keys=self.keys[tracks],
            labels=self.labels[tracks],
            columns={name: values[tracks] for name, values in self.columns.items()},
        )

    def to_shard_layout(self, stream: Ragged) -> Ragged:
        """Spread one array per track over the shard's rows. Other rows get empty arrays."""
        starts, stops = np.zeros((2, _count_rows(self.streams)), np.int64)
        starts[self.rows], stops[self.rows] = stream.starts, stream.stops
        return Ragged(stream.values, starts, stops)

    def with_stream(self, name: str, stream: Ragged) -> Self:
        """Return this batch with an in-memory stream that has one array per track."""
        added = {name: self.to_shard_layout(stream)}
        return replace(self, streams=ChainMap(added, cast(dict[str, Ragged], self.streams)))


class StoredStreams(Mapping[str, Ragged]):
    """The streams of a stored shard, which knows its size and keys without reading them."""

    row_count: int

    def get_stream_key(self, name: str) -> str:
        raise NotImplementedError


def _count_rows(streams: Mapping[str, Ragged]) -> int:
    if isinstance(streams, StoredStreams):
        return streams.row_count
    if isinstance(streams, ChainMap):
        return _count_rows(streams.maps[0])
    return len(next(iter(streams.values())))


def _has_fresh_stream(streams: Mapping[str, Ragged], name: str, key: str) -> bool:
    if isinstance(streams, ChainMap):
        return any(_has_fresh_stream(layer, name, key) for layer in streams.maps)
    if isinstance(streams, StoredStreams):
        return name in streams and streams.get_stream_key(name) == key
    return name in streams


class Executor:
    """Run a dataset's tasks sequentially in this process. The engine's subclass is parallel."""

    def map[S](self, function: Callable[[Any], S], items: Sequence[Any], title: str) -> list[S]:
        return [function(item) for item in items]

    def reduce[S](
        self,
        summarize: Callable[[Any], S],
        merge: Callable[[S, S], S],
        items: Sequence[Any],
        title: str,
    ) -> S:
        return reduce(merge, map(summarize, items))

    def checkpoint[S](self, name: str, batches: Sequence[Batch], compute: Callable[[], S]) -> S:
        return compute()


@dataclass(frozen=True)
class Dataset:
    """Tracks in batches. Functions are sent to the batches, and only their results return.

    Functions may be pickled, so pass module-level functions, methods or `functools.partial`
    objects. `title` labels a pass in progress output.
    """

    batches: Sequence[Batch]
    executor: Executor = field(default_factory=Executor)

    def __len__(self) -> int:
        return sum(map(len, self.batches))

    @cached_property
    def keys(self) -> NDArray[np.uint64]:
        return np.concatenate([batch.keys for batch in self.batches])

    @cached_property
    def labels(self) -> Array:
        return np.concatenate([batch.labels for batch in self.batches])

    def with_labels(self, labels: Array) -> Self:
        """Return the dataset with training targets, one row per track."""
        pairs = zip(self.batches, self._split_by_batch(labels), strict=True)
        return replace(self, batches=[replace(batch, labels=part) for batch, part in pairs])

    def with_column(self, name: str, values: Array) -> Self:
        """Return the dataset with one value per track in each batch's `columns[name]`."""
        pairs = zip(self.batches, self._split_by_batch(values), strict=True)
        batches = [replace(batch, columns={**batch.columns, name: part}) for batch, part in pairs]
        return replace(self, batches=batches)

    def filter_tracks(self, mask: NDArray[np.bool_]) -> Self:
        """Return the tracks where the (n_tracks,) `mask` is true, in order."""
        pairs = zip(self.batches, self._split_by_batch(mask), strict=True)
        return replace(self, batches=[batch.take(part) for batch, part in pairs if part.any()])

    def map[S](self, function: Callable[[Batch], S], *, title: str) -> list[S]:
        """Return one result per batch."""
        return self.executor.map(function, self.batches, title)

    def gather(self, function: Callable[[Batch], Array], *, title: str) -> Array:
        """Concatenate the results of `function`. Use it for per-track rows, never for frames."""
        return np.concatenate(self.map(function, title=title))

    def reduce[S](
        self, summarize: Callable[[Batch], S], merge: Callable[[S, S], S], *, title: str
    ) -> S:
        """Summarize each batch and merge the summaries in order. `merge` must be associative."""
        return self.executor.reduce(summarize, merge, self.batches, title)

    def checkpoint[S](self, name: str, compute: Callable[..., S], *arguments: Any) -> S:
        """Return `compute(*arguments)`, or the result that an interrupted run saved.

        The result must be storable and determined by `name`, the tracks and their labels, so
        `name` must include the settings and the iteration number.
        """
        return self.executor.checkpoint(name, self.batches, partial(compute, *arguments))

    def _split_by_batch(self, values: Array) -> list[Array]:
        if len(values) != len(self):
            raise ValueError(f"expected one value per track ({len(self)}), got {len(values)}")
        return np.split(values, np.cumsum([len(batch) for batch in self.batches])[:-1])


def hash_keys(keys: NDArray[np.uint64], seed: int) -> NDArray[np.uint64]:
    """Mix `keys` with `seed` by SplitMix64's finalizer: a partition-independent random order."""
    mixed = keys + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def sample_keys(keys: NDArray[np.uint64], size: int, seed: int) -> NDArray[np.bool_]:
    """Return a mask of at most `size` keys. The sample changes little as keys are added."""
    mask = np.zeros(len(keys), bool)
    mask[np.argsort(hash_keys(keys, seed))[:size]] = True
    return mask
