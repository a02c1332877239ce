import json
import subprocess
import sys

import numpy as np
import pytest
import soxr

import msdmine
from msdmine.errors import InputError, MsdmineWarning, UsageError
from msdmine.features.synthesis import STYLES, synthesize_song
from msdmine.sources.audio.reader import write_wav
from tests.support import msd_songs
from tests.support.inputs import write_audio, write_songs
from tests.support.lossy_copies import CAN_ENCODE, measure_copy_recall
from tests.support.recordings import WESNOTH

FIRST_ID = msd_songs.format_track_id(0)


def get_genre_indices(rows):
    return [int(track[2:]) % 3 for track in rows["track_id"]]


@pytest.fixture(scope="module")
def indexed(song_directory, tmp_path_factory):
    """An indexed collection of 60 songs by 15 artists. Tests must not modify it."""
    music = msdmine.open(tmp_path_factory.mktemp("indexed"), create=True, quiet=True)
    music.ingest(song_directory)
    music.index()
    return music


def test_neighbors_share_the_genre_and_are_sorted_by_score(indexed):
    rows = indexed.similar(FIRST_ID, k=7)
    assert list(rows) == ["query", "rank", "track_id", "source", "artist", "title", "score"]
    assert rows["rank"].tolist() == list(range(1, 8))
    assert rows["score"].is_monotonic_decreasing
    assert get_genre_indices(rows) == [0] * 7


def test_id_search_text_and_file_queries_return_the_same_list(indexed, song_directory):
    queries = [
        msd_songs.format_track_id(17),
        "SONG 17!",
        str(song_directory / f"{msd_songs.format_track_id(17)}.h5"),
    ]
    lists = indexed.similar(*queries).groupby("query", sort=False)["track_id"].agg(tuple)
    assert lists.index.tolist() == queries
    assert lists.nunique() == 1


def test_artist_is_limited_to_three_tracks_unless_raw(indexed):
    assert indexed.similar(FIRST_ID, k=100)["artist"].value_counts().tolist() == [3] * 15
    unfiltered = indexed.similar(FIRST_ID, k=100, raw=True)["track_id"]
    assert len(unfiltered) == len(set(unfiltered) - {FIRST_ID}) == 59


def test_filter_preserves_the_order_of_matching_tracks(indexed):
    matching_ids = set(indexed.tracks(where="year >= 2004")["track_id"])
    ranking = indexed.similar(FIRST_ID, k=100, raw=True)["track_id"]
    filtered = indexed.similar(FIRST_ID, k=3, where="year >= 2004")["track_id"]
    assert filtered.tolist() == [track for track in ranking if track in matching_ids][:3]
    assert indexed.similar(FIRST_ID, where="year > 3000").empty


def test_all_matches_individual_queries(indexed, monkeypatch):
    monkeypatch.setattr("msdmine.commands.similarity.similar._QUERIES_PER_TASK", 25)
    all_rows, individual_rows = (
        indexed.similar(all=True),
        indexed.similar(indexed.tracks()["track_id"]),
    )
    assert all_rows.drop(columns="score").equals(individual_rows.drop(columns="score"))
    np.testing.assert_allclose(all_rows["score"], individual_rows["score"], atol=1e-5)


def test_blend_returns_one_list_from_both_seeds(indexed):
    rows = indexed.similar(FIRST_ID, msd_songs.format_track_id(1), blend=True, k=6)
    assert rows["query"].nunique() == 1
    assert sorted(get_genre_indices(rows)) == [0, 0, 0, 1, 1, 1]
    with pytest.raises(UsageError, match="--blend needs queries"):
        indexed.similar(all=True, blend=True)


@pytest.mark.parametrize("aspect", ["histogram", "gaussian", "harmony", "rhythm"])
def test_transient_index_matches_the_stored_index(msd_collection, aspect):
    msd_collection.codebook(words=16)
    transient = msd_collection.similar(FIRST_ID, by=aspect)
    assert msd_collection.index(by=aspect)["fitted"]
    stored = msd_collection.similar(FIRST_ID, by=aspect)
    assert stored["track_id"].tolist() == transient["track_id"].tolist()
    assert len(stored) == 10


def test_harmony_and_timbre_aspects_read_different_features(indexed, tmp_path):
    hybrid = msd_songs.make_song(0, segments=120)
    donor = msd_songs.make_song(1, genre_index=1, artist_index=1, segments=120)
    hybrid["analysis/segments_pitches"] = donor["analysis/segments_pitches"]
    hybrid["analysis/songs"]["track_id"] = msd_songs.format_track_id(999).encode()
    msd_songs.write_songs(tmp_path / "hybrid.h5", [hybrid])
    for aspect, parent in (("gaussian", 0), ("harmony", 1)):
        best = indexed.similar(tmp_path / "hybrid.h5", by=aspect, k=1)
        assert best["track_id"].tolist() == [msd_songs.format_track_id(parent)]


def test_missing_index_or_stream_is_reported(msd_collection):
    with pytest.raises(InputError, match="`msdmine index` builds"):
        msd_collection.similar(FIRST_ID)
    with pytest.raises(InputError, match="no texture stream"):
        msd_collection.similar(FIRST_ID, by="texture")


def test_failed_query_does_not_affect_the_others(indexed, terminal):
    process = terminal("similar", "nothing like it", FIRST_ID, "-c", indexed.url, "-k", 2, "--json")
    assert process.status == 1
    assert [row["query"] for row in json.loads(process.out)] == [FIRST_ID, FIRST_ID]


