import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from msdmine.features.analysis import AudioFeatureConfig, analyze
from msdmine.features.descriptors import compute_descriptors, get_descriptor_layout
from msdmine.features.synthesis import STYLES, synthesize_song
from tests.support.batches import make_batch


def make_msd_track(n_segments, seed=0, n_beats=None):
    rng = np.random.default_rng(seed)
    streams = {
        "timbre": rng.normal(20, 10, (n_segments, 12)) @ np.tri(12),
        "chroma": rng.random((n_segments, 12)),
        "loudness": rng.random((n_segments, 3)) * [-20, 0.2, -40],
        "segments": np.arange(n_segments) / 4,
        "beats": np.arange(n_segments // 2 if n_beats is None else n_beats) / 2,
    }
    return {name: values.astype(np.float32) for name, values in streams.items()}


def collect_tracks(*tracks, frame_rate_hz=None):
    streams = {name: [track[name] for track in tracks] for name in tracks[0]}
    return make_batch(**streams, frame_rate_hz=frame_rate_hz)


def analyze_signals(*signals, **parameters):
    config = AudioFeatureConfig(**parameters)
    tracks = [analyze(np.float32(samples), config).streams for samples in signals]
    return collect_tracks(*tracks, frame_rate_hz=config.frame_rate_hz)


def compute_blocks(batch):
    vectors = compute_descriptors(batch)
    return {name: vectors[:, columns] for name, columns in get_descriptor_layout(batch).items()}


def test_timbre_statistics_match_numpy_and_scipy():
    track = make_msd_track(300)
    timbre, blocks = track["timbre"].astype(float), compute_blocks(collect_tracks(track))
    matrix_log = scipy.linalg.logm(np.cov(timbre.T, bias=True) + 0.1 * np.eye(12))
    assert blocks["covariance"][0] == pytest.approx(matrix_log[np.triu_indices(12)], abs=1e-3)
    assert blocks["level"][0, 0] == pytest.approx(timbre[:, 0].mean(), abs=1e-3)
    assert blocks["timbre"][0, :11] == pytest.approx(timbre.mean(axis=0)[1:], abs=1e-3)
    assert blocks["timbre"][0, 11:23] == pytest.approx(np.log(timbre.std(axis=0)), abs=1e-3)


@given(st.integers(0, 70), st.integers(0, 40), st.sampled_from([0, 1 / 3, 2 / 3]))
def test_descriptors_are_finite_for_any_length_and_excerpt(n_segments, n_beats, start):
    batch = collect_tracks(make_msd_track(n_segments, n_beats=n_beats))
    assert np.isfinite(compute_descriptors(batch, start=start, stop=start + 1 / 3)).all()


@pytest.mark.parametrize("coefficients", [1, 13, 40])
def test_descriptors_are_finite_for_silence_and_single_sample(coefficients):
    batch = analyze_signals(np.zeros(22050), [0.5], coefficients=coefficients)
    vectors = compute_descriptors(batch)
    assert vectors.dtype == np.float32
    assert np.isfinite(vectors).all()
    assert vectors.shape[1] == max(block.stop for block in get_descriptor_layout(batch).values())


def test_descriptors_are_independent_of_other_tracks_in_batch():
    batch = collect_tracks(make_msd_track(50), make_msd_track(0), make_msd_track(200, seed=1))
    expected = compute_descriptors(batch.take(slice(2, 3)))
    np.testing.assert_array_equal(compute_descriptors(batch)[2:], expected)


def test_start_and_stop_match_sliced_track():
    track = make_msd_track(300)
    excerpt = {name: values[100:200] for name, values in track.items()} | {"beats": track["beats"]}
    actual = compute_descriptors(collect_tracks(track), start=1 / 3, stop=2 / 3)
    assert actual == pytest.approx(compute_descriptors(collect_tracks(excerpt)))


def test_descriptors_are_transposition_invariant():
    track = make_msd_track(200)
    transposed = track | {"chroma": np.roll(track["chroma"], 5, axis=1)}
    expected, actual = compute_descriptors(collect_tracks(track, transposed))
    assert actual == pytest.approx(expected, abs=1e-2)


def test_gain_affects_only_level_block():
    samples = synthesize_song(STYLES[0], 0, 0, 4)
    samples = samples + np.random.default_rng(0).normal(0, 0.003, len(samples))
    blocks = compute_blocks(analyze_signals(samples, samples / 4))
    original, attenuated = blocks.pop("level")
    assert original[1] - attenuated[1] == pytest.approx(12.04, abs=0.01)
    for original, attenuated in blocks.values():
        assert attenuated == pytest.approx(original, abs=0.05)


def test_rhythm_block_detects_repetition_period():
    track = make_msd_track(400)
    track["timbre"] = np.tile(track["timbre"][:8], (50, 1))  # One segment is half a beat.
    correlations = compute_blocks(collect_tracks(track))["rhythm"][0, 2:10]
    by_lag = dict(zip([1, 2, 3, 4, 6, 8, 16, 32], correlations, strict=True))
    assert by_lag[8] > 0.95
    assert by_lag[3] < 0.5


def test_modulation_block_detects_modulation_octave():
    track = make_msd_track(400)
    track["timbre"][:, 1] = 50 * np.sin(2 * np.pi * np.arange(400) / 16)  # Half-period 2**3.
    modulation = compute_blocks(collect_tracks(track))["modulation"]
    assert modulation.reshape(7, -1)[:, 0].argmax() == 3
