"""MFCCs, chroma and beats from audio files, against librosa and sonara, on one core."""

import os
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import av
import librosa
import numpy as np
import soundfile

from benchmarks.harness import Config, time_call
from benchmarks.results import Row, Table, skip_baseline
from msdmine.core.ragged import Array
from msdmine.features.analysis import mfcc
from msdmine.features.config import AudioFeatureConfig
from msdmine.features.synthesis import synthesize_song
from msdmine.sources.audio.reader import read_audio
from msdmine.sources.track import Track
from tests.support.recordings import WESNOTH, encode_audio, read_samples

_FEATURE_CONFIG = AudioFeatureConfig()
_SAMPLE_RATE = 44100
_KBPS = 192
_FORMAT_NAMES = {".mp3": "MP3", ".flac": "FLAC", ".m4a": "AAC"}


def run(config: Config) -> Iterator[Table]:
    os.environ["RAYON_NUM_THREADS"] = "1"  # Limit sonara to one core, like the others.
    duration_s = config.select_size(3, 180)
    stereo, rows = _load_stereo_samples(duration_s), []
    for suffix in _FORMAT_NAMES:
        path = config.temp_directory / f"song{suffix}"
        _write_audio(path, stereo)
        rows += _measure_file(path, f"{duration_s} s of {_FORMAT_NAMES[suffix]}")
    flac_path = config.temp_directory / "song.flac"
    stream_bytes = sum(stream.nbytes for stream in _analyze_file(flac_path).streams.values())
    rows += [
        _measure_mfcc(librosa.load(flac_path)[0], duration_s),
        _measure_short_files(stereo, config.temp_directory, config.select_size(3, 100)),
        Row("Stored streams per 4 minutes of audio", stream_bytes * 240 / duration_s / 1e6, "MB"),
    ]
    origin = "a track of `wesnoth-1.16-music`" if WESNOTH else "a synthetic song"
    caption = (
        f"One core, on {origin} as 44.1 kHz stereo. sonara returns only the mean of each feature."
    )
    yield Table("speed", caption, rows)


def _write_audio(path: Path, stereo: Array) -> None:
    if path.suffix == ".mp3":  # `encode_audio` cannot write MP3 at this sample rate and bit rate.
        level = (320 - _KBPS) / (320 - 32)
        soundfile.write(
            path, stereo, _SAMPLE_RATE, bitrate_mode="CONSTANT", compression_level=level
        )
    else:
        path.write_bytes(encode_audio(stereo, _SAMPLE_RATE, path.suffix[1:], kbps=_KBPS))


def _load_stereo_samples(duration_s: int) -> Array:
    if WESNOTH:
        mono = read_samples(WESNOTH[1], _SAMPLE_RATE)[-duration_s * _SAMPLE_RATE :]
    else:
        mono = synthesize_song("rock", 0, 0, duration_s, _SAMPLE_RATE)
    return np.column_stack([mono, 0.7 * mono + 0.3 * np.roll(mono, 441)])


def _measure_file(path: Path, description: str) -> Iterator[Row]:
    seconds, track = time_call(partial(_analyze_file, path), repeats=5)
    decode_s, _ = time_call(partial(_decode_file, path), repeats=3)
    librosa_s, librosa_mfcc = time_call(partial(_run_librosa_shared, path), repeats=3)
    _assert_mfcc_close(track.streams["mfcc"], librosa_mfcc)
    baselines = {"librosa, one shared spectrogram": 1e3 * librosa_s}
    if path.suffix == ".mp3":
        librosa_s, _ = time_call(partial(_run_librosa_separate, path), repeats=3)
        baselines["librosa, one call per feature"] = 1e3 * librosa_s
        if find_spec("sonara"):
            import sonara

            analyze = partial(sonara.analyze_file, str(path), features=["mfcc", "chroma", "beats"])
            sonara_s, analysis = time_call(analyze, repeats=3)
            assert abs(analysis["duration_sec"] - track.columns["duration"]) < 0.1
            baselines["sonara"] = 1e3 * sonara_s
        else:
            baselines |= skip_baseline("sonara", "sonara")
    label = f"MFCCs, chroma and beats of {description}"
    yield Row(label, 1e3 * seconds, "ms", baselines, key=path.suffix[1:])
    yield Row(f"Lower bound: only decoding {description}", 1e3 * decode_s, "ms")


def _measure_mfcc(samples: Array, duration_s: int) -> Row:
    seconds, frames = time_call(partial(mfcc, samples, _FEATURE_CONFIG), repeats=5)
    librosa_s, _ = time_call(partial(librosa.feature.mfcc, y=samples), repeats=5)
    levels = librosa.power_to_db(librosa.feature.melspectrogram(y=samples), top_db=None)
    _assert_mfcc_close(frames, librosa.feature.mfcc(S=levels).T)
    baselines = {"librosa": 1e3 * librosa_s}
    if find_spec("sonara"):
        import sonara

        baselines["sonara"] = 1e3 * time_call(partial(sonara.mfcc, y=samples), repeats=5)[0]
    return Row(f"MFCCs of {duration_s} s of samples in memory", 1e3 * seconds, "ms", baselines)


def _measure_short_files(stereo: Array, directory: Path, count: int) -> Row:
    paths, length = [directory / f"short{index}.wav" for index in range(count)], _SAMPLE_RATE // 2
    for index, path in enumerate(paths):
        path.write_bytes(encode_audio(stereo[index * length :][:length], _SAMPLE_RATE, "wav"))
    seconds, tracks = time_call(lambda: list(map(_analyze_file, paths)), repeats=3)
    librosa_s, librosa_mfccs = time_call(
        lambda: [_run_librosa_shared(path, track_beats=False) for path in paths], repeats=3
    )
    _assert_mfcc_close(tracks[0].streams["mfcc"], librosa_mfccs[0])
    baselines = {"librosa": 1e3 * librosa_s / count}
    return Row("MFCCs and chroma of 0.5 s of WAV", 1e3 * seconds / count, "ms", baselines)


def _analyze_file(path: Path) -> Track:
    with path.open("rb") as file:
        return read_audio(file, _FEATURE_CONFIG)


def _decode_file(path: Path) -> None:
    with av.open(path) as container:
        for _ in container.decode(audio=0):
            pass


def _run_librosa_shared(path: Path, *, track_beats: bool = True) -> Array:
    """Compute all features from one spectrogram, and return the MFCCs."""
    if path.suffix == ".m4a":  # libsndfile cannot read AAC, so librosa gets msdmine's decoder.
        with av.open(path) as container:
            planes = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
        samples = librosa.resample(planes.mean(axis=0), orig_sr=_SAMPLE_RATE, target_sr=22050)
    else:
        samples, _ = librosa.load(path)
    power = np.abs(librosa.stft(samples)) ** 2
    levels = librosa.power_to_db(librosa.feature.melspectrogram(S=power), top_db=None)
    librosa.feature.chroma_stft(S=power)
    if track_beats:
        librosa.beat.beat_track(onset_envelope=librosa.onset.onset_strength(S=levels))
    return librosa.feature.mfcc(S=levels).T


def _run_librosa_separate(path: Path) -> None:
    samples, _ = librosa.load(path)
    librosa.feature.mfcc(y=samples)
    librosa.feature.chroma_stft(y=samples)
    librosa.beat.beat_track(y=samples)


def _assert_mfcc_close(actual: Array, expected: Array) -> None:
    n_frames = min(len(actual), len(expected))
    assert abs(len(actual) - len(expected)) <= 2
    assert np.median(np.abs(actual[:n_frames] - expected[:n_frames])) < 0.05
