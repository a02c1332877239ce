import librosa
import mir_eval
import numpy as np
import pytest

from msdmine.features.melody import extract_melody
from msdmine.features.partials import FRAME_RATE_HZ, unpack_partials
from msdmine.features.streams import NOTES, PARTIALS
from msdmine.models.notes import Notes
from tests.support.bach10 import list_quartets
from tests.support.scenes import (
    SAMPLE_RATE,
    generate_colored_noise,
    synthesize_polyphony,
    synthesize_tone,
)

SAWTOOTH_HARMONICS = 1 / np.arange(1, 9)


def synthesize_note(pitch, harmonics=SAWTOOTH_HARMONICS):
    return synthesize_tone(np.full(SAMPLE_RATE, pitch), harmonics)


def estimate_melody_hz(samples):
    return extract_melody(PARTIALS.extract_samples(samples, SAMPLE_RATE))


def compute_pitch_accuracy(samples, true_times_s, true_hz):
    hz = estimate_melody_hz(samples)
    times_s = np.arange(len(hz)) / FRAME_RATE_HZ
    return mir_eval.melody.evaluate(true_times_s, true_hz, times_s, hz)["Raw Pitch Accuracy"]


@pytest.mark.parametrize("sample_rate", [22050, 48000])
def test_partial_has_frequency_and_amplitude_of_sine(sample_rate):
    sine = np.float32(0.25 * np.sin(2 * np.pi * 1234.5 * np.arange(sample_rate) / sample_rate))
    pitches, amplitudes = unpack_partials(PARTIALS.extract_samples(sine, sample_rate))
    peak = 20, amplitudes[20].argmax()
    assert pitches[peak] == pytest.approx(librosa.hz_to_midi(1234.5), abs=0.02)
    assert amplitudes[peak] == pytest.approx(0.25, rel=0.05)


def test_duet_notes_have_correct_pitches_and_harmonics():
    duet = synthesize_note(57, harmonics=[1, 0, 0.5, 0, 0.25]) + synthesize_note(63)
    notes = Notes.from_stream(NOTES.extract_samples(duet, SAMPLE_RATE))
    order = notes.pitches[20].argsort()
    assert notes.pitches[20, order] == pytest.approx([57, 63], abs=0.1)
    levels_db = notes.harmonics[20, order[0]]
    assert levels_db[[2, 4]] - levels_db[0] == pytest.approx([-6, -12], abs=1)
    assert levels_db[1] < levels_db[0] - 30


def test_melody_is_tracked_over_accompaniment():
    assert compute_pitch_accuracy(*synthesize_polyphony(8, seed=3)) > 0.85


@pytest.mark.parametrize("pitch", [36, 50, 69, 88])
def test_solo_has_correct_octave_and_rests(pitch):
    rest = np.zeros(SAMPLE_RATE, np.float32)
    samples = np.concatenate([synthesize_note(pitch), rest, synthesize_note(pitch + 2)])
    hz = estimate_melody_hz(samples)
    assert hz[5:38] == pytest.approx(librosa.midi_to_hz(pitch), rel=0.01)
    assert not hz[48:82].any()
    assert hz[92:124] == pytest.approx(librosa.midi_to_hz(pitch + 2), rel=0.01)


def test_noise_silence_and_single_sample_have_no_melody():
    noise = generate_colored_noise(3 * SAMPLE_RATE, 1, -20, np.random.default_rng(0))
    for samples in (noise, np.zeros_like(noise), noise[:1]):
        assert not estimate_melody_hz(samples).any()


@pytest.mark.extended
def test_melody_accuracy_on_bach10(real_data):
    accuracies = [
        compute_pitch_accuracy(quartet.read_audio(), *quartet.read_melody())
        for quartet in list_quartets(real_data)
    ]
    assert np.mean(accuracies) > 0.75
