"""Small synthetic song files and audio files."""

from msdmine.features.synthesis import STYLES, synthesize_song
from msdmine.sources.audio.reader import write_wav
from tests.support import msd_songs

STYLE = next(iter(STYLES))


def write_songs(directory, numbers, *, segments=120, seed=0):
    """Write MSD song files of 3 genres and 15 artists, and return their paths."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{msd_songs.format_track_id(number)}.h5" for number in numbers]
    for path, n in zip(paths, numbers, strict=True):
        msd_songs.write_song(
            path, n, genre_index=n % 3, artist_index=n % 15, segments=segments, seed=seed
        )
    return paths


def write_audio(path, style, artist=0, seed=0, *, seconds=2):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        write_wav(file, synthesize_song(style, artist, seed, seconds, 22050), 22050)
    return path
