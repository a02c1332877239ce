"""Long recordings with known segments of music, synthetic speech, machines and silence."""

import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from msdmine.core.ragged import Array
from msdmine.features.synthesis import STYLES, synthesize_song
from tests.support.recordings import read_samples
from tests.support.scenes import (
    SAMPLE_RATE,
    generate_colored_noise,
    scale_to_level,
    synthesize_tone,
)

_VOICES = ("en-us+m3", "en-gb+m1", "en-us+f3", "en-gb+f2", "de+m2", "fr+f4", "es+f1", "it+m4")
_WORDS = (
    "we should bring the green box down to the station before lunch because nobody else "
    "remembers where my sister left her keys and Thursday is quite a long way off"
)


@dataclass(frozen=True)
class Source:
    label: str
    samples: Array


def is_available(data_directory: Path) -> bool:
    return bool((data_directory / "emotify").is_dir() and shutil.which("espeak-ng"))


def iter_sources(data_directory: Path, half: int, temp_directory: Path) -> Iterator[Source]:
    """Yield the sources of `half` 0 or 1. The halves share no song, voice or recording."""
    rng = np.random.default_rng(half)
    for path in sorted((data_directory / "emotify").glob("*/*.opus"))[half * 12 :: 25]:
        yield Source("music", read_samples(path))
    for class_name in ("helicopter", "chainsaw"):
        paths = sorted((data_directory / "esc10" / class_name).glob("[12]*" if half else "[45]*"))
        yield from (Source("machine", read_samples(path)) for path in paths[::4])
    for voice in _VOICES[half::2]:
        text = ". ".join(" ".join(rng.choice(_WORDS.split(), 9)) for _ in range(20))
        subprocess.run(
            ["espeak-ng", "-v", voice, "-w", temp_directory / "voice.wav", text], check=True
        )
        yield Source("speech", read_samples(temp_directory / "voice.wav"))


def synthesize_sources(seed: int) -> list[Source]:
    """Return one synthetic source per label: a song, a hum, and a speech-like modulated tone."""
    rng, length = np.random.default_rng(seed), 15 * SAMPLE_RATE
    hum = synthesize_tone(
        np.full(length, rng.uniform(42, 46)), [1, 0.5, 0.8]
    ) + generate_colored_noise(length, 0.5, -35, rng)
    knots = np.linspace(0, 90, length)
    glide, syllables = (np.interp(knots, np.arange(91), rng.normal(size=91)) for _ in range(2))
    buzz = synthesize_tone(50 + 3 * glide, 1 / np.arange(1, 16)) * syllables.clip(0, 1).astype(
        np.float32
    )
    song = synthesize_song(next(iter(STYLES)), seed, seed, 15, SAMPLE_RATE)
    return [Source("music", song), Source("machine", hum), Source("speech", buzz)]


def assemble_recording(
    sources: list[Source], n_segments: int, seed: int
) -> tuple[Array, list[dict]]:
    """Concatenate `n_segments` of 15 to 30 s over noise at -90 dB. Adjacent labels differ.

    Returns the samples and one row per segment, whose `source` indexes `sources` (-1: silence).
    """
    rng = np.random.default_rng(seed)
    segments, rows, start = [], [{"label": ""}], 0
    for _ in range(n_segments):
        length = int(rng.uniform(15, 30) * SAMPLE_RATE)
        label = rng.choice(sorted({"music", "speech", "machine", "silence"} - {rows[-1]["label"]}))
        index = rng.choice([n for n, source in enumerate(sources) if source.label == label] or [-1])
        segment = generate_colored_noise(length, 1, -90, rng)
        if index >= 0:
            samples = np.roll(sources[index].samples, rng.integers(len(sources[index].samples)))
            segment += scale_to_level(np.resize(samples, length), rng.uniform(-28, -22))
        times = {"onset": start / SAMPLE_RATE, "offset": (start + length) / SAMPLE_RATE}
        rows.append(times | {"label": str(label), "source": int(index)})
        segments.append(segment)
        start += length
    return np.concatenate(segments), rows[1:]
