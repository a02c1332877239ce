"""The MIDI songs of Debian's `openttd-openmsx`, rendered by FluidSynth, with known beats."""

import importlib.util
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from msdmine.core.ragged import Array
from tests.support.recordings import read_samples

SONGS = sorted(Path("/usr/share/games/openttd/baseset/openmsx").glob("*.mid"))
FONTS = [Path("/usr/share/sounds/sf2", name) for name in ("TimGM6mb.sf2", "FluidR3_GM.sf2")]
REQUIREMENTS = "fluidsynth, both sound fonts, openttd-openmsx and mido"
SAMPLE_RATE = 22050

_DRUM_CHANNEL = 9
_DEFAULT_BEAT_US = 500_000


@dataclass(frozen=True)
class Rendering:
    samples: Array
    beats_s: Array
    key: tuple[int, int] | None  # Tonic and mode, or `None` if the notes are ambiguous.


def is_available() -> bool:
    has_tools = shutil.which("fluidsynth") and importlib.util.find_spec("mido")
    return bool(has_tools and SONGS and all(font.exists() for font in FONTS))


def render_song(
    song: Path, font: Path, speed: float, seconds: float, temp_directory: Path
) -> Rendering:
    """Render the first `seconds` of `song` at `speed` times its written tempo."""
    import mido

    source = mido.MidiFile(song, clip=True)
    messages = mido.merge_tracks(source.tracks, skip_checks=True)
    beat_us, ticks, times = _DEFAULT_BEAT_US / speed, [0], [0.0]
    track = [mido.MetaMessage("set_tempo", tempo=round(beat_us))]
    for message in messages:
        if times[-1] > seconds:
            break
        ticks.append(ticks[-1] + message.time)
        times.append(times[-1] + message.time * beat_us / 1e6 / source.ticks_per_beat)
        if message.type == "set_tempo":
            beat_us = message.tempo / speed
            message = message.copy(tempo=round(beat_us))
        track.append(message)
    track += [mido.Message("control_change", channel=i, control=120) for i in range(16)]
    excerpt, wav = temp_directory / "excerpt.mid", temp_directory / "excerpt.wav"
    mido.MidiFile(ticks_per_beat=source.ticks_per_beat, tracks=[mido.MidiTrack(track)]).save(
        excerpt
    )
    options = ["-niq", "-o", "synth.dynamic-sample-loading=1", "-r", str(SAMPLE_RATE)]
    subprocess.run(
        ["fluidsynth", *options, "-F", wav, font, excerpt], check=True, capture_output=True
    )
    samples = read_samples(wav, SAMPLE_RATE)[: int(seconds * SAMPLE_RATE)]
    beats_s = np.interp(np.arange(0, ticks[-1], source.ticks_per_beat), ticks, times)
    return Rendering(samples, beats_s[beats_s < seconds], _infer_key(messages))


def _infer_key(messages: list) -> tuple[int, int] | None:
    """Infer the key from the notes, because most of the files have no key signature.

    The tonic is the pitch class that is longest in the bass, if the song also starts or ends
    on it. The mode is that of the longer third above it, if it is at least 1.5 times as long.
    """
    active_notes: set[tuple[int, int]] = set()
    bass_ticks, total_ticks, bass_line = np.zeros(12), np.zeros(12), []
    for message in messages:
        if message.time and active_notes:
            pitches = [pitch for _, pitch in active_notes]
            np.add.at(total_ticks, np.mod(pitches, 12), message.time)
            if min(pitches) < 55:
                bass_ticks[min(pitches) % 12] += message.time
                bass_line.append(min(pitches) % 12)
        if message.type in ("note_on", "note_off") and message.channel != _DRUM_CHANNEL:
            is_onset = message.type == "note_on" and message.velocity > 0
            (active_notes.add if is_onset else active_notes.discard)(
                (message.channel, message.note)
            )
    tonic = int(bass_ticks.argmax())
    minor, major = total_ticks[(tonic + 3) % 12], total_ticks[(tonic + 4) % 12]
    if tonic not in bass_line[:1] + bass_line[-1:] or max(minor, major) < 1.5 * min(minor, major):
        return None
    return tonic, int(major > minor)
