"""Sounds in memory: classifiers trained on them, and scenes with known events mixed from them."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.fft

from msdmine.classifiers.classifier import Classifier
from msdmine.classifiers.fitting import fit_classifier
from msdmine.classifiers.folds import TrackGroups
from msdmine.classifiers.registry import CLASSIFIERS
from msdmine.core.dataset import Batch, Dataset
from msdmine.core.ragged import Array, Ragged
from msdmine.core.streams import AudioStream, DerivedStream
from msdmine.evaluation.events import Events
from msdmine.features.analysis import analyze_blocks
from msdmine.features.config import AudioFeatureConfig
from msdmine.features.streams import SPECTROGRAM
from msdmine.models.foreground import FRAME_RATE_HZ
from msdmine.runtime.streams import STREAMS
from msdmine.sources.audio.reader import write_wav
from tests.support.recordings import read_samples

FEATURE_CONFIG = AudioFeatureConfig()
SAMPLE_RATE = FEATURE_CONFIG.sample_rate

_BACKGROUND_DB = -40

ClipsByClass = Mapping[str, Sequence[Array]]


def write_samples(path: Path, samples: Array) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        write_wav(file, samples, SAMPLE_RATE)
    return path


def read_clips(directory: Path) -> dict[str, list[Array]]:
    """Return the samples of each file by class. Each subdirectory is a class."""
    classes = sorted(path for path in directory.iterdir() if path.is_dir())
    return {path.name: list(map(read_samples, sorted(path.iterdir()))) for path in classes}


def build_batch(sounds: Iterable[Array], method: str) -> Batch:
    """Analyze each sound as `classify` would for `method`."""
    specs = [STREAMS[name] for name in CLASSIFIERS[method].streams]
    tracks = []
    for samples in sounds:
        tracks.append(
            analyze_blocks([samples], FEATURE_CONFIG, timbre_only=method == "gmm").streams
        )
        for spec in specs:
            if isinstance(spec, AudioStream):
                tracks[-1][spec.name] = spec.extract_samples(samples, SAMPLE_RATE)
    streams = {name: Ragged.from_arrays([track[name] for track in tracks]) for name in tracks[0]}
    batch = Batch.from_streams(streams, frame_rate_hz=FEATURE_CONFIG.frame_rate_hz)
    for spec in specs:
        if isinstance(spec, DerivedStream):
            batch = spec.add_to_batch(batch)
    return batch


def train_classifier(sounds: ClipsByClass, method: str, **parameters: Any) -> Classifier:
    """Fit what `msdmine train --label folder` would."""
    batch, spec = build_batch(itertools.chain(*sounds.values()), method), CLASSIFIERS[method]
    labels = np.repeat(np.arange(len(sounds)), [len(clips) for clips in sounds.values()])
    dataset, groups = Dataset([batch]).with_labels(labels), TrackGroups(batch.keys, batch.keys)
    return fit_classifier(
        dataset, groups, list(sounds), spec, spec.parameters(**parameters)
    ).classifier


def detect_events(model: Classifier, samples: Array) -> Events:
    """Return the events that a detector finds in `samples`, with times in seconds."""
    detector: Any = model.scorers[0]
    spectrogram = SPECTROGRAM.extract_samples(samples, SAMPLE_RATE)
    return [
        {
            "onset": max(span.start - 0.5, 0) / FRAME_RATE_HZ,
            "offset": (span.stop - 0.5) / FRAME_RATE_HZ,
            "label": model.classes[class_index],
        }
        for span, class_index, _ in detector.detect_events(spectrogram)
    ]


def schedule_events(labels: Sequence[str], seconds: float) -> Events:
    """Return one onset every 4.3 s, cycling through `labels`."""
    pairs = zip(np.arange(1, seconds - 4, 4.3), itertools.cycle(labels))
    return [{"onset": onset, "label": label} for onset, label in pairs]


def fill_scene(
    rows: Events, sounds: ClipsByClass, seconds: float, ratio_db: float, rng: np.random.Generator
) -> tuple[Array, list[dict[str, Any]]]:
    """Mix a scene that has a random sound of each row's label at its onset."""
    events = [
        (row["onset"], name := row["label"], sounds[name][rng.integers(len(sounds[name]))])
        for row in rows
    ]
    return mix_scene(events, seconds, ratio_db, rng)


def scale_to_level(samples: Array, level_db: float) -> Array:
    return (samples * (10 ** (level_db / 20) / np.sqrt(np.mean(samples**2)))).astype(np.float32)


