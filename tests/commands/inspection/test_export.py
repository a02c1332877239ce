import json
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import msdmine
from msdmine.core.ragged import Ragged
from msdmine.core.streams import DerivedStream, TimeBase
from msdmine.errors import InputError, UsageError
from msdmine.runtime.streams import STREAMS
from tests.support.inputs import write_songs


def slice_chroma(batch, frame_step):
    return Ragged.from_arrays([frames[::frame_step, :2] for frames in batch["chroma"]])


@pytest.fixture
def ingest_with_plugin(monkeypatch, tmp_path):
    """Register the stream "slice" as an entry point would, and ingest two songs with it."""

    def ingest_songs(frame_step, **fields):
        parameters = {"frame_step": frame_step}
        spec = DerivedStream(
            name="slice", compute_batch=slice_chroma, parameters=parameters, **fields
        )
        monkeypatch.setitem(sys.modules, "example_plugin", SimpleNamespace(SPEC=spec))
        monkeypatch.setitem(vars(STREAMS), "_plugins", {"slice": "example_plugin:SPEC"})
        music = msdmine.open(tmp_path / "collection", create=True, quiet=True)
        music.ingest(write_songs(tmp_path / "songs", range(2)), with_="slice")
        return music

    return ingest_songs


def export_table(music, tmp_path, what, **options):
    music.export(what, output=tmp_path / "table.parquet", **options)
    return pd.read_parquet(tmp_path / "table.parquet")


@pytest.mark.parametrize(("name", "read"), [("f.parquet", pd.read_parquet), ("f.csv", pd.read_csv)])
def test_frames_have_one_row_each_with_time(msd_collection, tmp_path, name, read):
    result = msd_collection.export("frames", output=tmp_path / name, where="title != 'Song 3'")
    table = read(tmp_path / name)
    assert len(table) == result["rows"] == 59 * 120
    for track, rows in list(table.groupby("track_id"))[::20]:
        values = rows.filter(like="timbre_").to_numpy("f4")
        np.testing.assert_array_equal(values, msd_collection.frames(track))
        np.testing.assert_allclose(rows.time, msd_collection.frames(track, "segments"))


@pytest.mark.parametrize(
    ("fixture_name", "stream"),
    [
        *(("audio_collection", name) for name in ("mfcc", "chroma", "spectral")),
        *(("msd_collection", name) for name in ("timbre", "chroma", "loudness")),
    ],
)
def test_built_in_frame_columns_are_numbered(request, tmp_path, fixture_name, stream):
    music = request.getfixturevalue(fixture_name)
    table = export_table(music, tmp_path, "frames", stream=stream)
    column_count = music.frames(table.track_id[0], stream).shape[1]
    assert list(table) == ["track_id", "time", *(f"{stream}_{i}" for i in range(column_count))]


def test_event_and_model_streams_have_no_time(msd_collection, song_directory, tmp_path):
    music = msd_collection
    assert list(export_table(music, tmp_path, "frames", stream="beats")) == ["track_id", "beats"]
    music.attach(song_directory.parent / "labels.csv")
    music.train(method="gmm", components=2)
    table = export_table(music, tmp_path, "frames", stream="predictions:genre")
    expected = music.frames(table.track_id[0], "predictions:genre")
    assert (len(table), expected.ndim) == (60, 3)
    np.testing.assert_array_equal(table.iloc[0, 1:].to_numpy("f4"), expected.ravel())


def test_plugin_frame_stream_has_time_and_declared_names(ingest_with_plugin, tmp_path):
    music = ingest_with_plugin(1, column_names=("c", "c_sharp"))
    table = export_table(music, tmp_path, "frames", stream="slice")
    assert list(table) == ["track_id", "time", "c", "c_sharp"]
    chroma = export_table(music, tmp_path, "frames", stream="chroma")
    np.testing.assert_array_equal(table, chroma.iloc[:, :4])


def test_plugin_event_stream_has_no_time(ingest_with_plugin, tmp_path):
    music = ingest_with_plugin(7, time_base=TimeBase.EVENT)
    table = export_table(music, tmp_path, "frames", stream="slice")
    assert list(table) == ["track_id", "slice_0", "slice_1"]


@pytest.mark.parametrize(
    ("frame_step", "column_names", "message"),
    [(2, (), "60 rows for a track with 120 frames"), (1, ("c",), r"expected \(n_frames, 1\)")],
)
def test_wrong_plugin_declaration_is_named(
    ingest_with_plugin, tmp_path, frame_step, column_names, message
):
    create_collection = partial(ingest_with_plugin, frame_step, column_names=column_names)
    with pytest.raises(InputError, match=message):
        export_table(create_collection(), tmp_path, "frames", stream="slice")
    assert not (tmp_path / "table.parquet").exists()


@pytest.mark.parametrize("what", ["frames", "histograms", "vectors"])
def test_columns_are_joined_to_array_rows(msd_collection, tmp_path, what):
    music, where = msd_collection, "title != 'Song 3'"
    music.codebook(words=8)
    music.index()
    plain = export_table(music, tmp_path, what, where=where)
    table = export_table(music, tmp_path, what, where=where, columns="title,track_id,artist")
    expected = music.tracks(columns="track_id,title,artist").merge(plain)
    assert expected.track_id.nunique() == 59
    pd.testing.assert_frame_equal(table, expected)
    with pytest.raises(UsageError, match="did you mean 'title'"):
        export_table(music, tmp_path, what, columns="titel")


def test_column_that_frames_already_have_is_refused(msd_collection, tmp_path):
    track_id = msd_collection.tracks().track_id[0]
    (tmp_path / "times.csv").write_text(f"track_id,time\n{track_id},noon\n")
    msd_collection.attach(tmp_path / "times.csv")
    with pytest.raises(UsageError, match="already have a column 'time'"):
        export_table(msd_collection, tmp_path, "frames", columns="time")


def test_histograms_vectors_and_model_match_python_api(msd_collection, tmp_path):
    music = msd_collection
    music.codebook(words=8)
    music.index()
    for what in ("histograms", "vectors"):
        music.export(what, output=tmp_path / "x.parquet")
        written, expected = pd.read_parquet(tmp_path / "x.parquet"), getattr(music, what)()
        assert written.pop("track_id").tolist() == expected.index.tolist()
        np.testing.assert_array_equal(written, expected)
    with pytest.raises(InputError, match="several models match"):
        music.export("model", output=tmp_path / "m.npz")
    music.export("model", model="codebook", output=tmp_path / "m.npz")
    with np.load(tmp_path / "m.npz", allow_pickle=False) as arrays:
        centroids = arrays["model.centroids"]
        assert json.loads(arrays["description"].item())["class"] == "codebook"
    np.testing.assert_array_equal(centroids, music.model("codebook").centroids)


def test_tracks_are_filtered_sorted_and_limited(msd_collection):
    all_tracks = msd_collection.tracks()
    table = msd_collection.tracks(where="tempo > 100", sort="tempo", descending=True, limit=5)
    assert table.tempo.tolist() == all_tracks.tempo[all_tracks.tempo > 100].nlargest(5).tolist()
    assert msd_collection.tracks("SONG 17", columns="title,year").title[0] == "Song 17"
    assert msd_collection.tracks("no such words").empty
