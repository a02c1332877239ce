import wave

import numpy as np
import pytest

from msdmine.errors import InputError, UsageError
from msdmine.features.analysis import analyze
from msdmine.features.config import AudioFeatureConfig
from tests.support.msd_songs import format_track_id


def read_samples(path):
    with wave.open(str(path)) as file:
        assert (file.getframerate(), file.getnchannels()) == (22050, 1)
        return np.frombuffer(file.readframes(file.getnframes()), "i2") / np.float32(32768)


def compute_chroma_correlation(samples, chroma, starts_s):
    """Return the mean correlation of each segment's chroma with the analysis at its center."""
    analyzed = analyze(samples, AudioFeatureConfig()).streams["chroma"].astype(float)
    center_frames = np.rint(
        (starts_s[:-1] + starts_s[1:]) / 2 * AudioFeatureConfig().frame_rate_hz
    ).astype(int)
    pairs = [
        (analyzed[m], row) for m, row in zip(center_frames, chroma, strict=False) if np.ptp(row)
    ]
    return np.mean([np.corrcoef(*pair)[0, 1] for pair in pairs])


def test_resynthesis_preserves_chroma(msd_collection, tmp_path):
    result = msd_collection.listen(format_track_id(4), output=tmp_path / "song.wav")
    samples = read_samples(tmp_path / "song.wav")
    chroma, starts_s = (
        msd_collection.frames(format_track_id(4), name) for name in ("chroma", "segments")
    )
    assert result["sound"] == "resynthesis"
    assert len(samples) / 22050 == pytest.approx(starts_s[-1], abs=1)
    assert compute_chroma_correlation(samples, chroma, starts_s) > 0.9
    assert compute_chroma_correlation(samples, np.roll(chroma, 1, axis=1), starts_s) < 0.2


def test_resynthesis_of_real_songs_preserves_chroma(real_data, terminal, tmp_path):
    import h5py

    for path in sorted((real_data / "msd/originals").rglob("*.h5"))[:2]:
        assert terminal("listen", path, "-o", tmp_path / "song.wav", "--seconds", 40).status == 0
        with h5py.File(path) as file:
            chroma, starts_s = (file[f"analysis/segments_{n}"][:] for n in ("pitches", "start"))
        assert (
            compute_chroma_correlation(
                read_samples(tmp_path / "song.wav"), chroma, starts_s[starts_s < 39]
            )
            > 0.85
        )


def test_beat_chroma_preserves_harmony_of_audio(audio_collection, tmp_path):
    track = audio_collection.tracks().track_id[0]
    audio_collection.listen(track, output=tmp_path / "tones.wav", beat_chroma=True)
    analyzed = analyze(read_samples(tmp_path / "tones.wav"), AudioFeatureConfig()).streams["chroma"]
    stored = audio_collection.frames(track, "chroma")
    assert np.corrcoef(analyzed.mean(0, dtype=float), stored.mean(0, dtype=float))[0, 1] > 0.9


def test_audio_interval_equals_source_samples(audio_collection, tmp_path):
    track = audio_collection.tracks().iloc[0]
    audio_collection.listen(track.track_id, output=tmp_path / "part.wav", start=1, seconds=2)
    expected = read_samples(track.source)[22050 : 3 * 22050]
    np.testing.assert_array_equal(read_samples(tmp_path / "part.wav"), expected)


def test_invalid_request_writes_no_file(msd_collection, tmp_path):
    with pytest.raises(UsageError, match=r"in \.wav"):
        msd_collection.listen(format_track_id(0), output=tmp_path / "song.mp3")
    with pytest.raises(InputError, match="no resynthesis after 9000 s"):
        msd_collection.listen(format_track_id(0), output=tmp_path / "song.wav", start=9000)
    with pytest.raises(InputError, match="no track has this id"):
        msd_collection.listen("nothing like it", output=tmp_path / "song.wav")
    assert not list(tmp_path.glob("song.*"))
