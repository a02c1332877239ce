"""`attach` of one vector per track, from Parquet, wide tables, NumPy files and DataFrames."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import msdmine
from msdmine.errors import InputError, MsdmineWarning, UsageError
from msdmine.runtime.streams import resolve_stream
from tests.support.inputs import write_songs
from tests.support.msd_songs import format_track_id

IDS = [format_track_id(number) for number in range(62)]  # The collection has the first 60.
VECTORS = np.random.default_rng(0).normal(size=(len(IDS), 3)).astype(np.float32)


def read_vectors(music, name):
    rows = music.map_tracks(lambda track: {"vector": np.array(track.streams[name])})
    return {row.track_id: row.vector[0].tolist() for row in rows.itertuples() if len(row.vector)}


def get_expected(count=60, vectors=VECTORS):
    return dict(zip(IDS[:count], vectors[:count].tolist(), strict=True))


def get_stream_key(music, name):
    with music.open_context() as context:
        return resolve_stream(context.snapshot, name).key


def build_frame(vectors=VECTORS):
    return pd.DataFrame({"track_id": IDS, "clap": list(vectors)})


@pytest.mark.parametrize("layout", ["lists", "wide", "npz", "npz by id", "npy", "frame", "index"])
def test_every_layout_gives_the_same_vectors(msd_collection, tmp_path, layout):
    wide, options = pd.DataFrame(VECTORS, index=IDS), {}
    match layout:
        case "lists":
            build_frame().iloc[::-1].to_parquet(source := tmp_path / "a.parquet")
        case "wide":
            wide.add_prefix("d").to_csv(source := tmp_path / "a.csv", index_label="track_id")
            options = {"as_": "clap"}
        case "npz":
            np.savez(source := tmp_path / "clap.npz", ids=IDS, vectors=VECTORS)
        case "npz by id":
            np.savez(source := tmp_path / "clap.npz", **dict(zip(IDS, VECTORS, strict=True)))
        case "npy":
            np.save(source := tmp_path / "clap.npy", VECTORS)
            (tmp_path / "clap.ids.txt").write_text("\n".join(IDS))
        case "frame":
            source = build_frame()
        case _:
            source, options = wide, {"as_": "clap"}
    result = msd_collection.attach(source, **options)
    (report,) = result["attached"]
    assert [report[name] for name in ("rows", "matched", "missing", "features")] == [62, 60, 0, 3]
    assert read_vectors(msd_collection, "clap") == get_expected()
    assert msd_collection.attach(source, **options)["snapshot"] == result["snapshot"]


def test_data_frame_gives_labels_and_vectors(msd_collection):
    msd_collection.attach(files=build_frame().assign(mood="calm"))
    msd_collection.attach(pd.Series(range(62), index=IDS, name="rank"))
    tracks = msd_collection.tracks(columns="track_id,mood,rank").set_index("track_id")
    assert tracks.loc[IDS[7]].tolist() == ["calm", 7]
    assert read_vectors(msd_collection, "clap") == get_expected()


def test_key_changes_with_the_vectors_but_not_with_new_tracks(msd_collection, tmp_path):
    msd_collection.attach(build_frame())
    key = get_stream_key(msd_collection, "clap")
    write_songs(tmp_path / "later", [60, 61])
    msd_collection.ingest(tmp_path / "later")
    assert read_vectors(msd_collection, "clap") == get_expected(62)
    assert get_stream_key(msd_collection, "clap") == key

    msd_collection.attach(build_frame(2 * VECTORS))
    assert read_vectors(msd_collection, "clap") == get_expected(62, 2 * VECTORS)
    assert get_stream_key(msd_collection, "clap") != key
    msd_collection.attach(undo=True)
    assert read_vectors(msd_collection, "clap") == get_expected(62)
    msd_collection.attach(undo=True, columns="clap")
    assert "clap" not in msd_collection.info()["streams"]


def test_vectors_by_path_reach_a_later_file(audio_directory, tmp_path):
    first, second = sorted(audio_directory.glob("*/*.wav"))[:2]
    (library := tmp_path / "library").mkdir()
    shutil.copy(first, library / "a.wav")
    music = msdmine.open(tmp_path / "music", create=True, quiet=True)
    music.ingest(library)
    music.attach(pd.DataFrame({"file": ["a.wav", "b.wav"], "x": [[1.0], [2.0]], "n": [1, 2]}))
    shutil.copy(second, library / "b.wav")
    music.ingest(library)
    vectors = read_vectors(music, "x")
    rows = music.tracks(columns="track_id,n").itertuples()
    assert {row.n: vectors[row.track_id] for row in rows} == {1: [1.0], 2: [2.0]}


def test_missing_vectors_are_counted(msd_collection):
    frame = build_frame().iloc[:50].copy()
    frame.at[49, "clap"] = None
    with pytest.warns(MsdmineWarning, match="no vector for 11 of 60 tracks"):
        msd_collection.attach(frame)
    assert read_vectors(msd_collection, "clap") == get_expected(49)


def test_invalid_vectors_are_refused(msd_collection, tmp_path):
    for value, message in [([1.0, np.nan, 0], "NaN"), ([1.0, 2.0], "length is not 3")]:
        frame = build_frame()
        frame.at[5, "clap"] = np.array(value, np.float32)
        with pytest.raises(InputError, match=f"{message}.*{IDS[5]}"):
            msd_collection.attach(frame)
    with pytest.raises(InputError, match=f"several different vectors for '{IDS[0]}'"):
        msd_collection.attach(build_frame().assign(track_id=IDS[0]))
    with pytest.raises(UsageError, match="built-in stream"):
        msd_collection.attach(build_frame(), as_="mfcc")
    np.savez(path := tmp_path / "objects.npz", ids=np.array(IDS, object), vectors=VECTORS)
    with pytest.raises(InputError, match="Python objects"):
        msd_collection.attach(path)
    msd_collection.attach(build_frame())
    with pytest.raises(InputError, match=r"length 2, but .* length 3; use --replace"):
        msd_collection.attach(build_frame(VECTORS[:, :2]))
    msd_collection.attach(build_frame(VECTORS[:, :2]), replace=True)
    assert read_vectors(msd_collection, "clap") == get_expected(60, VECTORS[:, :2])


def test_repair_asks_for_damaged_vectors_again(msd_collection):
    msd_collection.attach(build_frame())
    (path,) = Path(msd_collection.url).glob("data/*/attachment_vectors-*")
    path.unlink()
    with pytest.warns(MsdmineWarning, match="attach it again"):
        msd_collection.repair()
    assert "clap" not in msd_collection.info()["streams"]
