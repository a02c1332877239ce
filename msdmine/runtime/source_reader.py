"""Reading source files into shards on the executor, for `ingest` and `repair`."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from msdmine import __version__
from msdmine.core.arrow import to_numpy
from msdmine.core.hashing import compute_cache_key
from msdmine.core.ragged import Array
from msdmine.core.streams import AudioStream
from msdmine.io.locations import map_concurrently
from msdmine.runtime.queries import check_reader_version
from msdmine.runtime.query_files import DECODE_TIMEOUT_S
from msdmine.runtime.shard_writer import (
    MAX_SHARD_TRACKS,
    RESULT_SCHEMA,
    DigestFilter,
    FileSlice,
    ReadJob,
    ReadSettings,
    read_slice,
)
from msdmine.runtime.step_context import StepContext
from msdmine.runtime.streams import STREAMS
from msdmine.sources.cue_sheets import CueTrack
from msdmine.sources.excerpts import parse_span
from msdmine.sources.listing import SourceFile, stat_source_file
from msdmine.store.checkpoints import Checkpoint
from msdmine.store.files import load_file
from msdmine.store.manifest import Shard
from msdmine.store.snapshot import Snapshot
from msdmine.store.source_index import list_track_sources

_MIN_SLICE_FILES = 16
_MIN_SLICE_BYTES, _MAX_SLICE_BYTES = 8 * 2**20, 512 * 2**20
_MIN_SLICE_COUNT = 8  # Spreads a small job over several workers too.
_LOOKUP_COLUMNS = ("_path", "_member", "_file_digest", "_audio_digest")


class ReadOutput(NamedTuple):
    """A table of `RESULT_SCHEMA`, and the shards to which its `_shard` column refers."""

    results: pa.Table
    shards: tuple[Shard, ...] = ()

    @classmethod
    def from_parts(cls, outputs: Sequence[ReadOutput]) -> Self:
        tables, shards = [pa.Table.from_batches([], RESULT_SCHEMA)], list[Shard]()
        column_index = RESULT_SCHEMA.get_field_index("_shard")
        for table, table_shards in outputs:
            indices = pc.add(table["_shard"], len(shards)).cast(pa.int32())
            tables.append(table.set_column(column_index, "_shard", indices).cast(RESULT_SCHEMA))
            shards += table_shards
        return cls(pa.concat_tables(tables), tuple(shards))


class DigestSet(NamedTuple):
    """Tracks, identified by either digest. The uint64 columns may have nulls."""

    file_digests: pa.Array | pa.ChunkedArray
    audio_digests: pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class SourceReader:
    """Reads files with checkpoints. `local_paths` must be accessible to the workers."""

    context: StepContext
    settings: ReadSettings
    local_paths: Sequence[str] = ()

    def read_except(self, files: Sequence[SourceFile], tracks: DigestSet) -> ReadOutput:
        """Describe every track in `files`, and store the frames of those not in `tracks`.

        A resumed run may skip other tracks too, so callers must check `_shard` for nulls.
        """
        return self._read_files(files, tracks, is_allowlist=False)

    def read_matching(self, files: Sequence[SourceFile], tracks: DigestSet) -> ReadOutput:
        """Store the frames of the tracks in `files` that are in `tracks`, and return only those."""
        results, shards = self._read_files(files, tracks, is_allowlist=True)
        return ReadOutput(results.filter(results["_shard"].is_valid()), shards)

    def _read_files(
        self, files: Sequence[SourceFile], tracks: DigestSet, *, is_allowlist: bool
    ) -> ReadOutput:
        if not files:
            return ReadOutput.from_parts([])
        context, settings, store = self.context, self.settings, self.context.snapshot.store
        check_reader_version(context.snapshot)
        digests = [np.unique(to_numpy(column.drop_null())) for column in tracks]
        # A denylist is not part of the key, so that checkpoints survive another writer's commit.
        settings_key = compute_cache_key(
            __version__,
            settings.config,
            [stream.key for stream in settings.streams],
            settings.exclude,
            settings.timeout_s,
            settings.tag_encoding,
            settings.refresh_tags,
            digests if is_allowlist else None,
        )
        slices = [
            FileSlice(start, stop, compute_cache_key(settings_key, files[start:stop]))
            for start, stop in _partition_files(files)
        ]

        def compute_missing(indices: list[int]) -> list[Checkpoint]:
            job = self._create_job(files, digests, is_allowlist=is_allowlist)
            pending = [slices[index] for index in indices]
            weights = [file_slice.stop - file_slice.start for file_slice in pending]
            with context.executor.require_paths(self.local_paths):
                task = partial(read_slice, job)
                return context.executor.map(
                    task, pending, "Ingesting", weights=weights, unit="files"
                )

        keys = [file_slice.checkpoint_key for file_slice in slices]
        checkpoints = context.checkpoints.find_or_compute(keys, compute_missing)
        tables = store.map_requests(partial(load_file, store), [c.file for c in checkpoints])
        shards = (checkpoint.shards for checkpoint in checkpoints)
        return ReadOutput.from_parts(list(map(ReadOutput, tables, shards, strict=True)))

    def _create_job(
        self, files: Sequence[SourceFile], digests: Sequence[Array], *, is_allowlist: bool
    ) -> ReadJob:
        writer, get_reference = self.context.writer, self.context.snapshot.get_reference
        columns = {
            "path": encode_paths(files),
            "size": [file.size for file in files],
            "stamp": [file.stamp for file in files],
            "cue_tracks": pa.array([file.cue_tracks for file in files], pa.string()),
        }
        file_table = get_reference(writer.save("files", pa.table(columns), memory_mapped=True))
        file_digests, audio_digests = (get_reference(writer.save("digests", d)) for d in digests)
        digest_filter = DigestFilter(file_digests, audio_digests, is_allowlist)
        source_options = self.context.source_options
        return ReadJob(file_table, self.settings, digest_filter, writer, source_options)


def reread_tracks(context: StepContext, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Decode the tracks at `rows` again into new shards, without loading their old shards.

    Any file of a track whose bytes or audio are unchanged is used. Only `_shard` and `_row`
    change, which renumbers the rows. Returns the new rows of the tracks that could not be read.
    """
    transaction = context.snapshot
    tracks = transaction.tracks.select(["_file_digest", "_audio_digest"])
    sources = list_track_sources(transaction, rows, include_unavailable=True)
    paths = sorted(map(os.fsdecode, sources["path"].unique().to_pylist()))
    files = map_concurrently(lambda path: stat_source_file(path, context.source_options), paths)
    files = _add_stored_spans(files, sources)
    streams = list_common_streams(transaction)
    settings = ReadSettings(transaction.audio_config, streams, (), DECODE_TIMEOUT_S)
    reader = SourceReader(context, settings)
    results, shards = reader.read_matching(files, DigestSet(*tracks.take(rows).columns))

    result_indices = {}
    for index, result in enumerate(results.select(_LOOKUP_COLUMNS).to_pylist()):
        for name in tracks.column_names:
            result_indices[result["_path"], result["_member"], result[name]] = index
    # Keyed by result, because two tracks must not share a row of a shard.
    rows_by_result: dict[int, int] = {}
    expected_digests = tracks.take(sources["row"]).to_pylist()
    unread_rows = set(rows.tolist())
    for source, digests in zip(sources.to_pylist(), expected_digests, strict=True):
        for digest in digests.values():
            match = result_indices.get((source["path"], source["member"], digest))
            if match is not None and match not in rows_by_result and source["row"] in unread_rows:
                rows_by_result[match] = source["row"]
                unread_rows.remove(source["row"])

    unread_keys = transaction.keys[sorted(unread_rows)]
    stored = results.take(np.fromiter(rows_by_result, np.int64))
    shard_indices = to_numpy(stored["_shard"]) + np.int32(len(transaction.shards))
    transaction.set_shards((*transaction.shards, *shards))
    transaction.update_store_columns(
        np.fromiter(rows_by_result.values(), np.int64),
        {"_shard": shard_indices, "_row": stored["_row"]},
    )
    return transaction.find_rows(unread_keys)


