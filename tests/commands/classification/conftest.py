import pandas as pd
import pytest

from tests.support.msd_songs import format_track_id


@pytest.fixture
def music(msd_collection, song_directory):
    """60 songs. Song n has genre n % 3 and artist n % 15."""
    msd_collection.attach(song_directory.parent / "labels.csv")
    return msd_collection


@pytest.fixture
def attach_column(msd_collection, tmp_path):
    """Return a function that gives song n the value `values[n]`."""

    def attach_values(name, values, **options):
        table = pd.DataFrame({"track_id": map(format_track_id, range(len(values))), name: values})
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        msd_collection.attach(tmp_path / f"{name}.csv", **options)

    return attach_values


@pytest.fixture
def read_column(msd_collection):
    """Return a function that reads a column in song order."""
    return lambda name: msd_collection.tracks(sort="track_id").set_index("track_id")[name]
