"""Attached vectors and partitioned export, with the collection and the output in S3."""

import io

import numpy as np
import pandas as pd
import pytest

import msdmine
from tests.support.inputs import write_songs
from tests.support.msd_songs import format_track_id


@pytest.mark.extended
def test_vectors_round_trip_through_s3(s3, tmp_path):
    track_ids, vectors = [format_track_id(n) for n in range(3)], np.eye(3, dtype=np.float32)
    buffer = io.BytesIO()
    np.savez(buffer, ids=track_ids, vectors=vectors)
    s3.direct.pipe(f"{s3.url}/clap.npz", buffer.getvalue())
    options = {"source_options": s3.options, "collection_options": s3.options}
    music = msdmine.open(f"{s3.url}/music", create=True, quiet=True, **options)
    music.ingest(write_songs(tmp_path / "songs", range(3)))
    music.attach(f"{s3.url}/clap.npz")
    music.attach(pd.Series(list("abc"), index=track_ids, name="mood"))
    np.testing.assert_array_equal(music.to_dask_array("clap")[0], vectors)
    for _ in range(2):  # The second export replaces the first.
        music.export("frames", stream="clap", columns="mood", output=f"{s3.url}/parts")
    table = pd.read_parquet(io.BytesIO(s3.direct.cat(f"{s3.url}/parts/part-00000.parquet")))
    assert table.iloc[1].tolist() == [track_ids[1], "b", 0, 1, 0]
