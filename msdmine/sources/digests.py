"""The digests that identify a track's file, audio and tags, and the ids derived from them.

Collections store these values, so the computations must never change.
"""

import json
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
import xxhash

from msdmine.sources.columns import TAG_COLUMNS
from msdmine.sources.excerpts import Excerpt
from msdmine.sources.track import Track


def compute_file_digest(file: BinaryIO) -> int:
    """Return the XXH3-64 of a file's bytes, and rewind it."""
    if isinstance(file, Excerpt):
        return file.file_digest
    hasher = xxhash.xxh3_64()
    while block := file.read(2**20):
        hasher.update(block)
    file.seek(0)
    return hasher.intdigest()


def compute_tags_digest(track: Track, kind: str) -> int:
    tags = [track.columns[name] for name in TAG_COLUMNS[kind]]
    return xxhash.xxh3_64_intdigest(json.dumps(tags).encode())


def compute_song_digest(song: Track) -> int:
    """Return an MSD song's equivalent of the file digest.

    It is the same for a song in its own file and in an aggregate. The last bit is `has_frames`.
    """
    return _hash_song(song, repr(song.columns)) & ~1 | (len(song.streams["chroma"]) > 0)


def compute_song_analysis_digest(song: Track) -> int:
    """Return an MSD song's equivalent of the audio digest: all but its tags."""
    names = sorted(song.columns.keys() - TAG_COLUMNS["msd"])
    return _hash_song(song, json.dumps([song.columns[name] for name in names]))


def has_frames(song_digest: int) -> bool:
    """Return whether an MSD song has arrays, unlike a row of a summary file."""
    return song_digest % 2 == 1


def format_audio_id(digest: int) -> str:
    return f"AU{digest:016X}"


def parse_audio_id(track_id: str) -> int:
    """Invert `format_audio_id`."""
    return int(track_id.removeprefix("AU"), 16)


def allocate_audio_id(digest: int, is_taken: Callable[[str], bool]) -> str:
    """Return the first free id from `digest`. A track keeps its id when its bytes change."""
    while is_taken(format_audio_id(digest)):
        digest = (digest + 1) % 2**64
    return format_audio_id(digest)


def _hash_song(song: Track, columns_text: str) -> int:
    hasher = xxhash.xxh3_64(columns_text.encode())
    for stream in song.streams.values():
        hasher.update(np.ascontiguousarray(stream).data)
    return hasher.intdigest()
