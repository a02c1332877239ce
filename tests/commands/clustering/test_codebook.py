import numpy as np
import pytest
from scipy.spatial.distance import cdist

import msdmine
from msdmine.errors import InputError, MsdmineWarning, UsageError
from tests.support import msd_songs
from tests.support.inputs import write_songs


def test_histograms_count_the_nearest_words_of_nonsilent_frames(msd_collection):
    msd_collection.codebook(words=16, coefficients="1:9")
    codebook, counts = msd_collection.model("codebook"), np.asarray(msd_collection.histograms())
    for row, track in enumerate(msd_collection.tracks()["track_id"][:6]):
        frames = msd_collection.frames(track)
        frames = frames[frames[:, 0] != 0, 1:9] / codebook.scale
        words = cdist(frames, codebook.centroids).argmin(axis=1)
        np.testing.assert_array_equal(counts[row], np.bincount(words, minlength=16))


def test_codebook_is_reused_until_the_tracks_drift(msd_collection, tmp_path):
    music = msd_collection
    first = music.codebook(words=32)
    assert music.codebook(words=32)["snapshot"] == first["snapshot"]

    music.ingest(write_songs(tmp_path / "same_distribution", range(60, 75)))
    computed_on_demand = np.asarray(music.histograms())
    updated = music.codebook(words=32)
    assert (updated["fitted"], updated["counted"]) == (False, 15)
    np.testing.assert_array_equal(music.histograms(), computed_on_demand)

    music.ingest(write_songs(tmp_path / "other", range(75, 90), seed=7))
    refitted = music.codebook(words=32)
    assert refitted["reason"].startswith("drift") and refitted["counted"] == 90


def test_options_and_removals_cause_a_refit(msd_collection):
    msd_collection.codebook(words=8)
    assert msd_collection.codebook(words=9)["reason"] == "options changed: words"
    assert msd_collection.codebook(words=9, refit=True)["reason"] == "--refit"
    msd_collection.remove([msd_songs.format_track_id(number) for number in range(40)])
    assert (
        msd_collection.codebook(words=9)["reason"]
        == "0 added and 40 removed since the fit on 60 tracks"
    )


def test_small_codebook_grows_with_the_collection(tmp_path):
    music = msdmine.open(tmp_path / "collection", create=True, quiet=True)
    music.ingest(write_songs(tmp_path / "songs", [0]))
    assert music.codebook()["words"] == 15
    music.ingest(write_songs(tmp_path / "songs", [2, 4]))
    assert music.codebook()["words"] == 45


def test_named_codebook_fits_on_a_filter_and_covers_every_track(audio_collection):
    audio_collection.codebook(words=4)
    directory = audio_collection.tracks()["folder"][0]
    options = {"features": "chroma", "frames_per_track": 20, "where": f"folder == '{directory}'"}
    audio_collection.codebook(name="harmony", words=6, **options)
    counts = np.asarray(audio_collection.histograms("harmony"))
    assert counts.shape == (24, 6) and (counts.sum(axis=1) == 20).all()
    with pytest.raises(InputError, match="default, harmony"):
        audio_collection.histograms()


def test_options_are_kept_and_a_refit_recomputes_every_histogram(msd_collection):
    first = msd_collection.codebook(words=8, coefficients="1:9")
    assert msd_collection.codebook()["snapshot"] == first["snapshot"]
    assert msd_collection.codebook(words=4)["counted"] == 60
    assert msd_collection.model("codebook").centroids.shape == (4, 8)
    assert msd_collection.histograms().shape == (60, 4)


def test_options_that_cannot_take_effect_are_reported(msd_collection):
    with pytest.raises(UsageError, match="--coefficients 1:9 has no effect on --features chroma"):
        msd_collection.codebook(features="chroma", coefficients="1:9")
    with pytest.warns(MsdmineWarning, match="not --words 100"):
        msd_collection.codebook(words=100, frames_per_track=2)
