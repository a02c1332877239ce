"""`add_stream`: users' functions of the audio or of other streams."""

import shutil

import numpy as np
import pandas as pd
import pytest

import msdmine
from msdmine.core.streams import TimeBase
from msdmine.errors import InputError, MsdmineWarning, UsageError
from msdmine.runtime import function_streams
from msdmine.runtime.streams import STREAMS, resolve_stream
from msdmine.sources.audio.reader import write_wav
from tests.support.inputs import write_songs
from tests.support.msd_songs import format_track_id

TRACK = format_track_id(7)


def compute_means(timbre):
    return timbre.mean(axis=0)


def resolve_time_base(music, name):
    with music.open_context() as context:
        return resolve_stream(context.snapshot, name).time_base


def write_constant(path, level, sample_count=22050):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        write_wav(file, np.full(sample_count, level), 22050)
    return path


def test_function_of_streams_computes_only_what_is_stale(msd_collection, tmp_path):
    result = msd_collection.add_stream("means", compute_means, inputs="timbre")
    assert (result["computed"], result["per"], result["features"]) == (60, "track", 12)
    expected = msd_collection.frames(TRACK).mean(axis=0, keepdims=True)
    np.testing.assert_array_equal(msd_collection.frames(TRACK, "means"), expected)
    repeated = msd_collection.add_stream("means", compute_means, inputs="timbre")
    assert (repeated["computed"], repeated["snapshot"]) == (0, result["snapshot"])

    msd_collection.add_stream("centered", lambda x, mean: x - mean, inputs=["timbre", "means"])
    assert resolve_time_base(msd_collection, "centered") is TimeBase.FRAME
    write_songs(tmp_path / "later", [60])
    msd_collection.ingest(tmp_path / "later")
    assert set(msd_collection.info(streams=True)["stale_tracks"]) == {0}

    result = msd_collection.add_stream("means", lambda x: 0 * x[0], "2", inputs="timbre")
    assert result["computed"] == 61
    np.testing.assert_array_equal(
        msd_collection.frames(TRACK, "centered"), msd_collection.frames(TRACK)
    )
    with pytest.raises(UsageError, match="depends on it"):
        msd_collection.add_stream("means", compute_means, "3", inputs="centered")
    with pytest.raises(UsageError, match="'centered' reads 'means'"):
        msd_collection.remove_stream("means")
    msd_collection.remove_stream("centered")
    assert "centered" not in msd_collection.info()["streams"]


def test_later_process_needs_the_call_again_or_a_plugin(msd_collection, tmp_path, monkeypatch):
    msd_collection.add_stream("means", compute_means, inputs="timbre")
    monkeypatch.setattr(function_streams, "_registered_functions", {})
    write_songs(tmp_path / "later", [60])
    with pytest.warns(MsdmineWarning, match=r"out of date.*add_stream\('means'"):
        msd_collection.ingest(tmp_path / "later")
    assert msd_collection.frames(TRACK, "means").shape == (1, 12)
    with pytest.raises(InputError, match="needs its Python function"):
        msd_collection.to_dask_array("means")

    with monkeypatch.context() as patch:
        plugin = msdmine.define_stream("means", compute_means, inputs="timbre", per_track=True)
        patch.setitem(globals(), "PLUGIN", plugin)
        patch.setitem(STREAMS._plugins, "means", f"{__name__}:PLUGIN")
        assert msd_collection.to_dask_array("means")[0].compute().shape == (61, 12)
    assert msd_collection.add_stream("means", compute_means, inputs="timbre")["computed"] == 1
    with pytest.warns(MsdmineWarning, match="pass a new version"):
        msd_collection.add_stream("means", write_constant, inputs="timbre")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError"),
        (lambda: [np.nan, 0], "NaN or infinity in 1 of 2"),
        (lambda: np.zeros(3), r"shape \(3,\); expected \(2,\)"),
        (lambda: np.zeros((4, 2)), r"shape \(4, 2\); expected \(2,\)"),
        (lambda: None, "returned NoneType"),
    ],
)
def test_invalid_result_names_the_track(msd_collection, function, message):
    timbre = msd_collection.frames(TRACK)
    with pytest.raises(InputError, match=f"track {TRACK}: stream 'bad' .*{message}"):
        msd_collection.add_stream(
            "bad", lambda x: function() if np.array_equal(x, timbre) else [0, 0], inputs="timbre"
        )
    assert "bad" not in msd_collection.info()["streams"]


def test_transposed_frames_are_refused(msd_collection):
    with pytest.raises(InputError, match=r"shape \(12, 120\).*transpose it"):
        msd_collection.add_stream("transposed", np.transpose, inputs="timbre")


def test_function_follows_attached_vectors(msd_collection):
    with pytest.warns(MsdmineWarning, match="no vector for 59"):
        msd_collection.attach(pd.DataFrame({"track_id": [TRACK], "clap": [[3.0, 4.0]]}))
    msd_collection.add_stream("norm", np.linalg.norm, inputs="clap")
    values, track_ids = msd_collection.to_dask_array("norm")
    assert (values.compute().tolist(), track_ids.compute().tolist()) == ([[5]], [TRACK])
    with pytest.warns(MsdmineWarning, match="no vector for 59"):
        msd_collection.attach(pd.DataFrame({"track_id": [TRACK], "clap": [[6.0, 8.0]]}))
    assert msd_collection.frames(TRACK, "norm").tolist() == [[10]]
    with pytest.raises(InputError, match="MSD songs have no audio"):
        msd_collection.add_stream("peak", max)


def test_function_of_audio_reaches_new_tracks_and_query_files(tmp_path):
    library = write_constant(tmp_path / "library" / "a.wav", 0.25).parent
    music = msdmine.open(tmp_path / "music", create=True, quiet=True)
    music.ingest(library)
    music.add_stream("level", lambda samples, rate: [samples.max(), rate])
    music.add_stream("blocks", lambda samples, rate: samples[::4096, None])
    assert resolve_time_base(music, "blocks") is TimeBase.FIXED_RATE
    query = write_constant(tmp_path / "query.wav", 0.5)
    assert music.frames(query, "level").tolist() == [[0.5, 22050]]
    shutil.copy(query, library / "b.wav")
    music.ingest(library)
    assert music.to_dask_array("level")[0].compute()[:, 0].tolist() == [0.25, 0.5]
    with pytest.raises(InputError, match=r"b\.wav: stream 'level' returned NaN"):
        music.add_stream("level", lambda samples, rate: np.nan if samples[0] > 0.3 else 0, "2")


@pytest.mark.extended
def test_functions_run_on_a_cluster(audio_collection, tmp_path):
    import distributed

    settings = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=1, threads_per_worker=1, **settings) as client:
        music = msdmine.open(audio_collection.url, scheduler=client, quiet=True)
        music.add_stream("seconds", lambda samples, rate: len(samples) / rate)
        music.add_stream("double", lambda seconds: 2 * seconds, inputs="seconds")
        assert music.to_dask_array("double")[0].compute().tolist() == [[12]] * 24
        assert music.export("frames", stream="double", output=tmp_path / "parts")["rows"] == 24
