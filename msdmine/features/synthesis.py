"""Synthetic songs in five styles, for the demo, tests and benchmarks."""

from dataclasses import dataclass

import numpy as np

from msdmine.core.ragged import Array
from msdmine.errors import UsageError

_SCALES = ((0, 2, 3, 5, 7, 8, 10), (0, 2, 4, 5, 7, 9, 11))  # Minor, major.
_STEPS_PER_BAR = 16
_WAVETABLE_SIZE = 2048


@dataclass(frozen=True)
class _Style:
    """Synthesis parameters. A pattern string is one bar of sixteenth notes, with `x` for a note."""

    tempo: float
    mode: int
    rolloff: float  # Harmonic `n` has amplitude `n ** -rolloff`.
    decay_s: float
    attack_s: float
    notes_per_chord: int
    chords: str
    bass: str
    melody: str
    kick: str = ""
    snare: str = ""
    hi_hat: str = ""
    drive: float = 1.0  # Peak amplitude before `tanh` distortion.
    swing: float = 0.0  # Delay of offbeat eighth notes, in steps.


_STYLES = {
    "classical": _Style(
        84, 1, 2.2, 1.2, 0.04, 3, "x...x...x...x...", "x.......x.......", "x.x.x.x.x.x.x.x."
    ),
    "electronic": _Style(
        128, 0, 1.0, 0.08, 0.002, 3, "x..x..x.x..x..x.", "..x...x...x...x.", "xxxxxxxxxxxxxxxx",
        kick="x...x...x...x...", snare="....x.......x...", hi_hat="..x...x...x...x.",
    ),
    "hiphop": _Style(
        92, 0, 2.8, 0.25, 0.005, 3, "x.......x.......", "x.....x.x.......", "x...x..x....x...",
        kick="x.....x.x.x.....", snare="....x.......x...", hi_hat="x.x.x.x.x.x.x.xx", drive=1.5,
    ),
    "jazz": _Style(
        112, 1, 1.6, 0.35, 0.008, 4, "x.....x.....x...", "x...x...x...x...", "x.x.x.x.x.x.x.x.",
        hi_hat="x...x.x.x...x.x.", swing=0.6,
    ),
    "rock": _Style(
        142, 1, 0.8, 0.5, 0.004, 3, "x.x.x.x.x.x.x.x.", "x...x...x...x...", "x...x.x.x...x...",
        kick="x.......x.x.....", snare="....x.......x...", hi_hat="x.x.x.x.x.x.x.x.", drive=4.0,
    ),
}  # fmt: skip

STYLES = tuple(_STYLES)


@dataclass(frozen=True)
class SongPlan:
    """A song's tempo in BPM, tonic (0 is C) and mode (1 is major). The first beat is at 0 s."""

    tempo: float
    key: int
    mode: int


def plan_song(style: str, artist: int, seed: int) -> SongPlan:
    """Return the tempo and key that `synthesize_song` uses for the same arguments."""
    if style not in _STYLES:
        raise UsageError(f"unknown style {style!r}; choose from {', '.join(STYLES)}")
    rng = np.random.default_rng([STYLES.index(style), artist, seed, 1])
    tempo = _STYLES[style].tempo * rng.uniform(0.93, 1.07)
    return SongPlan(tempo, int(rng.integers(12)), _STYLES[style].mode)