def test_lists_reflect_added_and_removed_tracks_before_the_next_index(msd_collection, tmp_path):
    msd_collection.index()
    removed_id = msd_collection.similar(FIRST_ID)["track_id"][0]
    msd_collection.remove(removed_id)
    msd_collection.ingest(write_songs(tmp_path / "new", [60]))
    new_id = msd_songs.format_track_id(60)
    with pytest.warns(MsdmineWarning, match="lacks 1 new or changed track"):
        lists = (
            msd_collection.similar(FIRST_ID, new_id, k=99).groupby("query")["track_id"].agg(list)
        )
    assert not {removed_id, new_id} & set(lists[FIRST_ID])
    assert get_genre_indices({"track_id": lists[new_id][:3]}) == [0] * 3
    with pytest.warns(MsdmineWarning, match="lacks 1"):
        assert msd_collection.similar(all=True, k=1)["query"].nunique() == 60
    vectors_before_index = msd_collection.vectors()
    msd_collection.index()
    assert msd_songs.format_track_id(60) in set(
        msd_collection.similar(FIRST_ID, k=20, raw=True)["track_id"]
    )
    np.testing.assert_allclose(msd_collection.vectors(), vectors_before_index, atol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_tiny_collections(tmp_path, count):
    music = msdmine.open(tmp_path / "c", create=True, quiet=True)
    music.ingest(write_songs(tmp_path / "songs", range(count)))
    music.index()
    assert len(music.similar(FIRST_ID)) == count - 1
    assert len(music.similar(all=True)) == count * (count - 1)


def test_attenuated_copy_is_nearest_but_listed_once_and_silence_is_excluded(
    audio_collection, tmp_path
):
    samples = synthesize_song(next(iter(STYLES)), 0, 0, 6, 22050)
    for name, gain in (("quiet.wav", 0.4), ("silent.wav", 0)):
        with (tmp_path / name).open("wb") as file:
            write_wav(file, samples * gain, 22050)
    audio_collection.ingest(tmp_path / "quiet.wav", tmp_path / "silent.wav")
    audio_collection.index()
    nearest = audio_collection.similar(tmp_path / "quiet.wav", raw=True)["source"][0]
    assert nearest.endswith(f"{next(iter(STYLES))}/0-0.wav")
    sources = audio_collection.similar(audio_collection.tracks()["track_id"][20], k=99)["source"]
    assert sources.isin([nearest, str(tmp_path / "quiet.wav")]).sum() == 1
    assert len(sources) == 23
    with pytest.raises(InputError, match="silent"):
        audio_collection.similar(tmp_path / "silent.wav")


def test_cli_query_imports_no_heavy_library(indexed):
    script = (
        "import sys; from msdmine import cli; cli.run_cli(sys.argv[1:]);"
        "print(*{'dask', 'numba', 'pandas', 'scipy', 'sklearn'} & set(sys.modules), end='')"
    )
    arguments = [
        "similar",
        "song 17",
        FIRST_ID,
        "--where",
        "year > 1970",
        "-c",
        indexed.url,
        "--json",
    ]
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert len(json.loads(process.stdout)) == 20


def test_downsampled_copy_finds_its_original(audio_collection, tmp_path):
    audio_collection.index()
    for style in list(STYLES)[:3]:
        with (tmp_path / "low.wav").open("wb") as file:
            samples = soxr.resample(synthesize_song(style, 1, 1, 6, 22050), 22050, 16000)
            write_wav(file, samples, 16000)
        best = audio_collection.similar(tmp_path / "low.wav", k=1)["source"][0]
        assert best.endswith(f"{style}/1-1.wav")


@pytest.mark.extended
@pytest.mark.skipif(not CAN_ENCODE, reason="needs Debian's ffmpeg and wesnoth-1.16-music")
def test_low_bit_rate_mp3_finds_its_original(tmp_path):
    assert measure_copy_recall(WESNOTH, "mp3", 64, tmp_path) > 0.9


def test_texture_query_finds_the_same_style(audio_collection, tmp_path):
    audio_collection.index(by="texture")
    style = next(iter(STYLES))
    query = write_audio(tmp_path / "new.wav", style, artist=0, seed=7, seconds=6)
    assert f"/{style}/" in audio_collection.similar(query, by="texture")["source"][0]


@pytest.mark.extended
def test_all_on_a_cluster_matches_the_local_result(indexed, monkeypatch):
    monkeypatch.setattr("msdmine.commands.similarity.similar._QUERIES_PER_TASK", 25)
    distributed = msdmine.open(indexed.url, workers=2, quiet=True)
    for options in ({"where": "year > 1970"}, {"by": "rhythm"}):
        local, remote = (music.similar(all=True, **options) for music in (indexed, distributed))
        assert remote["track_id"].tolist() == local["track_id"].tolist()


def test_query_file_is_matched_to_a_track_by_current_content(audio_collection, tmp_path):
    first, second = list(STYLES)[:2]
    song = write_audio(tmp_path / "song.wav", first, 9, seconds=6)
    audio_collection.ingest(song)
    track = audio_collection.show(song)["track_id"]
    old_path = song.rename(tmp_path / "old.wav")
    write_audio(song, second, 9, seconds=7)
    assert audio_collection.ingest(song)["updated"] == 1
    audio_collection.index()
    assert audio_collection.show(song)["track_id"] == track
    assert track not in set(audio_collection.similar(song, k=99, raw=True)["track_id"])
    assert track in set(audio_collection.similar(old_path, k=99, raw=True)["track_id"])
    expected_id = audio_collection.show(old_path)["track_id"]
    audio_collection.ingest(old_path)
    assert audio_collection.show(expected_id)["source"] == str(old_path)
