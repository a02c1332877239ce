"""Streams as Dask arrays and as partitioned Parquet."""

import numpy as np
import pandas as pd
import pytest

import msdmine
from msdmine.errors import InputError, UsageError


def test_dask_array_matches_frames_and_feeds_a_mixture(msd_collection):
    selected_ids = msd_collection.tracks()["track_id"].tolist()[::7]
    where = " or ".join(f"track_id = '{track_id}'" for track_id in selected_ids)
    frames, track_ids = msd_collection.to_dask_array("timbre", where=where)
    expected = [msd_collection.frames(track_id) for track_id in selected_ids]
    assert frames.numblocks[0] == msd_collection.info()["shards"] > 1
    assert frames.chunks[0] == track_ids.chunks[0]
    np.testing.assert_array_equal(frames, np.concatenate(expected))
    np.testing.assert_array_equal(track_ids, np.repeat(selected_ids, list(map(len, expected))))
    mixture = msdmine.GaussianMixture(1).fit(frames)
    np.testing.assert_allclose(mixture.means_[0], np.concatenate(expected).mean(axis=0), atol=1e-2)


def test_directory_export_has_the_rows_of_the_file(msd_collection, tmp_path):
    directory, file = tmp_path / "parts", tmp_path / "frames.parquet"
    msd_collection.export("frames", stream="chroma", output=file)
    result = msd_collection.export("frames", stream="chroma", output=directory)
    parts, expected = pd.read_parquet(directory), pd.read_parquet(file)
    assert len(list(directory.glob("part-*.parquet"))) == msd_collection.info()["shards"]
    assert list(parts.columns[:4]) == ["track_id", "time", "chroma_C", "chroma_Cs"]
    assert expected.columns[2] == "chroma_0"
    assert result["rows"] == len(expected)
    pd.testing.assert_frame_equal(parts.set_axis(expected.columns, axis=1), expected)

    track_id = expected["track_id"][0]
    msd_collection.export("frames", where=f"track_id = '{track_id}'", output=directory)
    with pytest.raises(InputError, match="no stream 'mfcc'"):
        msd_collection.export("frames", stream="mfcc", output=directory)
    assert set(pd.read_parquet(directory)["track_id"]) == {track_id}
    with pytest.raises(UsageError, match=r"contains 'frames\.parquet'"):
        msd_collection.export("frames", output=tmp_path)


def test_stream_that_needs_decoding_names_the_remedy(audio_collection):
    with pytest.raises(InputError, match="--with tonnetz"):
        audio_collection.to_dask_array("tonnetz")
