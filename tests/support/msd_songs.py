"""Synthetic songs in the Million Song Dataset's file layout, for tests and benchmarks.

Timbre, tempo and terms depend on the genre and the artist, so that models can learn them.
Values are rounded as in the dataset, so that the files compress as real ones do.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from msdmine.core.ragged import Array

GENRES = ("rock", "jazz", "hip hop", "electronic", "country", "metal", "reggae", "classical")

_TIMBRE_MEAN = np.array([43, 4, 10, 0, -3, -10, -3, -2, 3, 2, 0, 3])
_TIMBRE_STD = np.array([5, 45, 38, 35, 26, 24, 21, 18, 16, 14, 14, 14])
_SILENCE = np.array([0, 171.13, 9.469, -28.48, 57.491, -50.067, 14.833, 5.359, -27.228, 0.973,
                     -10.64, -7.228])  # fmt: skip
_CHUNK_BYTES = 8192

Song = dict[str, Any]  # Dataset names to arrays; a group's `songs` is a dict of fields.


def format_track_id(number: int) -> str:
    return f"TR{number:016d}"


def get_genre_name(genre_index: int) -> str:
    return GENRES[genre_index] if genre_index < len(GENRES) else f"genre {genre_index}"


def write_song(
    path: Path,
    number: int,
    *,
    genre_index: int = 0,
    artist_index: int = 0,
    segments: int = 850,
    seed: int = 0,
) -> str:
    """Write one song file and return its track id. As in the real files, `genre` is empty.

    The song is "Song NUMBER" by "Artist ARTIST_INDEX", whose first term is the genre's name.
    """
    song = make_song(
        number, genre_index=genre_index, artist_index=artist_index, segments=segments, seed=seed
    )
    write_songs(path, [song])
    return format_track_id(number)


def make_song(
    number: int, *, genre_index: int = 0, artist_index: int = 0, segments: int = 850, seed: int = 0
) -> Song:
    """Return a song's tables and arrays, which a test may alter before `write_songs`."""
    genre_rng, artist_rng, song_rng = (
        np.random.default_rng([seed, level, index])
        for level, index in enumerate([genre_index, artist_index, number])
    )
    center = (
        0.6 * genre_rng.normal(size=12)
        + 0.3 * artist_rng.normal(size=12)
        + 0.12 * song_rng.normal(size=12)
    )
    textures = genre_rng.normal(0, 0.6, (4, 12))[song_rng.integers(4, size=segments)]
    timbre = _TIMBRE_MEAN + _TIMBRE_STD * (
        center + textures + song_rng.normal(0, 0.7, (segments, 12))
    )
    timbre[: number % 2] = _SILENCE  # Half of the real songs start with this row.
    key = int(song_rng.integers(12))
    chroma = song_rng.random((segments, 12)) ** 2 + 0.5 * np.isin(
        (np.arange(12) - key) % 12, [0, 4, 7]
    )
    lengths = song_rng.uniform(0.08, 0.45, segments)
    duration = round(float(lengths.sum()), 5)
    tempo = round(genre_rng.uniform(80, 160) + song_rng.normal(0, 5), 3)
    beats = np.arange(0.2, duration, 60 / tempo)
    peak_db = timbre[:, 0] - 55 + song_rng.random(segments)
    terms = [get_genre_name(genre_index), f"style {artist_index % 7}", "made up"]

    analysis = {
        "segments_timbre": timbre.round(3),
        "segments_pitches": (chroma / chroma.max(axis=1, keepdims=True)).round(3),
        "segments_loudness_max": peak_db.round(3),
        "segments_loudness_max_time": (lengths * song_rng.random(segments) / 2).round(5),
        "segments_loudness_start": (peak_db - song_rng.uniform(0, 12, segments)).round(3),
    }
    starts = {
        "segments": np.cumsum(lengths) - lengths,
        "beats": beats,
        "bars": beats[::4],
        "sections": beats[::64],
        "tatums": np.arange(0.2, duration, 30 / tempo),
    }
    for unit, times in starts.items():
        analysis[f"{unit}_start"] = times.round(5)
        analysis[f"{unit}_confidence"] = song_rng.random(len(times)).round(3)
    return {
        **{f"analysis/{name}": values for name, values in analysis.items()},
        "analysis/songs": _make_analysis_fields(number, duration, tempo, key),
        "metadata/artist_terms": np.array(terms, "S256"),
        "metadata/artist_terms_freq": np.array([1, 0.8, 0.5]),
        "metadata/artist_terms_weight": np.array([1, 0.8, 0.5]),
        "metadata/similar_artists": np.array([f"AR{artist_index + 1:016d}"], "S20"),
        "metadata/songs": _make_metadata_fields(number, artist_index),
        "musicbrainz/artist_mbtags": np.empty(0, "S256"),
        "musicbrainz/artist_mbtags_count": np.empty(0, np.int32),
        "musicbrainz/songs": {"year": 0 if number % 5 == 4 else 1960 + number % 50},
    }


