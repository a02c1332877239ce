import atexit
import functools
import itertools
import os
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import msdmine
from msdmine import cli
from msdmine.features.synthesis import STYLES
from tests.support import msd_songs
from tests.support.inputs import write_audio, write_songs
from tests.support.s3 import AWS_TEST_ENVIRONMENT

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# A bound loopback port that refuses connections, for any S3 call without an explicit endpoint.
_unreachable_endpoint = socket.socket()
_unreachable_endpoint.bind(("127.0.0.1", 0))
atexit.register(_unreachable_endpoint.close)
os.environ.update(
    AWS_TEST_ENVIRONMENT,
    AWS_ENDPOINT_URL=f"http://127.0.0.1:{_unreachable_endpoint.getsockname()[1]}",
    MSDMINE_WORKERS="0",  # Tests that need a cluster request one.
)
for _name in ("MSDMINE_COLLECTION", "MSDMINE_SCHEDULER", "AWS_PROFILE"):
    os.environ.pop(_name, None)


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("MSDMINE_TEST_DATA")
    if not directory:
        pytest.skip("MSDMINE_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def song_directory(tmp_path_factory):
    """60 synthetic MSD songs: 3 genres of 5 artists. `labels.csv` is in the parent directory."""
    directory = tmp_path_factory.mktemp("msd") / "songs"
    write_songs(directory, range(60))
    rows = [
        f"{msd_songs.format_track_id(n)},{msd_songs.get_genre_name(n % 3)}\n" for n in range(60)
    ]
    (directory.parent / "labels.csv").write_text("track_id,genre\n" + "".join(rows))
    return directory


@pytest.fixture(scope="session")
def audio_directory(tmp_path_factory):
    """24 untagged WAV files of 6 s, as STYLE/ARTIST-SEED.wav: 3 styles of 4 artists."""
    directory = tmp_path_factory.mktemp("audio")
    for style, artist, seed in itertools.product(list(STYLES)[:3], range(4), range(2)):
        write_audio(directory / style / f"{artist}-{seed}.wav", style, artist, seed, seconds=6)
    return directory


@pytest.fixture(scope="session")
def _get_ingested_path(tmp_path_factory):
    @functools.cache
    def ingest_source(source):
        path = tmp_path_factory.mktemp("ingested")
        msdmine.open(path, create=True, quiet=True).ingest(source)
        return path

    return ingest_source


@pytest.fixture
def msd_collection(_get_ingested_path, song_directory, tmp_path):
    """A private copy of the collection of `song_directory`, with no models."""
    return msdmine.open(
        shutil.copytree(_get_ingested_path(song_directory), tmp_path / "msd"), quiet=True
    )


@pytest.fixture
def audio_collection(_get_ingested_path, audio_directory, tmp_path):
    """A private copy of the collection of `audio_directory`, with no models."""
    return msdmine.open(
        shutil.copytree(_get_ingested_path(audio_directory), tmp_path / "audio"), quiet=True
    )


@pytest.fixture
def terminal(capsys):
    """Run a command line in this process; returns its `status`, `out` and `err`."""

    def run(*arguments):
        capsys.readouterr()
        status = cli.run_cli([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
