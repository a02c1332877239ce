import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msdmine.evaluation.events import count_event_matches
from msdmine.features.streams import SPECTROGRAM
from msdmine.models import nmf
from msdmine.models.foreground import Scene, to_power, unpack_levels
from msdmine.models.hmm import decode_viterbi
from tests.support.scenes import (
    SAMPLE_RATE,
    build_batch,
    detect_events,
    fill_scene,
    generate_colored_noise,
    mix_scene,
    schedule_events,
    synthesize_clips,
    train_classifier,
)

METHODS = ["hmm", "transients", "nmf"]
TEST_CLIPS = synthesize_clips(3, seed=1)


@functools.cache
def train_detector(method):
    return train_classifier(synthesize_clips(3, seed=0), method)


def make_scene(seconds=30, snr_db=6):
    events = schedule_events(list(TEST_CLIPS), seconds)
    return fill_scene(events, TEST_CLIPS, seconds, snr_db, np.random.default_rng(0))


def compute_spectrogram(samples):
    return SPECTROGRAM.extract_samples(samples, SAMPLE_RATE)


@given(st.integers(0, 1000), st.floats(0, 3))
def test_viterbi_matches_exhaustive_search(seed, switch_cost):
    scores = np.random.default_rng(seed).normal(size=(5, 3))

    def score_path(path):
        return scores[np.arange(5), path].sum() - switch_cost * np.count_nonzero(np.diff(path))

    expected = max(map(score_path, itertools.product(range(3), repeat=5)))
    assert score_path(decode_viterbi(scores, switch_cost)) == pytest.approx(expected, abs=1e-5)


def test_nmf_distinguishes_time_reversed_patches():
    rising = np.eye(6, dtype=np.float32) / 6
    patches, starts = np.stack([rising, rising[::-1]]), {(3, 0), (20, 1), (23, 0)}
    frames = np.zeros((40, 6), np.float32)
    for frame, patch in starts:
        frames[frame : frame + 6] += 10 * patches[patch]
    activations = nmf.infer_activations(frames, patches, sparsity=0.05, n_iterations=30)
    assert set(map(tuple, np.argwhere(activations > 5))) == starts
    fitted = nmf.fit_patches(frames, 2, 12, sparsity=0.05, n_iterations=100, seed=0)
    activations = nmf.infer_activations(frames, fitted, sparsity=0.05, n_iterations=50)
    reconstruction = nmf.compute_reconstruction(activations, fitted)
    assert np.abs(reconstruction - frames).sum() < 0.5 * frames.sum()


def test_band_powers_sum_to_the_mean_square():
    noise = generate_colored_noise(5 * SAMPLE_RATE, 0, -30, np.random.default_rng(0))
    power = to_power(unpack_levels(compute_spectrogram(noise))).sum(axis=1)
    assert 10 * np.log10(power.mean()) == pytest.approx(-30, abs=0.5)


def test_background_estimate_is_robust_to_events():
    without_events, with_events = (
        Scene.from_recording(compute_spectrogram(make_scene(30, snr_db)[0])).background
        for snr_db in (-99, 20)
    )
    assert np.abs(with_events - without_events).mean() < 0.3


@pytest.mark.parametrize("method", METHODS)
def test_detector_trained_on_clean_clips_finds_new_sounds_in_noise(method):
    samples, expected = make_scene(130)  # Long enough to be split into several scenes.
    detected = detect_events(train_detector(method), samples)
    assert count_event_matches(expected, detected).f_measure > 0.9


@pytest.mark.parametrize("method", METHODS)
def test_detector_classifies_whole_clips(method):
    batch = build_batch(itertools.chain(*TEST_CLIPS.values()), method)
    predicted = train_detector(method).predict_proba(batch).argmax(axis=1)
    assert predicted.tolist() == sorted([0, 1, 2] * 3)


@pytest.mark.parametrize("method", METHODS)
def test_noise_silence_and_one_sample_contain_no_events(method):
    noise = mix_scene([], 20, 0, np.random.default_rng(1))[0]
    for samples in (noise, 0 * noise, noise[:1]):
        assert detect_events(train_detector(method), samples) == []


@pytest.mark.parametrize("method", METHODS)
def test_events_in_digital_silence_are_detected_at_any_gain(method):
    gap = np.zeros(2 * SAMPLE_RATE, np.float32)
    samples = np.concatenate([gap, TEST_CLIPS["knock"][0], gap, TEST_CLIPS["beep"][0] / 10, gap])
    for gain in (0.3, 5):
        detected = detect_events(train_detector(method), samples * gain)
        assert [event["label"] for event in detected] == ["knock", "beep"]
        assert detected[0]["onset"] == pytest.approx(2, abs=0.15)


def test_realignment_assigns_a_sound_of_every_clip_to_the_background():
    rng, sounds = np.random.default_rng(0), synthesize_clips(8, seed=0)
    distractors = sounds.pop("hiss")
    clips = {
        label: [
            mix_scene([(rng.uniform(0.5, 1.5), label, target), (3.5, "", distractor)], 6, 6, rng)[0]
            for target, distractor in zip(targets, distractors, strict=True)
        ]
        for label, targets in sounds.items()
    }
    samples, events = make_scene()
    expected = [event for event in events if event["label"] != "hiss"]
    detected = detect_events(train_classifier(clips, "hmm"), samples)
    assert count_event_matches(expected, detected).f_measure == 1
