import shutil
from dataclasses import replace

import numpy as np
import pytest

import msdmine
from msdmine.classifiers import gmm
from msdmine.errors import InputError, MsdmineWarning, UsageError
from tests.support.inputs import write_songs
from tests.support.msd_songs import format_track_id, get_genre_name, write_song

GENRES = [get_genre_name(index) for index in range(3)]
SMALL_GMM = {"method": "gmm", "components": 2}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "gmm", "components": 4},
        {"method": "gmm", "components": 2, "covariance": "full", "vote": True},
        {"method": "gmm", "components": 8, "adapt": True, "features": "timbre,chroma"},
        {"method": "gaussian-svm", "coefficients": "1:12", "deltas": True},
        {"method": "histogram-svm", "words": 32},
        {"method": "histogram-svm", "words": 32, "distance": "kl", "landmarks": 20},
        {"method": "plsa", "words": 32, "topics": 6},
    ],
    ids=str,
)
def test_method_predicts_unlabeled_and_held_out_songs(
    msd_collection, attach_column, read_column, options
):
    attach_column("genre", GENRES * 15)
    result = msd_collection.train(**options)
    assert (result["tracks"], result["classes"], result["classified"]) == (45, 3, 60)
    is_correct = (read_column("genre_predicted") == GENRES * 20).to_numpy()
    assert is_correct[45:].mean() > 0.85
    assert is_correct[:45].mean() > 0.75
    assert result["balanced_accuracy"] == pytest.approx(is_correct[:45].mean(), abs=1e-4)
    assert read_column("genre_confidence").between(1 / 3, 1).all()


@pytest.mark.parametrize("max_sample_size", [50_000, 30])
@pytest.mark.parametrize("has_tags", [False, True])
def test_labels_that_can_only_be_memorized_are_not_repeated(
    msd_collection, attach_column, read_column, monkeypatch, has_tags, max_sample_size
):
    monkeypatch.setattr("msdmine.classifiers.training_set.MAX_SAMPLE_SIZE", max_sample_size)
    labels = np.array(["a", "b"])[np.arange(60) % 15 // 3 % 2]  # Depends only on the artist.
    attach_column("side", labels, lists=has_tags)
    msd_collection.train(label="side", method="gmm", components=16)
    predicted = read_column("side_predicted").map(lambda value: value[0])
    assert np.mean(predicted == labels) < 0.7
    for options in ({}, {"k": 11}):  # The second is not stored.
        best = msd_collection.classify(all=True, **options).groupby("query").first()
        assert best["label"].tolist() == predicted.tolist()
        assert best["confidence"].tolist() == pytest.approx(
            read_column("side_confidence"), abs=1e-4
        )
    votes = msd_collection.classify(all=True, vote=True, k=1).sort_values("query")
    assert np.mean(votes["label"] == labels) < 0.7


def test_wrong_label_is_found_and_its_correction_refits(music, attach_column):
    labels = GENRES * 20
    attach_column("genre", [GENRES[1], *labels[1:]])
    music.train()
    suspects = music.tracks(where="genre != genre_predicted and genre_confidence > 0.7")
    assert suspects["track_id"].tolist() == [format_track_id(0)]
    attach_column("genre", labels)
    assert music.train()["reason"] == "1 label changed"
    assert music.tracks(where="genre != genre_predicted and genre_confidence > 0.7").empty


def test_changed_song_gets_a_new_prediction(tmp_path, song_directory):
    directory = shutil.copytree(song_directory, tmp_path / "songs")
    music = msdmine.open(tmp_path / "collection", create=True, quiet=True)
    music.ingest(directory)
    music.attach(song_directory.parent / "labels.csv")
    music.train(**SMALL_GMM)
    track_id = format_track_id(0)
    assert music.classify(track_id)["label"].item() == GENRES[0]
    path = directory / f"{track_id}.h5"
    write_song(path, 0, genre_index=1, artist_index=1, segments=100)
    assert music.classify(path)["label"].item() == GENRES[1]
    music.ingest(directory)
    assert music.classify(track_id)["label"].item() == GENRES[1]
    assert not music.train()["fitted"]
    assert music.tracks().set_index("track_id")["genre_predicted"][track_id] == GENRES[1]


def test_model_is_refitted_only_when_its_tracks_labels_or_options_change(
    music, attach_column, read_column, tmp_path
):
    first = music.train(**SMALL_GMM)
    second = music.train(**SMALL_GMM)
    assert (second["fitted"], second["classified"]) == (False, 0)
    assert second["snapshot"] == first["snapshot"]
    music.ingest(write_songs(tmp_path / "few", range(60, 63)))
    attach_column("genre", GENRES * 21)
    update = music.train()
    assert (update["fitted"], update["classified"]) == (False, 3)
    assert read_column("genre_predicted")[60:].tolist() == GENRES
    attach_column("genre", GENRES * 20 + ["polka"] * 3)
    assert music.train()["reason"] == "a class was added"
    attach_column("genre", GENRES * 21)
    assert music.train()["reason"] == "3 labels changed"
    music.ingest(write_songs(tmp_path / "many", range(63, 78)))
    attach_column("genre", GENRES * 26)
    assert music.train()["reason"].startswith("15 added and 0 removed")
    assert music.train(seed=1)["reason"] == "options changed: seed"
    assert music.train(refit=True)["fitted"]


def test_newly_identified_copies_refit_the_model(music, attach_column):
    music.train(**SMALL_GMM)
    attach_column("duplicate_group", ["x", *[None] * 14, "x"])  # Both are by artist 0.
    assert not music.train()["fitted"]
    attach_column("duplicate_group", ["x", None, None, "x"])
    assert music.train()["reason"] == "training tracks were identified as one recording or group"


def test_stored_options_apply_until_the_method_changes(music, attach_column):
    attach_column("style", GENRES * 20)
    music.train(label="style", name="small", where="track_id != ''", **SMALL_GMM)
    result = music.train(name="small", refit=True)
    assert (result["label"], result["method"]) == ("style", "gmm")
    assert len(music.model("small").scorers[0].mixtures[0]) == 2
    assert music.update()["snapshot"] == result["snapshot"]
    assert music.train(name="small", method="fusion")["reason"] == "options changed: method"
    assert len(music.model("small").voting.scorers[0].mixtures[0]) == 16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gmm", "topics": 3, "words": 512}, "gmm does not use --topics, --words"),
        ({"components": 4}, "gaussian-svm does not use --components"),
        ({"parameters": {"landmarks": 4}}, "no --parameter 'landmarks'; use --landmarks"),
        ({"method": "gmmm"}, "did you mean 'gmm'"),
    ],
)
def test_option_that_the_method_does_not_use_is_refused(music, options, message):
    music.train(method="gaussian-svm")
    with pytest.raises(UsageError, match=message):
        music.train(**options)


