import json
import subprocess
import sys

import numpy as np
import pytest

from msdmine.errors import InputError, MsdmineWarning
from msdmine.features.synthesis import STYLES
from tests.support.inputs import write_audio
from tests.support.msd_songs import format_track_id, get_genre_name
from tests.support.scenes import write_samples


def test_track_and_its_source_file_get_the_same_prediction(music, song_directory):
    music.train()
    track_id = format_track_id(4)
    by_id = music.classify(track_id, k=3)
    by_file = music.classify(song_directory / f"{track_id}.h5", k=20)
    assert by_id["label"].tolist() == by_file["label"].tolist()
    assert by_id["confidence"].tolist() == by_file["confidence"].tolist()
    assert by_id["confidence"].sum() == pytest.approx(1, abs=1e-3)
    assert (
        by_id["label"][0]
        == music.classify(track_id, vote=True)["label"].item()
        == get_genre_name(1)
    )
    filtered = music.classify(all=True, where=f"genre == '{get_genre_name(2)}'")
    assert filtered["label"].tolist() == [get_genre_name(2)] * 20


def test_query_by_id_imports_no_heavy_library(music):
    music.train(method="gmm", components=2)
    script = (
        "import sys; from msdmine import cli; cli.run_cli(sys.argv[1:]); "
        "assert not {'numba', 'sklearn', 'scipy', 'pandas', 'dask'} & sys.modules.keys()"
    )
    arguments = ["classify", format_track_id(0), "-c", music.url, "--json"]
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)[0]["label"] == get_genre_name(0)


def test_vote_needs_class_mixtures(music):
    music.train(method="gaussian-svm")
    with pytest.raises(InputError, match="--method gmm"):
        music.classify(format_track_id(0), vote=True)


@pytest.mark.parametrize("method", ["fusion", "texture"])
def test_new_audio_is_classified_and_silence_gets_no_label(
    audio_collection, audio_directory, terminal, tmp_path, method
):
    style = list(STYLES)[1]
    new_path = write_audio(tmp_path / "new.wav", style, 9, seconds=6)
    silent_path = write_samples(tmp_path / "silent.wav", np.zeros(22050))
    audio_collection.ingest(silent_path)
    with pytest.warns(MsdmineWarning, match="excluded 1 silent track"):
        assert audio_collection.train(label="folder", method=method)["classes"] == 3
    tracks = audio_collection.tracks().set_index("source")
    assert tracks["folder_predicted"].isna().sum() == 1
    process = terminal("classify", new_path, silent_path, "-c", audio_collection.url, "--json")
    assert [row["label"] for row in json.loads(process.out)] == [style]
    assert process.status == 1
    assert "no sound" in process.err
    training_path = audio_directory / style / "0-0.wav"
    expected = tracks["folder_confidence"][str(training_path)]
    assert audio_collection.classify(training_path)["confidence"].item() == expected
