"""Recordings, degraded clips and scoring for the `identify` benchmarks."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Config
from msdmine.core.ragged import Array
from msdmine.features.landmarks import LandmarkExtractor, Landmarks
from msdmine.features.synthesis import STYLES, synthesize_song
from msdmine.search.recordings.fingerprints import FingerprintIndex
from msdmine.sources.audio.reader import decode_audio
from tests.support.recordings import (
    SINGULARITY,
    WESNOTH,
    add_pink_noise,
    encode_audio,
    read_samples,
)

SAMPLE_RATE = 22050

_CLIP_LENGTH = 5 * SAMPLE_RATE
_CONDITIONS = ("pink noise at 10 dB SNR", "pink noise at 0 dB SNR", "MP3 at 16 kbit/s")

type Identifier = Callable[[Array], list[int]]  # From samples to the matching recordings.


class Recordings(NamedTuple):
    indexed: list[Path]
    unindexed: list[Path]
    description: str


class Clip(NamedTuple):
    recording: int  # -1 for music that is not indexed.
    condition: str
    samples: Array


def prepare_recordings(config: Config) -> Recordings:
    if WESNOTH and SINGULARITY and not config.is_tiny:
        paths = [path for path in WESNOTH if path.stem != "silence"]
        indexed = [path for path in paths if path not in paths[::5]]
        description = f"{len(indexed)} tracks of Debian's `wesnoth-1.16-music`"
        return Recordings(indexed, paths[::5] + SINGULARITY, description)
    paths = [config.temp_directory / f"{style}.flac" for style in STYLES]
    for path in paths:
        song = synthesize_song(path.stem, 0, 0, config.select_size(6, 120))
        path.write_bytes(encode_audio(song, SAMPLE_RATE, "flac"))
    return Recordings(paths[1:], paths[:1], f"{len(paths) - 1} synthetic songs")


def generate_clips(recordings: Recordings, clips_per_file: int) -> Iterator[Clip]:
    """Yield degraded 5 s clips from random offsets, including fades and quiet passages."""
    rng = np.random.default_rng(2)
    for index, path in enumerate([*recordings.indexed, *recordings.unindexed]):
        samples = read_samples(path, SAMPLE_RATE)
        count = min(clips_per_file, len(samples) // _CLIP_LENGTH)
        for start in rng.integers(len(samples) - _CLIP_LENGTH, size=count):
            clip = samples[start : start + _CLIP_LENGTH]
            mp3 = io.BytesIO(encode_audio(clip, SAMPLE_RATE, "mp3", kbps=16))
            noisy = [add_pink_noise(clip, snr_db, rng) for snr_db in (10, 0)]
            versions = *noisy, read_samples(mp3, SAMPLE_RATE)
            for condition, version in zip(_CONDITIONS, versions, strict=True):
                yield Clip(index if index < len(recordings.indexed) else -1, condition, version)


def score_identifier(clips: Sequence[Clip], identifier: Identifier) -> dict[str, float]:
    """Return percentages by row label. A clip has a false match if any of its matches is wrong."""
    results = [(clip, identifier(clip.samples)) for clip in clips]
    scores = {}
    for condition in _CONDITIONS:
        is_correct = [
            matches[:1] == [clip.recording]
            for clip, matches in results
            if clip.condition == condition and clip.recording >= 0
        ]
        scores[f"Identified, of {len(is_correct)} clips with {condition}"] = np.mean(is_correct)
    is_wrong = [bool(set(matches) - {clip.recording}) for clip, matches in results]
    scores[f"False matches, of {len(clips):,} indexed and unindexed clips"] = np.mean(is_wrong)
    return {label: 100 * fraction for label, fraction in scores.items()}


def extract_landmarks(blocks: Iterable[Array]) -> Array:
    extractor = LandmarkExtractor(SAMPLE_RATE)
    for block in blocks:
        extractor.push(block)
    return extractor.finish()


def compute_fingerprint(path: Path) -> Array:
    with path.open("rb") as file:
        return extract_landmarks(decode_audio(file, SAMPLE_RATE))


def identify_clip(index: FingerprintIndex, samples: Array) -> list[int]:
    is_allowed = np.ones(sum(len(part.starts) for part in index.parts), bool)
    landmarks = Landmarks.from_stream(extract_landmarks([samples]))
    return [match.recording for match in index.identify_recordings(landmarks, is_allowed)]
