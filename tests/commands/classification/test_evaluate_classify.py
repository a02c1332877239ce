import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, balanced_accuracy_score

from msdmine.errors import InputError, MsdmineWarning, UsageError
from tests.support.msd_songs import get_genre_name

FAST_OPTIONS = {"method": "gaussian-svm", "folds": 2}


def test_methods_are_compared_on_the_same_artist_disjoint_folds(music, tmp_path):
    path, snapshot_count = tmp_path / "predictions.csv", len(music.snapshots())
    methods, grid = ["gmm", "gaussian-svm"], {"components": [1, 2]}
    result = music.evaluate("classify", method=methods, grid=grid, folds=3, predictions=path)
    candidates = [(row["method"], row["options"]) for row in result["methods"]]
    assert candidates == [("gmm", "components=1"), ("gmm", "components=2"), ("gaussian-svm", "")]
    table = pd.read_csv(path).merge(music.tracks()[["track_id", "artist"]])
    assert (table.groupby("artist")["fold"].nunique() == 1).all()
    first, row = table[table["options"] == "components=1"], result["methods"][0]
    expected = balanced_accuracy_score(first["label"], first["predicted"])
    assert row["low"] <= row["balanced_accuracy"] == round(expected, 4) <= row["high"]
    assert np.sum(result["confusion"], axis=1).tolist() == [20, 20, 20]
    assert [row["components"] for row in result["methods"]] == ["1", "2", None]
    assert table["components"].isna().tolist() == (table["method"] == "gaussian-svm").tolist()
    assert result["method_parameters"]["gmm components=2"]["components"] == 2
    assert [row["method"] for row in result["comparisons"]] == [result["method"]] * 2
    assert (result["chance"], result["where"]) == (0.3333, None)
    assert result["protocol"].startswith("3 folds that share no artist;")
    assert "best of 3 candidates was chosen on the test folds" in result["protocol"]
    assert "warnings" not in result
    assert len(music.snapshots()) == snapshot_count


def test_terminal_shows_progress_and_names_the_confusion_matrix(music, terminal):
    arguments = ["--method", "gaussian-svm", "--folds", 2]
    process = terminal("evaluate", "classify", "-c", music.url, *arguments)
    assert "[2/2] gaussian-svm, fold 2; about" in process.err
    assert "true \\ predicted  hip hop  jazz  rock\n" in process.out
    assert process.out.count("confusion") == 1


def test_tags_are_scored_by_mean_average_precision(msd_collection, attach_column, tmp_path):
    attach_column("mood", ["loud;fast", "loud;slow", "soft;slow"] * 20, lists=True)
    path = tmp_path / "tags.parquet"
    result = msd_collection.evaluate("classify", label="mood", predictions=path, **FAST_OPTIONS)
    by_tag = pd.read_parquet(path).groupby("tag")
    expected = np.mean([average_precision_score(t["label"], t["confidence"]) for _, t in by_tag])
    assert result["mean_average_precision"] == pytest.approx(expected, abs=1e-4)
    assert result["chance"] == 0.5


def test_label_that_depends_only_on_the_artist_is_unpredictable(music, attach_column):
    attach_column("side", [n % 15 // 3 % 2 for n in range(60)])
    options = {"label": "side", "method": "gaussian-svm", "folds": 4}
    assert music.evaluate("classify", **options)["balanced_accuracy"] < 0.7
    ungrouped = music.evaluate("classify", **options, group="track_id")
    assert ungrouped["balanced_accuracy"] > 0.8
    assert "artist" not in ungrouped["protocol"]


def test_copies_share_a_fold_without_artist_grouping(music, attach_column, tmp_path):
    attach_column("duplicate_group", [f"group {n % 30}" for n in range(60)])
    path = tmp_path / "predictions.csv"
    music.evaluate("classify", method="gaussian-svm", group="track_id", predictions=path)
    folds = pd.read_csv(path).sort_values("track_id")["fold"].tolist()
    assert folds[:30] == folds[30:]
    assert len(set(folds)) == 5


def test_named_split_tests_only_its_test_set(music, attach_column):
    attach_column("split", ["test" if n % 15 < 3 else "train" for n in range(60)])
    result = music.evaluate("classify", folds="split", method="gaussian-svm")
    assert result["tracks"] == 12
    assert [row["tracks"] for row in result["per_class"]] == [4, 4, 4]
    assert "share" not in result["protocol"]


def test_named_split_excludes_copies_and_reports_shared_artists(music, attach_column):
    attach_column("split", ["test"] * 6 + ["train"] * 54)
    attach_column("duplicate_group", ["x", *[None] * 14, "x"])
    with pytest.warns(MsdmineWarning, match="share 6 values of artist"):
        result = music.evaluate("classify", folds="split", method="gaussian-svm")
    assert "share 6 values of artist. Training excluded 1 copy of" in result["protocol"]


def test_protocol_does_not_claim_disjoint_artists_if_they_are_unknown(audio_collection):
    result = audio_collection.evaluate("classify", label="folder", **FAST_OPTIONS)
    assert result["protocol"].startswith("2 folds, grouped by recording;")
    assert "artist of 24 of 24 tracks is unknown" in result["protocol"]


def test_protocol_names_the_filter_and_a_split_artist(music):
    where = f"genre != '{get_genre_name(0)}' or artist in ['Artist 0', 'Artist 3']"
    result = music.evaluate("classify", where=where, **FAST_OPTIONS)
    assert (result["where"], result["tracks"]) == (where, 48)
    assert where in result["protocol"]
    assert "share no artist" not in result["protocol"]
    assert "split by recording within the training tracks" in result["protocol"]
    assert "candidates" not in result["protocol"]


def test_option_that_no_method_uses_gives_a_warning_and_one_candidate(music):
    with pytest.warns(MsdmineWarning, match="gaussian-svm does not use --topics, --words"):
        result = music.evaluate("classify", words=8, grid="topics=2,3", **FAST_OPTIONS)
    assert len(result["methods"]) == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"label": "genr"}, UsageError, "did you mean 'genre'"),
        ({"where": f"genre == '{get_genre_name(0)}'"}, InputError, "only the value"),
        ({"where": "year > 3000"}, InputError, "no track passes"),
        ({"min_tracks": 21}, InputError, "lower --min-tracks"),
        ({"method": "texture"}, InputError, "needs audio"),
        ({"folds": "genre"}, InputError, "occurs in a single fold"),
        ({"folds": 1}, UsageError, "give 2 or more"),
        ({"grid": "component=1,2"}, UsageError, "did you mean 'components'"),
        ({"grid": "components=0"}, UsageError, "components is '0'"),
        ({"grid": "components"}, UsageError, "has no values"),
        ({"group": "genre", "folds": 2}, InputError, "fewer than two classes"),
        ({"group": "terms"}, UsageError, "--group terms has lists"),
    ],
)
def test_invalid_request_names_its_remedy(music, options, error, message):
    with pytest.raises(error, match=message):
        music.evaluate("classify", **options)
