import numpy as np
import pytest

from msdmine.features.resynthesis import (
    SAMPLE_RATE,
    resynthesize_segments,
    synthesize_shepard_tones,
)

FULL_RANGE = {"start_s": 0, "stop_s": 60}
EDGES_S = np.arange(13) * 0.5


def get_row_samples(samples, row):
    """Return the steady-state samples of one chroma row, without its crossfades."""
    return samples[round((EDGES_S[row] + 0.1) * SAMPLE_RATE) :][:8192].astype(float)


def compute_spectrum(samples):
    power = np.abs(np.fft.rfft(samples * np.hanning(len(samples))))[1:] ** 2
    return np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE)[1:], power


def measure_chroma(samples):
    hz, power = compute_spectrum(samples)
    pitch_classes = np.rint(69 + 12 * np.log2(hz / 440)).astype(int) % 12
    amplitudes = np.sqrt(np.bincount(pitch_classes, power))
    return amplitudes / amplitudes.max()


def render_segments(chroma, brightness=0.0, flatness=-60.0, peak_db=-10.0):
    timbre = np.zeros((12, 12))
    timbre[:, 1], timbre[:, 2] = brightness, flatness
    loudness = np.column_stack(np.broadcast_arrays(peak_db, np.full(12, 0.01), peak_db))
    return resynthesize_segments(chroma, timbre, loudness, EDGES_S, **FULL_RANGE)


@pytest.mark.parametrize("seed", range(3))
def test_output_has_input_chroma(seed):
    chroma = np.random.default_rng(seed).random((12, 12)) ** 3
    chroma /= chroma.max(axis=1, keepdims=True)
    tones = synthesize_shepard_tones(chroma, EDGES_S, **FULL_RANGE)
    for samples in (tones, render_segments(chroma)):
        assert len(samples) == 6 * SAMPLE_RATE
        measured = [measure_chroma(get_row_samples(samples, row)) for row in range(11)]
        np.testing.assert_allclose(measured, chroma[:11], atol=0.08)


def test_loudness_sets_amplitude():
    samples = render_segments(np.eye(12), peak_db=np.repeat([-10.0, -30.0], 6))
    ratio = get_row_samples(samples, 2).std() / get_row_samples(samples, 8).std()
    assert ratio == pytest.approx(10, rel=0.05)


def test_timbre_sets_centroid_and_flatness():
    def measure_shape(**timbre):
        hz, power = compute_spectrum(get_row_samples(render_segments(np.eye(12), **timbre), 3))
        return hz @ power / power.sum(), np.log(power).mean() - np.log(power.mean())

    centroid, flatness = measure_shape()
    assert measure_shape(brightness=130)[0] > 1.7 * centroid
    assert measure_shape(flatness=60)[1] > flatness + 2


def test_excerpt_matches_slice_of_full_output():
    full_output = synthesize_shepard_tones(np.eye(12), EDGES_S, **FULL_RANGE)
    excerpt = synthesize_shepard_tones(np.eye(12), EDGES_S, start_s=1, stop_s=3)
    assert np.corrcoef(full_output[SAMPLE_RATE : 3 * SAMPLE_RATE], excerpt)[0, 1] > 0.999


def test_zero_and_empty_chroma_give_silence():
    assert not synthesize_shepard_tones(np.zeros((12, 12)), EDGES_S, **FULL_RANGE).any()
    assert len(synthesize_shepard_tones(np.zeros((0, 12)), np.zeros(1), **FULL_RANGE)) == 0
