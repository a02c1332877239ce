"""What a run records, and the job file that repeats it."""

import json
import platform
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import msdmine


def write_last_job(collection, terminal, path):
    run_id = collection.runs()["run"].iloc[-1]
    return terminal("runs", run_id, "-c", collection.url, "-o", path)


def test_run_and_model_record_stored_options_defaults_and_versions(msd_collection):
    msd_collection.codebook(words=8, seed=5)
    msd_collection.codebook(iterations=2)
    run = msd_collection.runs(msd_collection.runs()["run"].iloc[-1])
    (provenance,) = msd_collection.models()["provenance"]
    expected = {"words": 8, "seed": 5, "iterations": 2, "features": ["timbre"], "where": None}
    assert expected.items() <= run["steps"][0]["options"].items()
    assert expected.items() <= provenance["options"].items()
    assert run["versions"] == provenance["versions"]
    assert run["versions"]["numpy"] == np.__version__
    assert run["versions"]["python"] == platform.python_version()


def test_job_reproduces_mine_in_another_collection(song_directory, tmp_path, terminal):
    labels = shutil.copy(song_directory.parent / "labels.csv", tmp_path / "${HOME} labels.csv")
    first = msdmine.open(tmp_path / "first", create=True, quiet=True)
    first.ingest(song_directory)
    first.index(dimensions=5, seed=3)
    first.mine(
        song_directory, attach=labels, method="gmm", components=2, coefficients="1:9", words=8,
        clusters=4, report=False,
    )  # fmt: skip
    assert write_last_job(first, terminal, tmp_path / "job.yaml").status == 0

    msdmine.run(tmp_path / "job.yaml", collection=tmp_path / "second", quiet=True)
    second = msdmine.open(tmp_path / "second", quiet=True)
    columns = ["track_id", "genre_predicted", "genre_confidence", "cluster"]
    pd.testing.assert_frame_equal(second.tracks()[columns], first.tracks()[columns])
    pd.testing.assert_frame_equal(second.vectors(), first.vectors())
    pd.testing.assert_frame_equal(second.histograms(), first.histograms())
    assert second.vectors().shape[1] <= 5


def test_evaluation_has_provenance_and_its_job_gives_equal_scores(
    msd_collection, terminal, tmp_path
):
    command = ("evaluate", "cluster", "--clusters", 3, "--seed", 7, "-c", msd_collection.url)
    assert "numpy" not in terminal(*command).out
    result = json.loads(terminal(*command, "--json").out)
    assert result["provenance"]["seed"] == 7
    assert result["provenance"]["versions"]["msdmine"] == msdmine.__version__

    write_last_job(msd_collection, terminal, tmp_path / "job.yaml")
    assert len(yaml.safe_load((tmp_path / "job.yaml").read_text())["steps"]) == 1
    repeated = msdmine.run(tmp_path / "job.yaml", quiet=True)["steps"][-1]["result"]
    assert json.loads(json.dumps(repeated)) == result
    assert msd_collection.models().empty


def test_runs_that_a_job_cannot_repeat_are_refused(msd_collection, terminal, tmp_path):
    path = tmp_path / "job.yaml"
    msd_collection.attach(msd_collection.tracks()[["track_id"]].assign(mood="calm"))
    assert "DataFrame" in write_last_job(msd_collection, terminal, path).err
    with pytest.raises(msdmine.MsdmineError):
        msd_collection.train(label="absent")
    assert "'failed'" in write_last_job(msd_collection, terminal, path).err
    assert "name the run" in terminal("runs", "-c", msd_collection.url, "-o", path).err
    assert not path.exists()
