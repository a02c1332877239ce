"""Songs and their covers as chroma, synthetic or from covers80, for tests and benchmarks."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array, Ragged
from msdmine.search.covers.chroma_sequences import CoverFeatures
from tests.support import msd_songs

Streams = dict[str, Array]

_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
_SECTION_ORDER = (0, 1, 0, 1, 2, 1)


def compose_song(number: int, *, bars_per_section: int = 8) -> Array:
    """Return the (n_beats, 12) notes of a song in C major: triads and a melody, in 4/4."""
    rng = np.random.default_rng([1, number])
    sections = np.zeros((max(_SECTION_ORDER) + 1, 4 * bars_per_section, 12))
    beats = np.arange(4 * bars_per_section)
    for section in sections:
        degrees = np.repeat(rng.integers(7, size=bars_per_section), 4)
        for third in range(3):
            section[beats, _SCALE[(degrees + 2 * third) % 7]] = 1 - 0.15 * third
        section[beats, _SCALE[rng.integers(7, size=len(beats))]] += 0.4
    return sections[list(_SECTION_ORDER)].reshape(-1, 12)


def synthesize_streams(
    notes: Array,
    *,
    key: int = 0,
    tempo: float = 120,
    intro_beats: int = 0,
    noise: float = 0.5,
    seed: int = 0,
) -> Streams:
    """Return the streams of an MSD song that plays `notes` after an intro of noise."""
    rng = np.random.default_rng([2, seed])
    notes = np.vstack([np.zeros((intro_beats, 12)), np.roll(notes, key, axis=1)])
    chroma = np.repeat(notes, 2, axis=0) + noise * rng.random((2 * len(notes), 12)) ** 2
    starts_s = np.arange(len(chroma)) * 30 / tempo
    return {
        "chroma": (chroma / chroma.max(axis=1, keepdims=True)).astype(np.float32),
        "segments": starts_s,
        "beats": starts_s[::2],
        "bars": starts_s[2 * intro_beats :: 8],
    }


def read_covers80(directory: Path) -> list[Streams]:
    """Read Ellis's beat chroma as MSD streams with one segment per beat.

    Tracks `2n` and `2n + 1` are versions of one song.
    """
    with (directory / "cliques.tsv").open() as file:
        rows = sorted(csv.DictReader(file, delimiter="\t"), key=lambda row: row["clique"])
    tracks = []
    with np.load(directory / "beat_chroma.npz") as arrays:
        for row in rows:
            chroma, beats_s = (arrays[f"{row['track']}/{name}"] for name in ("chroma", "beats"))
            c_based_chroma = np.roll(chroma, 9, axis=1) / np.maximum(
                chroma.max(1, keepdims=True), 1e-9
            )
            times = {"segments": beats_s[: len(chroma)], "beats": beats_s, "bars": beats_s[:0]}
            tracks.append({"chroma": c_based_chroma, **times})
    return tracks


def build_batch(tracks: Sequence[Streams]) -> Batch:
    return Batch.from_streams(
        {name: Ragged.from_arrays([t[name] for t in tracks]) for name in tracks[0]}
    )


def write_song(directory: Path, number: int, streams: Streams) -> str:
    """Write streams as an MSD song file, and return its track id."""
    song = msd_songs.make_song(number, artist_index=number, segments=len(streams["chroma"]))
    song["analysis/segments_pitches"] = streams["chroma"].astype(np.float64)
    for unit in ("segments", "beats", "bars"):
        song[f"analysis/{unit}_start"] = streams[unit].astype(np.float64)
        song[f"analysis/{unit}_confidence"] = np.ones(len(streams[unit]))
    msd_songs.write_songs(directory / f"{msd_songs.format_track_id(number)}.h5", [song])
    return msd_songs.format_track_id(number)


@dataclass(frozen=True)
class InMemorySequenceStore:
    tracks: Sequence[CoverFeatures]

    def read_chroma(self, rows: Array) -> list[Array]:
        return [self.tracks[row].chroma for row in rows]

    def read_residuals(self, rows: Array) -> list[Array]:
        return [self.tracks[row].residuals for row in rows]
