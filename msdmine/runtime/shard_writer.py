"""The worker's side of reading source files: decode a slice of a file list and write shards."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, cast

import numpy as np
import pyarrow as pa

from msdmine.core.ragged import Ragged
from msdmine.core.stream_validation import name_failed_source
from msdmine.core.streams import AudioStream
from msdmine.engine import sandbox
from msdmine.errors import BadFileError
from msdmine.features.config import AudioFeatureConfig
from msdmine.sources import archives, digests, reading
from msdmine.sources.columns import COLUMNS
from msdmine.sources.cue_listing import decode_cue_tracks
from msdmine.sources.cue_sheets import CueTrack
from msdmine.sources.excerpts import Excerpt
from msdmine.sources.formats import is_archive
from msdmine.sources.listing import SourceFile, compile_exclude_patterns
from msdmine.sources.text_encoding import DEFAULT_ENCODING
from msdmine.sources.track import Track
from msdmine.store.checkpoints import Checkpoint, write_checkpoint
from msdmine.store.files import FileReference, FileWriter
from msdmine.store.manifest import Shard, Stream

MAX_SHARD_TRACKS = 512
MAX_SHARD_BYTES = 128 * 2**20

_BYTES_PER_TIMEOUT = 256 * 2**20

# One row per track found and one per reject. `_shard` and `_row` are null for a track that the
# digest filter skipped. `is_transient` marks a reject that is not caused by the file's content.
RESULT_SCHEMA = pa.schema(
    {
        **COLUMNS,
        "_path": pa.binary(),
        "_member": pa.binary(),
        "_file_digest": pa.uint64(),
        "_audio_digest": pa.uint64(),
        "_tags_digest": pa.uint64(),
        "_shard": pa.int32(),
        "_row": pa.int32(),
        "kind": pa.string(),
        "reason": pa.string(),
        "is_transient": pa.bool_(),
    }
)

type _Location = tuple[str, str | None]  # A path, and an archive member.
type _Result = dict[str, Any]


@dataclass(frozen=True)
class ReadSettings:
    """The settings that determine the results. `timeout_s` applies per 256 MiB of a file.

    With `refresh_tags`, the tags of a file are read even if a track has the same bytes.
    """

    config: AudioFeatureConfig
    streams: Sequence[AudioStream]
    exclude: Sequence[str]
    timeout_s: float
    tag_encoding: str = DEFAULT_ENCODING
    refresh_tags: bool = False


@dataclass(frozen=True)
class DigestFilter:
    """Selects the tracks to decode and store. The references are to sorted uint64 arrays.

    If `is_allowlist`, it selects the tracks that have a listed digest, else all other tracks.
    """

    file_digests: FileReference
    audio_digests: FileReference
    is_allowlist: bool


@dataclass(frozen=True)
class ReadJob:
    """What all tasks share. `files` refers to a table of the fields of `SourceFile`."""

    files: FileReference
    settings: ReadSettings
    digest_filter: DigestFilter
    writer: FileWriter
    source_options: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class FileSlice:
    start: int
    stop: int
    checkpoint_key: str


def read_slice(job: ReadJob, file_slice: FileSlice) -> Checkpoint:
    """Read in a child process. A file that kills it becomes a reject, and the slice restarts."""
    crash_counts: Counter[_Location] = Counter()
    crash_reasons: dict[_Location, str] = {}
    while True:
        try:
            return sandbox.run_in_sandbox(_read_in_child, job, file_slice, crash_reasons)
        except sandbox.SandboxCrashError as crash:
            crash_counts[crash.item] += 1
            # A single crash may have another cause, such as the out-of-memory killer.
            if crash.timed_out or crash_counts[crash.item] > 1:
                crash_reasons[crash.item] = crash.reason


def _read_in_child(
    job: ReadJob, file_slice: FileSlice, crash_reasons: Mapping[_Location, str]
) -> Checkpoint:
    records = job.files.load().slice(file_slice.start, file_slice.stop - file_slice.start)
    files = [
        SourceFile(os.fsdecode(r["path"]), r["size"], r["stamp"], cue_tracks=r["cue_tracks"])
        for r in records.to_pylist()
    ]
    reader = _SliceReader(job, crash_reasons)
    for file, opener in zip(files, reading.iter_openers(files, job.source_options), strict=True):
        reader.read_file((file.path, None), opener, file.cue_tracks)
    shards = reader.shard_writer.finish_shards()
    results = job.writer.save("results", pa.Table.from_pylist(reader.results, RESULT_SCHEMA))
    checkpoint = Checkpoint(file=results, shards=shards)
    if not any(result.get("is_transient") for result in reader.results):
        write_checkpoint(job.writer.store, file_slice.checkpoint_key, checkpoint)
    return checkpoint


class _SliceReader:
    def __init__(self, job: ReadJob, crash_reasons: Mapping[_Location, str]) -> None:
        self.results: list[_Result] = []
        self.shard_writer = _ShardWriter(job.writer, job.settings.streams)
        self._settings = job.settings
        self._crash_reasons = crash_reasons
        self._exclude_pattern = compile_exclude_patterns(job.settings.exclude)
        self._is_allowlist = job.digest_filter.is_allowlist
        self._file_digests = job.digest_filter.file_digests.load()
        self._audio_digests = job.digest_filter.audio_digests.load()

    def read_file(
        self, location: _Location, opener: archives.Opener, cue_tracks: str | None = None
    ) -> None:
        path, member = location
        first_index = len(self.results)
        try:
            if location in self._crash_reasons:
                raise BadFileError(self._crash_reasons[location])
            with opener() as file:
                if member is None and is_archive(path):
                    for name, member_opener in archives.iter_members(file, path):
                        if not self._exclude_pattern.match(f"{path}/{name}"):
                            self.read_file((path, name), member_opener)
                elif cue_tracks:
                    self._read_cue_tracks(path, file, decode_cue_tracks(cue_tracks))
                else:
                    self._read_tracks(location, file)
        except BadFileError as error:
            if isinstance(error, archives.CorruptStreamError):
                del self.results[first_index:]
            is_transient = isinstance(error, reading.UnavailableError)
            self._add_result(location, {"reason": str(error), "is_transient": is_transient})

    def _read_tracks(self, location: _Location, file: BinaryIO) -> None:
        with self._monitor_file(location, file):
            kind = reading.detect_kind(file, location[1] or location[0])
            for result in self._read_songs(file) if kind == "msd" else [self._read_audio(file)]:
                self._add_result(location, result | {"kind": kind})

    @contextmanager
    def _monitor_file(self, location: _Location, file: BinaryIO) -> Iterator[None]:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        timeout_s = self._settings.timeout_s * (1 + size // _BYTES_PER_TIMEOUT)
        source = "/".join(filter(None, location))
        with sandbox.monitor_item(location, timeout_s), name_failed_source(source):
            yield

    def _read_cue_tracks(self, path: str, file: BinaryIO, cue_tracks: Sequence[CueTrack]) -> None:
        """Their tags are always returned, because the file's digest does not cover the sheet."""
        from msdmine.sources.audio.reader import probe_audio
        from msdmine.sources.audio.tags import build_cue_track_columns

        with self._monitor_file((path, None), file):
            whole_digest = digests.compute_file_digest(file)
            whole = probe_audio(file, self._settings.tag_encoding)
            for span, tags in cue_tracks:
                excerpt = Excerpt(file, span, whole_digest)
                audio_digest = span.derive_digest(whole.audio_digest or 0)
                columns = build_cue_track_columns(tags, whole.columns)
                result = _build_result(
                    Track(columns, {}), "audio", excerpt.file_digest, audio_digest
                )
                try:
                    if self._is_selected(result):
                        track = self._decode_audio(cast(BinaryIO, excerpt))
                        result = track.columns | result | self.shard_writer.add_track(track)
                    self._add_result((path, span.fragment), result | {"kind": "audio"})
                except BadFileError as error:
                    self._add_result((path, span.fragment), {"reason": str(error)})

    def _is_selected(self, result: _Result) -> bool:
        is_listed = _has_digest(self._file_digests, result["_file_digest"]) or _has_digest(
            self._audio_digests, result["_audio_digest"]
        )
        return is_listed == self._is_allowlist

    def _decode_audio(self, file: BinaryIO) -> Track:
        settings = self._settings
        (track,) = reading.read_tracks(
            file, "audio", settings.config, settings.streams, tag_encoding=settings.tag_encoding
        )
        return track

    def _read_songs(self, file: BinaryIO) -> Iterator[_Result]:
        for song in reading.read_tracks(file, "msd", self._settings.config):
            file_digest = digests.compute_song_digest(song)
            audio_digest = digests.compute_song_analysis_digest(song)
            result = _build_result(song, "msd", file_digest, audio_digest)
            yield result | (self.shard_writer.add_track(song) if self._is_selected(result) else {})

    def _read_audio(self, file: BinaryIO) -> _Result:
        """Hash the file, then demux it, then decode it, stopping as early as the filter allows."""
        from msdmine.sources.audio.reader import probe_audio

        file_digest = digests.compute_file_digest(file)
        result: _Result = {"_file_digest": file_digest}
        is_listed = _has_digest(self._file_digests, file_digest)
        settings = self._settings
        if settings.refresh_tags if is_listed else len(self._audio_digests):
            track = probe_audio(file, settings.tag_encoding)
            result = _build_result(track, "audio", file_digest, track.audio_digest)
            is_listed |= _has_digest(self._audio_digests, result["_audio_digest"])
        if is_listed != self._is_allowlist:
            return result
        track = self._decode_audio(file)
        result = _build_result(track, "audio", file_digest, track.audio_digest)
        return result | self.shard_writer.add_track(track)

    def _add_result(self, location: _Location, result: _Result) -> None:
        path, member = location
        origin = {"_path": os.fsencode(path), "_member": member and os.fsencode(member)}
        self.results.append(result | origin)


