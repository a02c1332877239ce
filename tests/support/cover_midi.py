"""Covers of MIDI songs: the same notes with other instruments, sound font, key and tempo."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from msdmine.sources.audio.reader import write_wav
from tests.support import midi

_DRUM_CHANNEL = 9
_PITCHED_PROGRAMS = 80  # Higher General MIDI programs are synthesizers, percussion and effects.


class Cover(NamedTuple):
    original: Path
    cover: Path
    transposition: int
    speed: float


def render_pair(number: int, seconds: float, output_directory: Path, temp_directory: Path) -> Cover:
    """Write `original.wav` and `cover.wav`, of the same excerpt, to `output_directory/NUMBER`."""
    import mido

    rng = np.random.default_rng(number)
    transposition, speed = int(rng.integers(-5, 7)), float(2 ** rng.uniform(-0.45, 0.45))
    programs = rng.integers(_PITCHED_PROGRAMS, size=16).tolist()
    arranged = mido.MidiFile(midi.SONGS[number], clip=True)
    for message in (message for track in arranged.tracks for message in track):
        if getattr(message, "channel", _DRUM_CHANNEL) == _DRUM_CHANNEL:
            continue
        if message.type == "program_change":
            message.program = programs[message.channel]
        elif message.type in ("note_on", "note_off"):
            message.note = min(max(message.note + transposition, 0), 127)
    arranged.save(temp_directory / "arranged.mid")

    paths = [output_directory / str(number) / f"{name}.wav" for name in ("original", "cover")]
    paths[0].parent.mkdir(parents=True)
    midi_paths = midi.SONGS[number], temp_directory / "arranged.mid"
    for path, midi_path, font, song_speed in zip(
        paths, midi_paths, midi.FONTS, (1, speed), strict=True
    ):
        samples = midi.render_song(
            midi_path, font, song_speed, seconds / song_speed, temp_directory
        ).samples
        with path.open("wb") as file:
            write_wav(file, samples, midi.SAMPLE_RATE)
    return Cover(*paths, transposition, speed)
