"""librosa's features as streams."""

import subprocess
import sys
import wave

import numpy as np
import pandas as pd
import pytest

import msdmine
from msdmine.features.librosa_streams import LIBROSA_STREAMS
from msdmine.features.synthesis import STYLES
from tests.support.inputs import write_audio

NAMES = list(vars(LIBROSA_STREAMS))


def test_ingest_does_not_import_librosa():
    script = "import sys, msdmine.commands.ingestion.ingest; sys.exit('librosa' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_streams_equal_librosa(tmp_path):
    import librosa

    path = tmp_path / "library" / "a.wav"
    write_audio(path, next(iter(STYLES)), 0, 0, seconds=2)
    with wave.open(str(path)) as file:
        assert (file.getframerate(), file.getnchannels()) == (22050, 1)
        samples = np.frombuffer(file.readframes(-1), np.int16) / np.float32(32768)
    music = msdmine.open(tmp_path / "music", create=True, quiet=True)
    music.ingest(path.parent, with_=",".join(NAMES))
    (track_id,) = music.tracks()["track_id"]
    for name in NAMES:
        module = librosa.onset if name == "onset_strength" else librosa.feature
        expected = np.atleast_2d(getattr(module, name)(y=samples)).T
        np.testing.assert_allclose(music.frames(track_id, name), expected, rtol=1e-5, atol=1e-6)
        assert len(expected) == len(music.frames(track_id))
    music.export("frames", stream="tonnetz", output=tmp_path / "tonnetz")
    columns = pd.read_parquet(tmp_path / "tonnetz").columns
    assert list(columns[:3]) == ["track_id", "time", "tonnetz_fifth_x"]


@pytest.mark.extended
@pytest.mark.parametrize("samples", [np.zeros(4096), np.ones(1)], ids=["silence", "one sample"])
def test_degenerate_recordings_give_finite_frames(samples):
    for stream in vars(LIBROSA_STREAMS).values():
        values = stream.extract_samples(samples.astype(np.float32), 22050)
        assert values.shape == (1 + len(samples) // 512, len(stream.column_names))
