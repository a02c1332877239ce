"""Monophonic melodies rendered by FluidSynth."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from msdmine.core.ragged import Array
from tests.support.midi import SAMPLE_RATE
from tests.support.recordings import read_samples

# Marques and Moreno's instruments: General MIDI program, and lowest and highest note.
INSTRUMENTS = {
    "bagpipe": (109, 67, 81),
    "clarinet": (71, 50, 86),
    "flute": (73, 60, 93),
    "harpsichord": (6, 41, 84),
    "organ": (19, 41, 84),
    "piano": (0, 41, 84),
    "trombone": (57, 40, 70),
    "violin": (40, 55, 91),
}

Note = tuple[float, float, int, int]  # Start and end in seconds, MIDI pitch, velocity.

_TICKS_PER_SECOND = 960  # At MIDI's default tempo and resolution.


def generate_melody(low: int, high: int, seconds: float, rng: np.random.Generator) -> list[Note]:
    """Return notes of 0.25 to 1 s that cover MIDI pitches `low` to `high` in random order."""
    ends = np.cumsum(rng.uniform(0.25, 1, int(seconds * 4)))
    ends = ends[ends < seconds]
    pitches = np.resize(rng.permutation(np.arange(low, high + 1)), len(ends))
    velocities = rng.integers(50, 120, len(ends))
    return list(zip([0, *ends[:-1]], ends, pitches.tolist(), velocities.tolist(), strict=True))


def render_notes(notes: Iterable[Note], program: int, font: Path, temp_directory: Path) -> Array:
    """Render `notes` with a General MIDI `program`, up to the end of the last note."""
    import mido

    events = sorted(
        event
        for start, end, pitch, velocity in notes
        for event in ((start, velocity, pitch), (end, 0, pitch))
    )
    ticks = np.diff([round(time * _TICKS_PER_SECOND) for time, *_ in events], prepend=0)
    track = mido.MidiTrack([mido.Message("program_change", program=program)])
    for tick, (_, velocity, pitch) in zip(ticks.tolist(), events, strict=True):
        track.append(mido.Message("note_on", note=pitch, velocity=velocity, time=tick))
    midi_path, wav = temp_directory / "notes.mid", temp_directory / "notes.wav"
    mido.MidiFile(tracks=[track]).save(midi_path)
    options = ["-niq", "-g", "1", "-o", "synth.dynamic-sample-loading=1", "-r", str(SAMPLE_RATE)]
    command = ["fluidsynth", *options, "-F", wav, font, midi_path]
    subprocess.run(command, check=True, capture_output=True)
    return read_samples(wav, SAMPLE_RATE)[: int(events[-1][0] * SAMPLE_RATE)]
