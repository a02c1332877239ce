import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msdmine.features.beat_chroma import compute_beat_chroma, compute_beat_edges, pool_chroma
from tests.support.batches import make_batch


@given(seed=st.integers(0, 1000))
def test_pooling_weights_frames_by_overlap(seed):
    rng = np.random.default_rng(seed)
    frame_edges_s = np.cumsum(rng.uniform(0.05, 1, 21))
    edges_s = np.sort(rng.uniform(frame_edges_s[0], frame_edges_s[-1], 8))
    chroma = rng.random((20, 12))
    overlap_starts = np.maximum.outer(edges_s[:-1], frame_edges_s[:-1])
    overlap_stops = np.minimum.outer(edges_s[1:], frame_edges_s[1:])
    sums = np.maximum(overlap_stops - overlap_starts, 0) @ chroma
    pooled = pool_chroma(chroma, frame_edges_s=frame_edges_s, edges_s=edges_s)
    np.testing.assert_allclose(pooled, sums / sums.max(axis=1, keepdims=True), atol=1e-5)


def test_msd_segments_and_audio_frames_give_equal_chroma():
    expected, beats_s = np.eye(12)[[0, 4, 7, 11, 2, 5]], np.arange(7.0)
    msd = make_batch(chroma=[np.float32(expected)], segments=[beats_s[:-1]], beats=[beats_s])
    frames = np.repeat(expected, 40, axis=0).astype(np.float16)
    audio = make_batch(chroma=[frames], beats=[beats_s], frame_rate_hz=40)
    for batch in (msd, audio):
        chroma, edges_s = compute_beat_chroma(batch, 0)
        np.testing.assert_allclose(chroma, expected, atol=1e-5)
        np.testing.assert_allclose(edges_s, beats_s)


def test_missing_beats_are_interpolated():
    beats_s = np.array([1.2, 1.7, 2.2, 2.2, 3.7, 4.2, 4.7, 99])
    np.testing.assert_allclose(compute_beat_edges(beats_s, duration_s=6), np.arange(0.2, 6, 0.5))
    np.testing.assert_allclose(compute_beat_edges(beats_s[:2], duration_s=2), [0, 0.5, 1, 1.5, 2])


@pytest.mark.parametrize("period_s", [0.25, 1 / 3, 0.5, 0.75, 1.5])
def test_steps_are_invariant_to_metrical_level(period_s):
    frames, beats_s = np.repeat(np.eye(12), 10, axis=0), np.arange(0, 12.01, period_s)
    batch = make_batch(chroma=[frames], beats=[beats_s], frame_rate_hz=10)
    chroma, _ = compute_beat_chroma(batch, 0, step_s=1)
    np.testing.assert_allclose(chroma, np.eye(12), atol=1e-4)


@pytest.mark.parametrize("n_frames", [0, 1, 3, 200])
@pytest.mark.parametrize("step_s", [None, 1.0])
def test_silence_gives_zero_chroma(n_frames, step_s):
    frames = np.zeros((n_frames, 12), np.float16)
    batch = make_batch(chroma=[frames], beats=[np.empty(0)], frame_rate_hz=43)
    chroma, edges_s = compute_beat_chroma(batch, 0, step_s=step_s)
    assert chroma.shape == (len(edges_s) - 1, 12)
    assert not chroma.any()