class _ShardWriter:
    def __init__(self, writer: FileWriter, streams: Sequence[AudioStream]) -> None:
        self._writer = writer
        self._stream_keys = {stream.name: stream.key for stream in streams}
        self._shards: list[Shard] = []
        self._pending: list[Track] = []
        self._pending_bytes = 0

    def add_track(self, track: Track) -> dict[str, int]:
        """Buffer `track`, and return its `_shard` and `_row`."""
        is_full = len(self._pending) >= MAX_SHARD_TRACKS or self._pending_bytes >= MAX_SHARD_BYTES
        if is_full or (self._pending and self._pending[0].streams.keys() != track.streams.keys()):
            self._write_shard()
        self._pending.append(track)
        self._pending_bytes += sum(stream.nbytes for stream in track.streams.values())
        return {"_shard": len(self._shards), "_row": len(self._pending) - 1}

    def finish_shards(self) -> tuple[Shard, ...]:
        if self._pending:
            self._write_shard()
        return tuple(self._shards)

    def _write_shard(self) -> None:
        names = list(self._pending[0].streams)
        streams = self._writer.store.map_requests(self._write_stream, names)
        streams_by_name = dict(zip(names, streams, strict=True))
        self._shards.append(Shard(rows=len(self._pending), streams=streams_by_name))
        self._pending, self._pending_bytes = [], 0

    def _write_stream(self, name: str) -> Stream:
        values = Ragged.from_arrays([track.streams[name] for track in self._pending])
        return Stream(file=self._writer.save(name, values), key=self._stream_keys.get(name, ""))


def _build_result(track: Track, kind: str, file_digest: int, audio_digest: int | None) -> _Result:
    return track.columns | {
        "_file_digest": file_digest,
        "_audio_digest": audio_digest,
        "_tags_digest": digests.compute_tags_digest(track, kind),
    }


def _has_digest(sorted_digests: np.ndarray, digest: int) -> bool:
    index = int(sorted_digests.searchsorted(np.uint64(digest)))
    return index < len(sorted_digests) and int(sorted_digests[index]) == digest
