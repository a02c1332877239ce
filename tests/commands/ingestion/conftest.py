import pytest

import msdmine
from msdmine.runtime.source_reader import SourceReader
from tests.commands.ingestion.library import write_clip


@pytest.fixture
def music(tmp_path):
    return msdmine.open(tmp_path / "collection", create=True, quiet=True)


@pytest.fixture
def library(tmp_path):
    """A directory with album/0.wav, album/1.wav and album/2.wav."""
    for seed in range(3):
        write_clip(tmp_path / "library" / "album" / f"{seed}.wav", seed)
    return tmp_path / "library"


@pytest.fixture
def decoded_counts(monkeypatch):
    """The number of tracks that each pass over source files decoded."""
    counts, read = [], SourceReader._read_files

    def read_and_count(*arguments, **keywords):
        output = read(*arguments, **keywords)
        counts.append(sum(shard.rows for shard in output.shards))
        return output

    monkeypatch.setattr(SourceReader, "_read_files", read_and_count)
    return counts