def generate_colored_noise(
    length: int, slope: float, level_db: float, rng: np.random.Generator
) -> Array:
    """Return noise with power proportional to 1 / f ** `slope` above 50 Hz; 1 is pink noise."""
    fft_size = scipy.fft.next_fast_len(length, real=True)
    hz = np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE).astype(np.float32)
    spectrum = rng.standard_normal(2 * len(hz), np.float32).view(np.complex64)
    shaped = scipy.fft.irfft(spectrum * np.maximum(hz, 50) ** np.float32(-slope / 2), fft_size)
    return scale_to_level(shaped[:length], level_db)


def mix_scene(
    events: Sequence[tuple[float, str, Array]],
    seconds: float,
    ratio_db: float,
    rng: np.random.Generator,
) -> tuple[Array, list[dict]]:
    """Mix (onset, label, samples) events at `ratio_db` RMS above noise. Return samples and rows.

    The noise has a random slope from 1 (pink) to 1.6, and its level varies by 1 dB.
    """
    length = int(seconds * SAMPLE_RATE)
    scene = generate_colored_noise(length, rng.uniform(1, 1.6), _BACKGROUND_DB, rng)
    phases = np.linspace(0, seconds * rng.uniform(0.2, 0.6), length, dtype=np.float32)
    scene *= 1 + 0.12 * np.sin(phases + np.float32(rng.uniform(0, 7)))
    rows = []
    for onset, label, samples in events:
        target = scene[int(onset * SAMPLE_RATE) :][: len(samples)]
        target += scale_to_level(samples, _BACKGROUND_DB + ratio_db)[: len(target)]
        rows.append({"onset": onset, "offset": onset + len(target) / SAMPLE_RATE, "label": label})
    return scene, rows


def synthesize_clips(count: int, seed: int) -> dict[str, list[Array]]:
    """Return `count` clips of 0.5 to 1 s for each of three classes."""
    rng = np.random.default_rng(seed)
    sounds: dict[str, list[Array]] = {"beep": [], "hiss": [], "knock": []}
    for _ in range(count):
        time = np.arange(int(rng.uniform(0.5, 1) * SAMPLE_RATE)) / SAMPLE_RATE
        beep = np.sin(2 * np.pi * rng.uniform(1400, 1600) * time)
        knock = np.sin(2 * np.pi * rng.uniform(280, 340) * time) * np.exp(-30 * (time % 0.17))
        hiss = generate_colored_noise(len(time), -1, 0, rng)
        for name, samples in zip(sounds, (beep, hiss, knock), strict=True):
            sounds[name].append(scale_to_level(samples, rng.uniform(-35, -25)))
    return sounds


def synthesize_tone(pitches: Array, harmonics: Sequence[float]) -> Array:
    """Synthesize one MIDI pitch per sample. `harmonics` holds the partials' amplitudes."""
    phases = np.cumsum(440 * 2 ** ((pitches - 69) / 12)) * (2 * np.pi / SAMPLE_RATE)
    waves = (gain * np.sin(number * phases) for number, gain in enumerate(harmonics, 1) if gain)
    return scale_to_level(sum(waves), -26)


def generate_pitches(seconds: float, low: int, high: int, rng: np.random.Generator) -> Array:
    """Return a MIDI pitch for each sample, which changes every 0.4 s."""
    pitches = rng.integers(low, high, int(seconds / 0.4) + 1)
    return pitches.repeat(int(0.4 * SAMPLE_RATE))[: int(seconds * SAMPLE_RATE)].astype(float)


def synthesize_polyphony(seconds: float, seed: int = 0) -> tuple[Array, Array, Array]:
    """Return a mix of a melody with vibrato and two quieter parts, and the melody's (s, Hz)."""
    rng, harmonics = np.random.default_rng(seed), 1 / np.arange(1, 9)
    lead, *accompaniment = (generate_pitches(seconds, low, low + 10, rng) for low in (66, 54, 42))
    times_s = np.arange(len(lead)) / SAMPLE_RATE
    lead += 0.3 * np.sin(2 * np.pi * 5.5 * times_s)
    samples = synthesize_tone(lead, harmonics) + 0.7 * sum(
        synthesize_tone(pitches, harmonics) for pitches in accompaniment
    )
    return samples, times_s[::256], 440 * 2 ** ((lead[::256] - 69) / 12)


def synthesize_solos(count: int, seconds: float, seed: int) -> dict[str, list[Array]]:
    """Return `count` solos for each of three instruments that differ only in their harmonics."""
    rng, numbers = np.random.default_rng(seed), np.arange(1, 11)
    timbres = {"bright": numbers**-0.5, "hollow": numbers % 2 / numbers, "mellow": 0.4**numbers}
    return {
        name: [
            synthesize_tone(
                generate_pitches(seconds, 55, 75, rng), harmonics * rng.lognormal(0, 0.15, 10)
            )
            + generate_colored_noise(int(seconds * SAMPLE_RATE), 1, -70, rng)
            for _ in range(count)
        ]
        for name, harmonics in timbres.items()
    }