def write_songs(path: Path, songs: Sequence[Song], *, summary: bool = False) -> None:
    """Write one song, or several as an aggregate file. `summary` omits the arrays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    array_names = [name for name in songs[0] if not name.endswith("/songs")]
    with h5py.File(path, "w") as file:
        for group in ("analysis", "metadata", "musicbrainz"):
            rows = [dict(song[f"{group}/songs"]) for song in songs]
            for name in (name for name in array_names if name.startswith(group)):
                lengths = [len(song[name]) for song in songs]
                for row, first in zip(rows, np.cumsum([0, *lengths[:-1]]).tolist(), strict=True):
                    row["idx_" + name.partition("/")[2]] = 0 if summary else first
                if not summary:
                    _write_array(file, name, np.concatenate([song[name] for song in songs]))
            fields = [(name, _get_field_dtype(name, value)) for name, value in rows[0].items()]
            table = np.array([tuple(row.values()) for row in rows], fields)
            _write_array(file, f"{group}/songs", table)


def _write_array(file: h5py.File, name: str, values: Array) -> None:
    row = values.shape[1:]
    chunk_rows = max(1, _CHUNK_BYTES // (values.dtype.itemsize * int(np.prod(row))))
    file.create_dataset(
        name,
        data=values,
        maxshape=(None, *row),
        chunks=(chunk_rows, *row),
        shuffle=True,
        compression="gzip",
        compression_opts=1,
    )


def _get_field_dtype(name: str, value: object) -> str:
    if not isinstance(value, bytes):
        return "<i4" if isinstance(value, int) else "<f8"
    if name in ("artist_location", "artist_name", "genre", "release", "title"):
        return "S1024"
    return "S40" if name == "artist_mbid" else "S32"


def _make_analysis_fields(number: int, duration: float, tempo: float, key: int) -> dict[str, Any]:
    return {
        "analysis_sample_rate": 22050,
        "audio_md5": b"%032x" % number,
        "danceability": 0.0,
        "duration": duration,
        "end_of_fade_in": 0.0,
        "energy": 0.0,
        "key": key,
        "key_confidence": 0.7,
        "loudness": -6.0 - number % 11,
        "mode": 1,
        "mode_confidence": 0.6,
        "start_of_fade_out": duration,
        "tempo": tempo,
        "time_signature": 4,
        "time_signature_confidence": 0.8,
        "track_id": format_track_id(number).encode(),
    }


def _make_metadata_fields(number: int, artist_index: int) -> dict[str, Any]:
    return {
        "analyzer_version": b"",
        "artist_7digitalid": -1,
        "artist_familiarity": 0.5,
        "artist_hotttnesss": 0.4,
        "artist_id": b"AR%016d" % artist_index,
        "artist_latitude": np.nan,
        "artist_location": b"",
        "artist_longitude": np.nan,
        "artist_mbid": b"",
        "artist_name": b"Artist %d" % artist_index,
        "artist_playmeid": -1,
        "genre": b"",
        "release": b"Album %d" % artist_index,
        "release_7digitalid": -1,
        "song_hotttnesss": np.nan if number % 3 == 0 else number % 10 / 10,
        "song_id": b"SO%016d" % number,
        "title": b"Song %d" % number,
        "track_7digitalid": -1,
    }