def synthesize_song(
    style: str, artist: int, seed: int, seconds: float, sample_rate: int = 22050
) -> Array:
    """Return mono float32 samples in [-1, 1].

    `style` determines the rhythm and instrumentation, `artist` the timbre, and `seed` the key,
    tempo, chords and melody.
    """
    plan, parameters = plan_song(style, artist, seed), _STYLES[style]
    artist_rng = np.random.default_rng([STYLES.index(style), artist])
    synthesizer = _Synthesizer(parameters, artist_rng, sample_rate)
    rng = np.random.default_rng([STYLES.index(style), artist, seed, 2])
    song = np.zeros(round(seconds * sample_rate), np.float32)
    step_s = 15 / plan.tempo
    chord_roots = [0, *rng.integers(6, size=2), 4, 0, *rng.integers(6, size=2), 0]
    melody_degree = 7

    def render_degree(degree: int) -> Array:
        pitch = 48 + plan.key + 12 * (degree // 7) + _SCALES[plan.mode][degree % 7]
        return synthesizer.render_note(pitch)

    for step in range(int(np.ceil(seconds / step_s))):
        bar, index = divmod(step, _STEPS_PER_BAR)
        root = chord_roots[bar % len(chord_roots)]
        notes = [
            (drum, 1.0) for pattern, drum in synthesizer.drums if pattern[index : index + 1] == "x"
        ]
        if parameters.chords[index] == "x":
            notes += [(render_degree(root + 2 * i), 0.3) for i in range(parameters.notes_per_chord)]
        if parameters.bass[index] == "x":
            notes.append((render_degree(root - 7), 0.6))
        if parameters.melody[index] == "x" and rng.random() < 0.85:
            melody_degree = min(max(melody_degree + int(rng.integers(-3, 4)), 7), 18)
            notes.append((render_degree(melody_degree), rng.uniform(0.3, 0.5)))
        start = round((step + parameters.swing * (index % 4 == 2)) * step_s * sample_rate)
        for waveform, gain in notes:
            target = song[start : start + len(waveform)]
            target += np.float32(gain * (0.7 if index % 4 else 1)) * waveform[: len(target)]
    song *= parameters.drive / np.abs(song).max(initial=1e-6)
    noise = rng.standard_normal(len(song), np.float32) * np.float32(3e-4)
    return np.float32(0.8) * np.tanh(song) + noise


class _Synthesizer:
    """One artist's wavetable instrument, and `drums` as (pattern, waveform) pairs."""

    def __init__(self, style: _Style, rng: np.random.Generator, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._rolloff = style.rolloff + rng.uniform(-0.2, 0.2)
        self._resonances = rng.normal(0, 0.5, 12)
        self._note_cache: dict[int, Array] = {}
        decay_s = style.decay_s * rng.uniform(0.75, 1.3)
        t = np.arange(int(min(5 * decay_s, 1.5) * sample_rate)) / sample_rate
        fade = np.minimum(t / style.attack_s, 1) * np.minimum((t[-1] - t) / 0.1, 1)
        self._envelope = (fade * np.exp(-t / decay_s)).astype(np.float32)

        t = np.arange(int(0.3 * sample_rate)) / sample_rate
        noise = rng.standard_normal(len(t) + 1)
        sweep = rng.uniform(45, 65) * t + 2.5 * (1 - np.exp(-t / 0.02))
        kick = 1.5 * np.sin(2 * np.pi * sweep) * np.exp(-t / 0.06)
        snare = (noise[1:] + noise[:-1]) * rng.uniform(0.3, 0.5) * np.exp(-t / 0.04)
        hi_hat = np.diff(noise) * rng.uniform(0.04, 0.1) * np.exp(-t / rng.uniform(0.015, 0.04))
        drums = ((style.kick, kick), (style.snare, snare), (style.hi_hat, hi_hat))
        self.drums = [(pattern, drum.astype(np.float32)) for pattern, drum in drums]

    def render_note(self, pitch: int) -> Array:
        """Return the waveform of the MIDI note `pitch`."""
        if pitch not in self._note_cache:
            hz = 440 * 2 ** ((pitch - 69) / 12)
            harmonics = np.arange(1, min(max(0.45 * self._sample_rate / hz, 2), 200))
            log_gains = np.interp(np.log2(harmonics * hz), np.linspace(6, 13, 12), self._resonances)
            amplitudes = harmonics**-self._rolloff * np.exp(log_gains)
            spectrum = np.append(0, -0.5j * _WAVETABLE_SIZE * amplitudes)
            wavetable = np.fft.irfft(spectrum, _WAVETABLE_SIZE).astype(np.float32)
            phase = np.arange(len(self._envelope)) * (_WAVETABLE_SIZE * hz / self._sample_rate)
            waveform = wavetable[phase.astype(np.int64) % _WAVETABLE_SIZE]
            self._note_cache[pitch] = waveform * self._envelope
        return self._note_cache[pitch]
