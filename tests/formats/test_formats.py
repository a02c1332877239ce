"""Collections that earlier releases wrote, from `tools/make_format_sample.py`."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest

import msdmine
from msdmine.errors import StoreError
from msdmine.store.codecs import decode_model
from msdmine.store.files import load_file
from msdmine.store.manifest import FORMAT
from tests.formats.make_sample import SAMPLES, answer, write_song


@pytest.fixture(params=sorted(path.name for path in SAMPLES.glob("[0-9]*")))
def sample(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES / str(request.param), tmp_path / "sample"))
    return tmp_path / "sample"


def nearly(value):
    """Allow for the rounding of another processor or library."""
    if isinstance(value, dict):
        return {key: nearly(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(nearly, value))
    return pytest.approx(value, abs=0.02)


@pytest.mark.parametrize("name", ["audio", "msd"])
def test_every_file_opens_and_the_answers_stand(sample, name):
    music = msdmine.open(name, quiet=True)
    assert music.verify()["faults"] == []
    snapshot = music.open_context().snapshot
    assert all(load_file(snapshot.store, file) is not None for _, file in snapshot.iter_files())
    for command, options, rows in json.loads((sample / "answers.json").read_text())[name]:
        found = answer(music, command, options)
        assert len(found) == len(rows), (command, options)
        for row, expected in zip(found, rows, strict=True):
            if row.get("source") == str(sample / "clip.flac"):
                del expected["source"]
            assert {key: row[key] for key in expected} == nearly(expected), (command, options)
    assert set(music.runs().state) == {"done"}
    assert music.report()["bytes"] > 10_000


def test_a_nightly_run_builds_on_the_stored_models(sample):
    music = msdmine.open("audio", quiet=True)
    before = music.tracks().set_index("track_id").cluster
    new = write_song(sample / "new" / "song.flac", "jazz", 2)
    steps = {
        s["step"]: s["result"] for s in music.mine(new, words=8, components=2, clusters=2)["steps"]
    }
    after = music.tracks().set_index("track_id")
    assert (steps["ingest"]["added"], steps["train"]["fitted"]) == (1, False)
    assert after.cluster[before.index].equals(before)
    assert after.genre_predicted.drop(before.index).tolist() == ["jazz"]


def test_the_codes_of_a_large_index_open(sample):
    index = decode_model(pa.py_buffer((sample / "large-index.model").read_bytes()))
    assert index.ivfpq is not None
    queries = index.vectors[:50]
    best = np.argmax(queries @ index.vectors.T, axis=1)
    assert np.mean(index.search(queries, 1).rows[:, 0] == best) > 0.9


def test_a_newer_format_is_refused(sample):
    manifest = max((sample / "msd" / "snapshots").iterdir())
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": FORMAT + 1}))
    with pytest.raises(StoreError, match=f"has format {FORMAT + 1}, but .* upgrade msdmine"):
        msdmine.open("msd")
