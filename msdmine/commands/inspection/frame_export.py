"""`export frames`: one row per frame, as one file or as a directory of Parquet parts."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from msdmine.commands.inspection.stream_reader import StreamReader
from msdmine.core.dataset import Batch
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.core.streams import TimeBase
from msdmine.errors import InputError, UsageError
from msdmine.io.locations import is_local, translate_storage_errors
from msdmine.io.object_store import ObjectStore
from msdmine.runtime.context import QueryContext
from msdmine.runtime.output import get_suffix
from msdmine.store.codecs import encode_parquet

_SUCCESS_MARKER = "_SUCCESS"  # Parquet readers skip names that start with an underscore.
_PART_NAME = re.compile(rf"part-\d{{5,}}\.parquet|{_SUCCESS_MARKER}")
_MSD_LOUDNESS_COLUMNS = ("max", "max_time", "start")

# A batch, and the track table's columns for its tracks.
type _Task = tuple[Batch, pa.Table]


@dataclass(frozen=True)
class _TableBuilder:
    reader: StreamReader
    column_names: tuple[str, ...]

    def build_table(self, task: _Task) -> pa.Table:
        (batch, tracks), spec = task, self.reader.spec
        frames = self.reader.read_batch(batch)
        columns = split_columns(frames.pack(), spec.name, self.column_names)
        if spec.time_base is TimeBase.FRAME:
            if "time" in columns:
                raise InputError(f"stream {spec.name!r} has a column 'time', which is reserved")
            columns = {"time": _get_frame_times_s(batch, spec.name, frames.lengths)} | columns
        repeated = tracks.take(np.repeat(np.arange(len(batch)), frames.lengths))
        return append_columns(repeated, columns, "frames")


def is_directory_output(url: str) -> bool:
    return not get_suffix(url) or (is_local(url) and Path(url).is_dir())


def iter_frame_tables(
    context: QueryContext, stream: str | None, rows: Array, tracks: pa.Table
) -> Iterator[pa.Table]:
    """Yield one table per shard. `tracks` has the columns to repeat, for all tracks."""
    reader = StreamReader.from_name(context.snapshot, stream)
    builder = _TableBuilder(reader, reader.spec.column_names)
    with context.executor.progress.show_bar("Exporting", len(rows), "tracks") as advance:
        for task in _iter_tasks(context, rows, tracks):
            with context.name_failed_track():
                table = builder.build_table(task)
            yield table
            advance(len(task[0]))


def write_frame_parts(
    context: QueryContext, stream: str | None, rows: Array, tracks: pa.Table, url: str
) -> int:
    """Have the workers write one file per shard into the directory `url`. Return the row count.

    An earlier export there is replaced. `_SUCCESS` exists only once every part is written.
    """
    snapshot = context.snapshot
    reader = StreamReader.from_name(snapshot, stream)
    builder = _TableBuilder(reader, _get_column_names(reader, snapshot.has_audio))
    tasks = list(_iter_tasks(context, rows, tracks))
    with context.name_failed_track():  # Fail on a bad request before the old parts are deleted.
        builder.build_table((tasks[0][0].take(slice(1)), tasks[0][1]))
    directory = ObjectStore(url, snapshot.store.options)
    _clear_directory(directory)
    with (
        context.executor.require_paths([url] if is_local(url) else []),
        context.name_failed_track(),
    ):
        row_counts = context.executor.map(
            partial(_write_part, builder, directory),
            list(enumerate(tasks)),
            "Exporting",
            weights=[len(batch) for batch, _ in tasks],
        )
    directory.write(_SUCCESS_MARKER, b"")
    return sum(row_counts)


def split_columns(values: Array, prefix: str, names: Sequence[str] = ()) -> dict[str, Array]:
    """Flatten (n_rows, ...) `values` into columns called `names`, or else `prefix` and an index."""
    if values.dtype == np.float16:  # Few tools read float16.
        values = values.astype(np.float32)
    columns = values.reshape(len(values), math.prod(values.shape[1:])).T
    if not names:
        names = [prefix] if values.ndim == 1 else [f"{prefix}_{i}" for i in range(len(columns))]
    if len(set(names)) != len(columns):
        raise InputError(
            f"stream {prefix!r} has {format_count(len(columns), 'column')}, but its column_names "
            f"are {', '.join(names)}"
        )
    return dict(zip(names, columns, strict=True))


def append_columns(tracks: pa.Table, columns: dict[str, Array], subject: str) -> pa.Table:
    """Return the track table's columns followed by `columns`, which hold the `subject`."""
    if conflicts := sorted(columns.keys() & set(tracks.column_names)):
        raise UsageError(
            f"the {subject} already have a column {conflicts[0]!r}; remove it from --columns"
        )
    return pa.table(dict(zip(tracks.column_names, tracks.columns, strict=True)) | columns)


def _iter_tasks(context: QueryContext, rows: Array, tracks: pa.Table) -> Iterator[_Task]:
    for batch in context.snapshot.get_batches(rows):
        yield batch, tracks.take(context.snapshot.find_rows(batch.keys))


def _get_column_names(reader: StreamReader, has_audio: bool) -> tuple[str, ...]:
    """Also name the columns of the reader streams, which a single file numbers as released."""
    from msdmine.features.librosa_streams import PITCH_CLASSES
    from msdmine.features.spectral import SPECTRAL_COLUMNS

    suffixes = {
        "chroma": PITCH_CLASSES,
        "spectral": SPECTRAL_COLUMNS,
        "loudness": () if has_audio else _MSD_LOUDNESS_COLUMNS,
    }
    name = reader.spec.name
    return reader.spec.column_names or tuple(f"{name}_{s}" for s in suffixes.get(name, ()))


def _clear_directory(directory: ObjectStore) -> None:
    if directory.is_local:
        with translate_storage_errors("write", directory.url):
            Path(directory.url).mkdir(parents=True, exist_ok=True)
    names = directory.list_names()
    if other_name := next((name for name in names if not _PART_NAME.fullmatch(name)), None):
        raise UsageError(
            f"output {directory.url} contains {other_name!r}; choose a new or empty directory, or "
            "one that holds only an earlier export"
        )
    directory.delete([_SUCCESS_MARKER])
    directory.delete(name for name in names if name != _SUCCESS_MARKER)


def _write_part(builder: _TableBuilder, directory: ObjectStore, item: tuple[int, _Task]) -> int:
    index, task = item
    table = builder.build_table(task)
    directory.write(f"part-{index:05d}.parquet", encode_parquet(table))
    return len(table)


def _get_frame_times_s(batch: Batch, stream: str, row_counts: Array) -> Array:
    times_s = [batch.get_frame_times_s(track) for track in range(len(batch))]
    for row_count, frame_count in zip(row_counts, map(len, times_s), strict=True):
        if row_count not in (0, frame_count):
            raise InputError(
                f"stream {stream!r} has {format_count(row_count, 'row')} for a track with "
                f"{format_count(frame_count, 'frame')}; its time_base must not be FRAME"
            )
    parts = [times[:row_count] for times, row_count in zip(times_s, row_counts, strict=True)]
    return np.concatenate(parts).astype(np.float64)
