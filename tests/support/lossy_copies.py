"""Retrieval of original recordings from copies that were encoded at a low bit rate."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import msdmine
from tests.support.recordings import WESNOTH

CAN_ENCODE = bool(WESNOTH and shutil.which("ffmpeg"))

_MIN_SONG_BYTES = 10**6


def measure_copy_recall(
    paths: Sequence[Path], extension: str, kbps: int, temp_directory: Path
) -> float:
    """Encode 30 s of each song, and return the fraction whose nearest track is its original.

    This runs the `ffmpeg` program, whose MP3 encoder drops more bands than PyAV's does.
    """
    directory = temp_directory / extension
    originals = directory / "originals"
    originals.mkdir(parents=True)
    for path in (path for path in paths if path.stat().st_size > _MIN_SONG_BYTES):
        excerpt = "-ss", "20", "-t", "30", "-i", path, originals / f"{path.stem}.wav"
        copy = "-b:a", f"{kbps}k", directory / f"{path.stem}.{extension}"
        subprocess.run(["ffmpeg", *excerpt, *copy], check=True, capture_output=True)
    music = msdmine.open(directory / "music", create=True, quiet=True)
    music.ingest(originals)
    music.index()
    pairs = music.similar(sorted(directory.glob(f"*.{extension}")), k=1)[["query", "source"]]
    return float(np.mean([Path(query).stem == Path(hit).stem for query, hit in pairs.values]))
