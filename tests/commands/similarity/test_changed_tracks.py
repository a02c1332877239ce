"""Everything derived from a track's vector follows its audio, and ignores its tags."""

import shutil

import numpy as np
import pytest

import msdmine
from msdmine.errors import MsdmineWarning
from msdmine.visualization.embedding_map import build_map_view
from tests.formats.make_sample import SAMPLE_DIRECTORY
from tests.support import msd_songs
from tests.support.inputs import write_songs

FIRST_ID = msd_songs.format_track_id(0)


def get_genre_indices(track_ids):
    return [int(track_id[2:]) % 3 for track_id in track_ids]


def overwrite_first_song(directory, *, number, title=None):
    """Give the first track the analysis of song `number`."""
    song = msd_songs.make_song(
        number, genre_index=number % 3, artist_index=number % 15, segments=120
    )
    song["analysis/songs"]["track_id"] = FIRST_ID.encode()
    if title:
        song["metadata/songs"]["title"] = title.encode()
    msd_songs.write_songs(directory / f"{FIRST_ID}.h5", [song])


@pytest.fixture
def songs(tmp_path):
    write_songs(tmp_path / "songs", range(30))
    return tmp_path / "songs"


@pytest.fixture
def music(songs, tmp_path):
    music = msdmine.open(tmp_path / "collection", create=True, quiet=True)
    music.ingest(songs)
    music.codebook(words=8)
    music.cluster(clusters=3)
    return music


def test_changed_track_loses_its_vector_before_the_next_index(music, songs):
    old_vectors = music.vectors()
    overwrite_first_song(songs, number=100)
    assert music.ingest(songs)["updated"] == 1

    vectors = music.vectors()
    others = vectors.drop(FIRST_ID)
    assert others.equals(old_vectors.loc[others.index])
    assert get_genre_indices([(others @ vectors.loc[FIRST_ID]).idxmax()]) == [1]
    with pytest.warns(MsdmineWarning, match="lacks 1 new or changed track; run `msdmine index`"):
        rows = music.similar(all=True, k=29, raw=True)
    assert FIRST_ID not in set(rows["track_id"])
    assert get_genre_indices(rows[rows["query"] == FIRST_ID]["track_id"][:3]) == [1] * 3
    with pytest.warns(MsdmineWarning, match="lacks 1"):
        assert get_genre_indices(music.similar(FIRST_ID, k=3)["track_id"]) == [1] * 3

    with music.open_context() as context:
        view = build_map_view(context, [], limit=30)
    points, index = np.column_stack([view["x"], view["y"]]), view["track_id"].index(FIRST_ID)
    nearest = np.argsort(np.linalg.norm(points - points[index], axis=1))[1]
    assert get_genre_indices([view["track_id"][nearest]]) == [1]

    with pytest.warns(MsdmineWarning, match=r"out of date \(changed: tracks\)"):
        clusters = music.clusters()
    assert sorted(clusters["size"]) == [9, 10, 10]
    assert FIRST_ID not in clusters["typical_ids"].explode().tolist()


def test_changed_track_moves_to_its_new_cluster(music, songs):
    overwrite_first_song(songs, number=100)
    music.ingest(songs)
    result = music.cluster()
    assert (result["fitted"], result["joined"], result["moved"]) == (False, 1, 0)
    ids = music.tracks().set_index("track_id")["cluster"]
    assert ids[FIRST_ID] == ids[msd_songs.format_track_id(1)]
    assert FIRST_ID in set(music.similar(msd_songs.format_track_id(1), k=10, raw=True)["track_id"])


def test_track_that_is_changed_back_regains_its_cluster_and_histogram(music, songs):
    path = songs / f"{FIRST_ID}.h5"
    original, expected = path.read_bytes(), music.tracks().set_index("track_id")["cluster"]
    overwrite_first_song(songs, number=100)
    music.ingest(songs)
    path.write_bytes(original)
    music.ingest(songs)
    assert music.cluster()["joined"] == 1
    assert music.codebook()["counted"] == 1
    assert music.tracks().set_index("track_id")["cluster"].to_dict() == expected.to_dict()


def test_retag_refits_and_recomputes_nothing(music, songs):
    overwrite_first_song(songs, number=0, title="Corrected")
    snapshot = music.ingest(songs)["snapshot"]
    assert music.show(FIRST_ID)["title"] == "Corrected"
    assert [step()["snapshot"] for step in (music.codebook, music.index, music.cluster)] == [
        snapshot
    ] * 3


def test_changed_track_loses_its_vector_in_a_format_1_index(tmp_path):
    music = msdmine.open(
        shutil.copytree(SAMPLE_DIRECTORY / "1" / "msd", tmp_path / "msd"), quiet=True
    )
    old_vectors = music.vectors()
    (tmp_path / "songs").mkdir()
    overwrite_first_song(tmp_path / "songs", number=100)
    with music.open_context() as context:
        assert context.snapshot.find_rows_by_id([FIRST_ID])[0] >= 0
    assert music.ingest(tmp_path / "songs")["updated"] == 1
    is_changed = (music.vectors().loc[old_vectors.index] != old_vectors).any(axis=1)
    assert old_vectors.index[is_changed].tolist() == [FIRST_ID]