def list_common_streams(snapshot: Snapshot) -> list[AudioStream]:
    """Return the optional audio streams that are fresh in every shard."""
    names = snapshot.shards[0].streams if snapshot.shards else ()
    return [
        stream
        for stream in map(STREAMS.get, sorted(names))
        if isinstance(stream, AudioStream)
        and not snapshot.find_stale_shards(stream.name, stream.key)
    ]


def encode_paths(files: Sequence[SourceFile]) -> pa.Array:
    return pa.array([os.fsencode(file.path) for file in files], pa.binary())


def _add_stored_spans(files: Sequence[SourceFile], sources: pa.Table) -> list[SourceFile]:
    """Divide `files` at the cue sheet spans in `sources`, so that the sheets are not needed.

    A file that is also a track as a whole is listed once more.
    """
    tracks_by_path, whole_paths = defaultdict(list), set()
    for source in sources.select(["path", "member"]).to_pylist():
        if span := parse_span(source["member"]):
            tracks_by_path[os.fsdecode(source["path"])].append(CueTrack(span, {}))
        else:
            whole_paths.add(os.fsdecode(source["path"]))
    return [file for file in files if file.path in whole_paths] + [
        file._replace(cue_tracks=json.dumps(tracks_by_path[file.path]))
        for file in files
        if file.path in tracks_by_path
    ]


def _partition_files(files: Sequence[SourceFile]) -> Iterator[tuple[int, int]]:
    """Yield (start, stop) ranges. They depend only on `files`, so the shards do too."""
    total_bytes = sum(file.size for file in files)
    max_files = np.clip(-(-len(files) // _MIN_SLICE_COUNT), _MIN_SLICE_FILES, MAX_SHARD_TRACKS)
    max_bytes = np.clip(total_bytes // _MIN_SLICE_COUNT, _MIN_SLICE_BYTES, _MAX_SLICE_BYTES)
    start = size = 0
    for stop, file in enumerate(files, 1):
        size += file.size
        if stop - start >= max_files or size >= max_bytes or stop == len(files):
            yield start, stop
            start, size = stop, 0
