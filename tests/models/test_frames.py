import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msdmine.core.dataset import Dataset
from msdmine.errors import UsageError
from msdmine.features.analysis import AudioFeatureConfig, mfcc
from msdmine.models.frames import FrameView, sample_class_frames, sum_by_track
from tests.support.batches import make_batch


def make_tracks(lengths, n_features=3):
    rng = np.random.default_rng(0)
    return [rng.uniform(1, 2, (length, n_features)).astype(np.float32) for length in lengths]


@given(st.lists(st.lists(st.booleans(), max_size=5), min_size=1, max_size=5))
def test_silent_segments_are_excluded_at_any_position(silent_masks):
    timbre = make_tracks(map(len, silent_masks))
    for frames, silent_mask in zip(timbre, silent_masks, strict=True):
        frames[np.array(silent_mask, bool), 0] = 0
    batch = make_batch(timbre=timbre).take(slice(None, None, -1))
    for actual, frames in zip(FrameView(coefficients=(1, 3))(batch), timbre[::-1], strict=True):
        np.testing.assert_array_equal(actual, frames[frames[:, 0] != 0, 1:])
    aligned = FrameView().get_aligned_frames(batch)
    np.testing.assert_array_equal(aligned.pack(), batch["timbre"].pack())


def test_leading_silence_is_excluded_without_copying():
    timbre = make_tracks([4, 5, 6])
    timbre[1][0, 0] = 0
    batch = make_batch(timbre=timbre)
    frames = FrameView()(batch)
    assert frames.lengths.tolist() == [4, 4, 6]
    assert np.shares_memory(frames.values, batch["timbre"].values)


def test_digital_silence_is_excluded_from_audio():
    noise = np.random.default_rng(0).normal(0, 0.1, 30_000).astype(np.float32)
    signals = [noise, np.zeros_like(noise), np.concatenate([noise, np.zeros_like(noise), noise])]
    config = AudioFeatureConfig()
    mfccs = [mfcc(signal, config) for signal in signals]
    batch = make_batch(mfcc=mfccs, frame_rate_hz=config.frame_rate_hz)
    noise_length, silence_length, gapped_length = FrameView()(batch).lengths
    assert (noise_length, silence_length) == (len(mfccs[0]), 0)
    assert gapped_length == pytest.approx(2 * noise_length, abs=6)


def test_features_are_concatenated_and_coefficients_slice_only_timbre():
    mfccs, chroma = make_tracks([3, 0, 2], 5), make_tracks([3, 0, 2], 12)
    loudness = [frames[:, 0] for frames in chroma]
    view = FrameView(("timbre", "chroma", "loudness"), coefficients=(1, 4))
    frames = view(make_batch(mfcc=mfccs, chroma=chroma, loudness=loudness, frame_rate_hz=43))
    np.testing.assert_array_equal(frames[2], np.c_[mfccs[2][:, 1:4], chroma[2], loudness[2]])


def test_deltas_are_least_squares_slopes_within_each_track():
    timbre = make_tracks([9, 1, 0, 3])
    with_deltas = FrameView(deltas=True)(make_batch(timbre=timbre))
    for actual, frames in zip(with_deltas, timbre, strict=True):
        assert actual.shape == (len(frames), 6)
        for row in range(len(frames)):
            window = frames[np.clip(np.arange(row - 2, row + 3), 0, len(frames) - 1)]
            slopes = np.polyfit(range(5), window, 1)[0]
            np.testing.assert_allclose(actual[row, 3:], slopes, atol=1e-6)


def test_subsampling_is_evenly_spaced_and_seeded():
    timbre = [np.arange(1, length + 1, dtype=np.float32)[:, None] for length in (1000, 4, 0)]
    batch = make_batch(timbre=timbre)
    first, second = (FrameView(frames_per_track=10, seed=seed)(batch) for seed in (0, 1))
    assert first.lengths.tolist() == [10, 4, 0]
    assert set(np.diff(first[0].ravel())) == {100}
    assert first[0][0] != second[0][0]


@given(st.integers(0, 60))
def test_class_samples_are_bounded_and_independent_of_partitioning(split_index):
    labels = np.arange(60) % 2 * 2
    tracks = zip(make_tracks([30] * 60), labels, strict=True)
    batch = make_batch(timbre=[frames + 10 * label for frames, label in tracks])
    partitions = [batch.take(slice(split_index)), batch.take(slice(split_index, None))]
    expected, partitioned = (
        sample_class_frames(Dataset(batches).with_labels(labels), FrameView(), 80)
        for batches in ([batch], partitions)
    )
    assert [len(sample) for sample in expected] == [80, 0, 80]
    assert expected[0].max() < 10 < expected[2].min()
    np.testing.assert_array_equal(np.concatenate(partitioned), np.concatenate(expected))


def test_sum_by_track_handles_empty_tracks():
    assert sum_by_track(np.arange(5.0), np.array([0, 2, 0, 3, 0])).tolist() == [0, 1, 0, 9, 0]


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (FrameView(("color",)), "no frame-level feature 'color'"),
        (FrameView(("beats",)), "no frame-level feature 'beats'"),
        (FrameView(coefficients=(1, 13)), "within 0:3"),
    ],
)
def test_invalid_view_is_rejected(view, message):
    with pytest.raises(UsageError, match=message):
        view(make_batch(timbre=make_tracks([4]), beats=[np.zeros(2)]))


def test_models_import_without_numba():
    imports = "import sys, msdmine.models.codebook, msdmine.models.em, msdmine.models.plsa"
    subprocess.run(
        [sys.executable, "-c", f"{imports}; sys.exit('numba' in sys.modules)"], check=True
    )
