import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from msdmine.errors import UsageError
from tests.support import msd_songs


def test_metrics_match_the_rankings_of_similar(msd_collection, song_directory, tmp_path):
    msd_collection.attach(song_directory.parent / "labels.csv")
    result = msd_collection.evaluate(
        "similar", method=["sound", "harmony"], k=5, predictions=tmp_path / "tracks.csv"
    )
    tracks = msd_collection.tracks().set_index("track_id")
    rankings = msd_collection.similar(all=True, by="harmony", raw=True, k=59)
    for column in ("artist", "genre"):
        queries, hits = (tracks[column][rankings[key]].to_numpy() for key in ("query", "track_id"))
        rankings[f"same_{column}"] = queries == hits
    precisions = [
        average_precision_score(ranking["same_artist"], -ranking["rank"])
        for _, ranking in rankings.groupby("query")
    ]
    other_artists = rankings[~rankings["same_artist"]].groupby("query").head(5)
    sound, harmony = result["methods"]
    assert harmony["map"] == pytest.approx(np.mean(precisions), abs=1e-3)
    assert harmony["precision"] == pytest.approx(other_artists["same_genre"].mean(), abs=1e-3)
    assert sound["precision"] > 2 * result["precision_chance"]
    assert len(pd.read_csv(tmp_path / "tracks.csv")) == 120


def test_sample_contains_whole_artists(msd_collection):
    result = msd_collection.evaluate("similar", tracks=20)
    assert result["tracks"] == result["tracks_with_artist_mates"] == 20
    assert result["methods"][0]["precision"] is None
    assert "20 tracks, sampled by artist from 60" in result["protocol"]


def test_grid_gives_one_row_per_value(msd_collection):
    result = msd_collection.evaluate("similar", grid={"dimensions": [2, 32]})
    first, second = result["methods"]
    assert (first["dimensions"], second["dimensions"]) == ("2", "32")
    assert first["map"] != second["map"]
    assert "best row is optimistic" in result["protocol"]
    comparison = result["comparisons"][0]
    assert (comparison["metric"], comparison["method"]) == ("map", "sound dimensions=32")
    assert comparison["difference"] == pytest.approx(second["map"] - first["map"], abs=1e-3)


def test_grid_of_codebooks_applies_only_to_the_histogram_method(msd_collection):
    for name, words in [("small", 4), ("large", 8)]:
        msd_collection.codebook(name=name, words=words)
    result = msd_collection.evaluate("similar", method="sound,histogram", grid="model=small,large")
    rows = [(row["method"], row["model"]) for row in result["methods"]]
    assert rows == [("sound", None), ("histogram", "small"), ("histogram", "large")]


def test_copy_of_a_recording_is_not_a_same_artist_hit(msd_collection, tmp_path):
    copies = [msd_songs.make_song(0, artist_index=99, segments=120) for _ in range(2)]
    for number, song in enumerate(copies, 100):
        song["analysis/songs"]["track_id"] = msd_songs.format_track_id(number).encode()
        song["metadata/songs"]["song_id"] = b"SOCOPY"
    msd_songs.write_songs(tmp_path / "copies.h5", copies)
    assert msd_collection.ingest(tmp_path / "copies.h5")["added"] == 2
    where = "artist == 'Artist 99' or artist == 'Artist 1'"
    result = msd_collection.evaluate("similar", where=where)
    counts = [result[key] for key in ("tracks", "tracks_with_artist_mates", "copies_excluded")]
    assert counts == [5, 4, 1]
    assert result["where"] == where
    assert f"5 tracks that pass `{where}`" in result["protocol"]
    assert "1 extra copy excluded" in result["protocol"]
    assert "1 extra copy included" in msd_collection.evaluate("cluster", where=where)["protocol"]


def test_protocol_states_unknown_artists_and_undetected_copies(audio_collection):
    result = audio_collection.evaluate("similar", label="folder")
    assert result["methods"][0]["map"] is None
    assert "artist of 24 tracks is unknown" in result["protocol"]
    assert "re-encoded copy can count as a same-artist hit" in result["protocol"]


def test_missing_codebook_is_fitted_but_not_stored(msd_collection):
    (row,) = msd_collection.evaluate("similar", method="histogram", tracks=20)["methods"]
    assert row["map"] > 0.3
    assert msd_collection.models().empty


@pytest.mark.parametrize("options", [{"model": "default"}, {"grid": {"model": ["a", "b"]}}])
def test_codebook_without_the_histogram_method_is_refused(msd_collection, options):
    with pytest.raises(UsageError, match="no effect without --method histogram"):
        msd_collection.evaluate("similar", **options)
