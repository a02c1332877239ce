import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from msdmine.features.windows import compute_window_edges, slice_samples, slice_streams
from tests.support.batches import make_batch


@given(st.lists(st.integers(0, 120), min_size=2, unique=True), st.integers(1, 9))
def test_slice_samples_matches_array_slicing(boundaries, n_blocks):
    samples = np.arange(1, 101, dtype=np.float32)
    spans = np.sort(boundaries)[: len(boundaries) // 2 * 2].reshape(-1, 2)
    slices = slice_samples(np.array_split(samples, n_blocks), spans)
    for (start, stop), actual in zip(spans, slices, strict=True):
        np.testing.assert_array_equal(actual, np.pad(samples, (0, 20))[start:stop])


def test_msd_windows_select_segments_and_shift_beat_times():
    track = make_batch(
        segments=[np.array([0, 0.5, 1.25, 4.5])],
        timbre=[np.arange(4.0)[:, None]],
        beats=[np.array([0.25, 1.5, 1.75])],
    )
    edges_s = compute_window_edges(3.4, 1)
    windows = slice_streams(track, np.column_stack([edges_s[:-1], edges_s[1:]]))
    assert edges_s.tolist() == [0, 1, 2, 3.4]
    assert [timbre[:, 0].tolist() for timbre in windows["timbre"]] == [[0, 1], [2], [2]]
    assert [beats_s.tolist() for beats_s in windows["beats"]] == [[0.25], [0.5, 0.75], []]
