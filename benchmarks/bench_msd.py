"""Ingest of MSD song files, against a loop that only reads them with h5py."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import deflate
import h5py
import numpy as np

import msdmine
from benchmarks.harness import Config, time_call
from benchmarks.results import Row, Table
from benchmarks.song_files import prepare_labeled_songs
from msdmine.core.ragged import Array

# Exactly the HDF5 datasets that ingest reads.
_SEGMENTS = ("timbre", "pitches", "start", "loudness_max", "loudness_max_time", "loudness_start")
_DATASETS = (
    *(f"analysis/segments_{name}" for name in _SEGMENTS),
    *("analysis/beats_start", "analysis/bars_start", "metadata/artist_terms"),
    *("analysis/songs", "metadata/songs", "musicbrainz/songs"),
)


def run(config: Config) -> Iterator[Table]:
    real_directory = config.find_data("msd/songs")
    directory = real_directory or prepare_labeled_songs(config, config.select_size(8, 400))[0]
    paths, attempts = sorted(directory.rglob("*.h5")), itertools.count()

    def ingest_songs() -> msdmine.Collection:
        collection = config.create_collection(f"collection-{next(attempts)}", workers=0)
        collection.ingest(directory)
        return collection

    seconds, collection = time_call(ingest_songs, repeats=3)
    h5py_s, _ = time_call(lambda: sum(len(_read_song(path)) for path in paths), repeats=2)
    for path in paths[:: len(paths) // 8]:
        arrays = _read_song(path)
        track_id = arrays["analysis/songs"]["track_id"][0].decode()
        for stream, name in (("timbre", "timbre"), ("chroma", "pitches"), ("segments", "start")):
            expected = arrays[f"analysis/segments_{name}"].astype(np.float32)
            np.testing.assert_array_equal(collection.frames(track_id, stream), expected)

    sample = paths[:: max(len(paths) // 100, 1)]
    chunks = [chunk for path in sample for chunk in _iter_chunks(path)]
    inflate_s, _ = time_call(
        lambda: sum(len(deflate.zlib_decompress(*chunk)) for chunk in chunks), repeats=3
    )
    stored_kb, source_kb = (
        _sum_file_sizes(path) / 1e3 / len(paths) for path in (Path(collection.url), directory)
    )
    baselines = {"h5py, only reading": 1e3 * h5py_s / len(paths)}
    rows = [
        Row("Ingest one MSD song file", 1e3 * seconds / len(paths), "ms", baselines, key="ingest"),
        Row("Lower bound: only decompressing it", 1e3 * inflate_s / len(sample), "ms"),
        Row("Stored size of one song", stored_kb, "KB", {"Its HDF5 file": source_kb}),
    ]
    origin = "real" if real_directory else "synthetic"
    caption = f"Means over {len(paths):,} {origin} songs, without workers. Ingest includes writing."
    yield Table("speed", caption, rows)


def _read_song(path: Path) -> dict[str, Array]:
    with h5py.File(path) as file:
        return {name: file[name][:] for name in _DATASETS}


def _iter_chunks(path: Path) -> Iterator[tuple[bytes, int]]:
    """Yield each compressed chunk and its decompressed size in bytes."""
    with h5py.File(path) as file:
        for dataset in (file[name] for name in _DATASETS):
            size = int(np.prod(dataset.chunks)) * dataset.dtype.itemsize
            for chunk in map(dataset.id.get_chunk_info, range(dataset.id.get_num_chunks())):
                yield dataset.id.read_direct_chunk(chunk.chunk_offset)[1], size


def _sum_file_sizes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