def test_mine_warns_about_an_unused_option_and_does_not_refit(music, song_directory):
    music.train(method="gaussian-svm")
    with pytest.warns(MsdmineWarning, match="gaussian-svm does not use --components"):
        steps = music.mine(song_directory, components=4, words=8, report=False)["steps"]
    assert [step["result"]["fitted"] for step in steps if step["step"] == "train"] == [False]


def test_update_skips_a_model_whose_label_column_is_gone(msd_collection, attach_column):
    attach_column("style", GENRES * 20)
    msd_collection.train(label="style", **SMALL_GMM)
    msd_collection.attach(undo=True, columns="style")
    (step,) = msd_collection.update()["steps"]
    assert "there is no column 'style'" in step["skipped"]


def test_attached_column_is_never_overwritten(music, attach_column, read_column):
    attach_column("genre_confidence", [5] * 60)
    with pytest.raises(UsageError, match="'genre_confidence': it holds attached values"):
        music.train(**SMALL_GMM)
    music.train(name="other", **SMALL_GMM)
    assert set(read_column("genre_confidence")) == {5}


def test_model_of_another_version_is_refused_and_refitted(music, monkeypatch):
    music.train(**SMALL_GMM)
    monkeypatch.setattr(gmm, "SPEC", replace(gmm.SPEC, version=0))
    with pytest.raises(InputError, match="installed gmm method has 'classifier-0'"):
        music.classify(format_track_id(0), vote=True)
    assert music.train()["reason"] == "new algorithm version"


def test_spellings_are_one_class_and_numbers_stay_numbers(
    msd_collection, attach_column, read_column
):
    spellings = ["Hip Hop", "jazz", "", "Hip Hop", "JAZZ ", "", "hip  hop", "jazz", ""]
    attach_column("style", (spellings * 7)[:60])
    attach_column("era", [1970, 1980, 1990] * 20)
    msd_collection.train(label="style", **SMALL_GMM)
    msd_collection.train(label="era", name="when", task="classification", **SMALL_GMM)
    assert set(read_column("style_predicted")) == {"Hip Hop", "jazz"}
    assert msd_collection.classify(format_track_id(1), model="when")["label"].item() == 1980
    with pytest.raises(InputError, match="choose a classifier with --model: style, when"):
        msd_collection.classify(format_track_id(1))


@pytest.mark.parametrize("method", ["fusion", "gmm", "gaussian-svm", "histogram-svm", "plsa"])
def test_two_labeled_tracks_are_enough(msd_collection, attach_column, read_column, method):
    attach_column("genre", GENRES[:2])
    result = msd_collection.train(method=method)
    assert f"{', '.join(sorted(GENRES[:2]))}: only one track" in result["remarks"]
    assert read_column("genre_predicted")[15:17].tolist() == GENRES[:2]  # The same two artists.
    assert read_column("genre_confidence").max() <= 0.75


def test_tags_are_predicted_as_lists(msd_collection, attach_column, read_column):
    tags = ["loud;fast", "loud;slow", "soft;slow"] * 20
    attach_column("mood", tags, lists=True)
    assert msd_collection.train(label="mood")["mean_average_precision"] > 0.9
    pairs = zip(read_column("mood_predicted"), tags, strict=True)
    assert np.mean([set(predicted) == set(text.split(";")) for predicted, text in pairs]) > 0.85
    assert set(msd_collection.classify(format_track_id(1))["label"]) == {"loud", "slow"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "60 tracks, held out by artist during training. The hyperparameters"),
        ({"group": "track_id"}, "held out by recording"),
        ({"label": "artist"}, "15 values of artist could not be held out"),
        ({"where": "track_id != ''"}, "Only tracks that pass `track_id != ''`"),
    ],
)
def test_training_protocol_states_how_tracks_were_held_out(music, options, expected):
    music.train(method="gaussian-svm", **options)
    (details,) = music.models().query("kind == 'classifier'")["details"]
    assert expected in details["protocol"]


@pytest.mark.extended
def test_real_sounds_are_classified_with_calibrated_confidence(real_data, tmp_path):
    for path in (real_data / "esc10").glob("*/[123]-*"):
        (tmp_path / "sounds" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "sounds" / path.parent.name)
    music = msdmine.open(tmp_path / "collection", create=True, quiet=True)
    music.ingest(tmp_path / "sounds")
    music.train(label="folder")
    test_paths = sorted((real_data / "esc10").glob("*/5-*"))
    predictions = music.classify(*test_paths)
    is_correct = predictions["label"] == [path.parent.name for path in test_paths]
    assert is_correct.mean() > 0.8
    assert predictions["confidence"].mean() == pytest.approx(is_correct.mean(), abs=0.1)
