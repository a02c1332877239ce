from pathlib import Path

import numpy as np
import pytest

from msdmine.errors import StoreError
from tests.commands.ingestion.library import read_column, write_archive, write_clip
from tests.support import msd_songs


def delete_frames(music):
    for path in Path(music.url).glob("data/*/chroma-*.stream"):
        path.unlink()


def read_frames(music):
    return {track_id: music.frames(track_id).copy() for track_id in music.tracks().track_id}


@pytest.mark.parametrize("kind", ["archive", "aggregate"])
def test_repair_decodes_only_the_damaged_tracks(music, tmp_path, decoded_counts, kind):
    if kind == "archive":
        members = {f"{seed}.wav": write_clip(tmp_path / f"{seed}.wav", seed) for seed in range(5)}
        source = write_archive(tmp_path / "music.zip", members)
    else:
        source = tmp_path / "aggregate.h5"
        msd_songs.write_songs(source, [msd_songs.make_song(n, segments=9) for n in range(5)])
    music.ingest(source, limit=3)
    music.remove(music.tracks().track_id[0])
    expected_frames = read_frames(music)
    delete_frames(music)
    decoded_counts.clear()
    assert music.repair()["reread"] == sum(decoded_counts) == 2
    np.testing.assert_equal(read_frames(music), expected_frames)


def test_repair_accepts_a_copy_or_a_retag_but_not_other_audio(music, library):
    write_clip(library / "copy.wav", 0)
    music.ingest(library)
    expected_frames, track_ids = read_frames(music), read_column(music)
    delete_frames(music)
    (library / "album/0.wav").unlink()
    write_clip(library / "album/1.wav", 1, genre="Jazz")
    write_clip(library / "album/2.wav", 9)
    with pytest.raises(StoreError, match=track_ids["2.wav"]):
        music.repair()
    write_clip(library / "album/2.wav", 2)
    music.repair()
    np.testing.assert_equal(read_frames(music), expected_frames)
    assert read_column(music) == track_ids
