"""Release year regression of MSD songs, against scikit-learn's ridge regression and the median."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import mean_absolute_error, root_mean_squared_error
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import msdmine
from benchmarks.harness import Config
from benchmarks.results import Row, Table
from msdmine.core.ragged import Array
from msdmine.features.descriptors import compute_descriptors
from tests.support import msd_songs

_BASELINES = {
    "scikit-learn ridge on the descriptors": make_pipeline(
        StandardScaler(), RidgeCV(alphas=np.logspace(0, 5, 11))
    ),
    "median of the training years": DummyRegressor(strategy="median"),
}
_METRICS = {"mean absolute error": mean_absolute_error, "RMSE": root_mean_squared_error}


def run(config: Config) -> Iterator[Table]:
    collection = config.create_collection("year.msdmine", workers=0)
    if directory := config.find_data("msd/songs"):
        name, repeats = "MSD songs", 3
    else:
        name, repeats, directory = "synthetic songs", 1, config.temp_directory / "songs"
        songs = [msd_songs.make_song(n, artist_index=n % 12, segments=60) for n in range(36)]
        msd_songs.write_songs(directory / "songs.h5", songs)
    collection.ingest(directory)
    path = config.temp_directory / "predictions.parquet"
    result = collection.evaluate("classify", label="year", repeats=repeats, predictions=path)
    table, descriptors = pd.read_parquet(path), _compute_descriptors(collection)
    assert abs(mean_absolute_error(table["label"], table["predicted"]) - result["mae"]) < 1e-3
    for _, split in table.groupby("repeat"):
        vectors = np.array([descriptors[track] for track in split["track_id"]])
        for baseline, model in _BASELINES.items():
            table.loc[split.index, baseline] = cross_val_predict(
                model, vectors, split["label"], groups=split["fold"], cv=LeaveOneGroupOut()
            )
    rows = [
        Row(
            f"Release year of {name}: {metric}",
            compute_metric(table["label"], table["predicted"]),
            "years",
            {baseline: compute_metric(table["label"], table[baseline]) for baseline in _BASELINES},
        )
        for metric, compute_metric in _METRICS.items()
    ]
    caption = (
        f"Default options on the {result['tracks']} {name} that have a year, in five folds that "
        f"share no artist, with {repeats} seeds. The baselines get the same folds, and ridge "
        "selects its penalty within the training tracks. Lower is better."
    )
    yield Table("accuracy", caption, rows)


def _compute_descriptors(collection: msdmine.Collection) -> dict[str, Array]:
    with collection.open_context() as context:
        vectors = context.get_dataset().gather(compute_descriptors, title="Describing tracks")
        return dict(zip(context.snapshot.tracks["track_id"].to_pylist(), vectors, strict=True))
