"""`identify` and the duplicate search among simulated tracks.

With `--large`, the index of 100,000 tracks needs 5 GB of temporary disk space.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from benchmarks import identification
from benchmarks.faiss_baseline import measure_scan_baseline
from benchmarks.harness import Config, time_call
from benchmarks.identification import identify_clip, score_identifier
from benchmarks.results import Row, Table
from msdmine.core.ragged import Array, Ragged
from msdmine.features.landmarks import N_BINS, Landmarks
from msdmine.io.object_store import ObjectStore
from msdmine.search.recordings.duplicates import match_signatures
from msdmine.search.recordings.fingerprints import FingerprintIndex
from msdmine.search.recordings.inverted_index import Postings
from msdmine.store.files import FileWriter, load_file

_TRACK_FRAMES = 10_336  # Four minutes.


def run(config: Config) -> Iterator[Table]:
    n_parts, tracks_per_part = config.select_size((2, 3), (4, 3125), large=(32, 3125))
    n_vectors = config.select_size(1000, 1_000_000)
    recordings = identification.prepare_recordings(config)
    streams = list(map(identification.compute_fingerprint, recordings.indexed))
    writer = FileWriter(ObjectStore(str(config.temp_directory)), "bench")
    distractors = _generate_distractors(streams)
    files = [
        writer.save("part", Postings.build([next(distractors) for _ in range(tracks_per_part)]))
        for _ in range(n_parts)
    ]
    small_index = FingerprintIndex([Postings.build(streams)])
    index = FingerprintIndex([*small_index.parts, *(load_file(writer.store, f) for f in files)])
    clips = list(identification.generate_clips(recordings, config.select_size(1, 4)))
    times_s = []

    def identify_with_timing(samples: Array) -> list[int]:
        seconds, matches = time_call(partial(identify_clip, index, samples))
        times_s.append(seconds)
        return matches

    small_scores = score_identifier(clips, partial(identify_clip, small_index))
    rows = [
        Row(label, value, "%", {"Without the distractors": small_scores[label]})
        for label, value in score_identifier(clips, identify_with_timing).items()
    ]
    tracks = f"{n_parts * tracks_per_part:,} simulated tracks"
    caption = (
        f"Clips of 5 s, in an index of {recordings.description} and {tracks} of four minutes. The "
        "distractors are the same music's landmarks, reversed, transposed and stretched."
    )
    yield Table("accuracy", caption, rows)

    label, baselines = f"Identify 5 s among {tracks}, median", measure_scan_baseline(n_vectors)
    rows = [
        Row(label, 1e3 * np.median(times_s), "ms", baselines),
        Row("Size of that index", sum(file.size for file in files) / 1e9, "GB"),
        _measure_duplicate_search(n_vectors),
    ]
    yield Table("speed", "Searches of the indexes alone, without a collection, on one core.", rows)


def _generate_distractors(streams: Sequence[Array]) -> Iterator[Array]:
    """Yield landmark streams that have the hash distribution of `streams` but do not match them."""
    rng = np.random.default_rng(0)
    tracks = [Landmarks.from_stream(stream[::-1]) for stream in streams]
    ends = np.cumsum([track.frames[0] + 1 for track in tracks])
    frames = np.concatenate([end - track.frames for end, track in zip(ends, tracks, strict=True)])
    _, bins, ranks = np.concatenate(tracks, axis=1)
    while True:
        stretch, semitones = 2 ** rng.uniform(-0.4, 0.4), rng.integers(-6, 7)
        length = _TRACK_FRAMES / stretch
        start = rng.uniform(0, max(frames[-1] - length, 0))
        span = slice(*np.searchsorted(frames, [int(start) + 1, int(start + length)]))
        new_bins = (bins[span] * 2 ** (semitones / 12) + rng.random()).astype(int) % N_BINS
        new_frames = ((frames[span] - start) * stretch).astype(int)
        yield Landmarks(new_frames, new_bins, ranks[span]).to_stream()


def _measure_duplicate_search(n_tracks: int) -> Row:
    """Search random signatures of 29-bit hashes, in which one track in 20 is a copy."""
    rng, n_copies = np.random.default_rng(0), n_tracks // 20
    values = rng.integers(2**29, size=(n_tracks, 96, 2), dtype=np.uint32)
    values[:, :, 1] = values[:, :, 1] % 200 + np.arange(96, dtype=np.uint32) * 250
    values[:n_copies] = values[-n_copies:]
    values[:n_copies, :, 0] ^= rng.integers(3, size=(n_copies, 96), dtype=np.uint32)
    signatures = Ragged.from_lengths(values.reshape(-1, 2), np.full(n_tracks, 96))
    seconds, matches = time_call(lambda: match_signatures(signatures, np.full(n_tracks, 242.0)))
    assert len(matches) == n_copies
    return Row(f"Find the duplicates among {n_tracks:,} random signatures", seconds, "s")
