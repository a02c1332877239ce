"""Source files and assertions for the tests of `ingest`."""

import tarfile
import zipfile
from functools import cache
from pathlib import Path

import pandas as pd

from msdmine.features.synthesis import synthesize_song
from tests.support.inputs import STYLE
from tests.support.recordings import encode_audio

_SAMPLE_RATE = 22050
_TAR_MODES = {".tar": "w", ".gz": "w:gz", ".bz2": "w:bz2", ".xz": "w:xz"}


@cache
def _synthesize_clip(seed):
    return synthesize_song(STYLE, 0, seed, 1, _SAMPLE_RATE)


def write_clip(path, seed, **tags):
    """Write one second of audio, which `seed` determines, in the format of the suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_audio(_synthesize_clip(seed), _SAMPLE_RATE, path.suffix[1:], tags=tags))
    return path


def write_archive(path, paths_by_name):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, source in paths_by_name.items():
                archive.writestr(name, source.read_bytes())
    else:
        with tarfile.open(path, _TAR_MODES[path.suffix], format=tarfile.GNU_FORMAT) as archive:
            for name, source in paths_by_name.items():
                archive.add(source, name)
    return path


def get_counts(result):
    """Return the nonzero counts of an ingest."""
    totals = ("tracks", "snapshot")
    return {
        name: count
        for name, count in result.items()
        if isinstance(count, int) and count and name not in totals
    }


def read_column(music, name="track_id"):
    """Map each track's file name to its value in the column `name`."""
    records = music.tracks().to_dict("records")
    return {Path(r["source"]).name: None if pd.isna(r.get(name)) else r[name] for r in records}
