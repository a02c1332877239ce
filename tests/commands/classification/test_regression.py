import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from msdmine.commands.classification.tasks import infer_task
from msdmine.errors import InputError, MsdmineWarning, UsageError
from tests.support.msd_songs import format_track_id, write_song

# The genre, n % 3, determines the decade. The last six songs have no label.
RELEASES = [1960 + 20 * (n % 3) + n % 4 for n in range(54)]


@pytest.fixture
def releases(msd_collection, attach_column):
    attach_column("released", RELEASES)
    return msd_collection


def test_numeric_label_is_regressed_out_of_fold(releases, read_column, tmp_path):
    result, predicted = releases.train(label="released"), read_column("released_predicted")
    assert (result["task"], result["method"], result["tracks"]) == (
        "regression",
        "kernel-ridge",
        54,
    )
    assert (predicted.dtype, predicted.notna().all()) == (float, True)
    assert "released_confidence" not in releases.tracks()
    assert result["mae"] == pytest.approx(np.abs(predicted[:54] - RELEASES).mean(), rel=1e-4)
    median_error = np.abs(RELEASES - np.median(RELEASES)).mean()
    assert result["baseline"]["mae"] == pytest.approx(median_error, rel=1e-4)
    assert result["mae"] < median_error / 2
    assert not releases.train(name="released")["fitted"]

    write_song(tmp_path / "new.h5", 99, genre_index=2, artist_index=99, segments=120)
    rows = releases.classify(format_track_id(0), tmp_path / "new.h5", k=3)
    assert rows["label"].tolist() == [predicted.iloc[0], pytest.approx(2001, abs=15)]
    assert rows["confidence"].isna().all()
    assert releases.classify(all=True).sort_values("track_id")["label"].tolist() == list(predicted)
    with pytest.raises(InputError, match="is a regressor"):
        releases.classify(format_track_id(0), window=2)
    releases.report(output=tmp_path / "report.html")
    assert "mean absolute error with kernel-ridge" in (tmp_path / "report.html").read_text()


def test_stored_model_keeps_its_task_until_task_is_given(releases):
    with pytest.warns(MsdmineWarning, match="released is numeric"):
        assert releases.train(label="released", method="gaussian-svm")["classes"] == 12
    assert not releases.train(label="released")["fitted"]
    assert releases.train(label="released", task="regression")["method"] == "kernel-ridge"
    assert "released_confidence" not in releases.tracks()
    step = releases.update()["steps"][0]["result"]
    assert (step["task"], step["fitted"]) == ("regression", False)


def test_evaluation_matches_scikit_learn_and_a_training_median(releases, tmp_path):
    path = tmp_path / "predictions.parquet"
    result = releases.evaluate("classify", label="released", folds=3, predictions=path)
    table = pd.read_parquet(path).merge(releases.tracks()[["track_id", "artist"]])
    assert (table.groupby("artist")["fold"].nunique() == 1).all()
    functions = metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score
    for scores, column in [(result, "predicted"), (result["baseline"], "baseline")]:
        expected = [function(table["label"], table[column]) for function in functions]
        assert [scores["mae"], scores["rmse"], scores["r2"]] == pytest.approx(expected, abs=1e-3)
    is_first = table["fold"] == 1
    assert set(table["baseline"][is_first]) == {table["label"][~is_first].median()}
    (comparison,) = result["comparisons"]
    assert (comparison["versus"], comparison["p_value"] < 0.05) == ("baseline (median)", True)
    releases.report(output=tmp_path / "report.html")
    assert f"<b>{result['mae']:.3g}</b> mean absolute" in (tmp_path / "report.html").read_text()


def test_regressor_reads_an_attached_vector(msd_collection):
    values = np.random.default_rng(0).uniform(size=60)
    vectors = [[value, value**2] for value in values]
    track_ids = list(map(format_track_id, range(60)))
    msd_collection.attach(pd.DataFrame({"track_id": track_ids, "valence": values}))
    msd_collection.attach(pd.DataFrame({"track_id": track_ids, "custom": vectors}))
    assert msd_collection.train(label="valence", features="custom")["r2"] > 0.95


def test_small_integer_codes_stay_classes(msd_collection):
    columns = {
        "classification": {"stars": [1, 2, 5], "pitch": [0.0, 11.0, 4.0], "flag": [0.5, 0.5, 900],
                           "style_id": [12, 400, 1235]},
        "regression": {"released": [1990, 1991, 1992], "valence": [0.1, 0.5, 0.7]},
    }  # fmt: skip
    table = pd.DataFrame(columns["classification"] | columns["regression"])
    msd_collection.attach(table.assign(track_id=[format_track_id(n) for n in range(3)]))
    with msd_collection.open_context() as context:
        for task, names in columns.items():
            assert {infer_task(context, name) for name in names} == {task}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "artist", "task": "regression"}, "needs one number per track"),
        ({"label": "tempo", "task": "regression", "method": "gmm"}, "use --method kernel-ridge"),
        ({"label": "tempo", "max_classes": 3}, "kernel-ridge does not use --max-classes"),
    ],
)
def test_invalid_regression_names_its_remedy(msd_collection, options, message):
    with pytest.raises(UsageError, match=message):
        msd_collection.train(**options)
