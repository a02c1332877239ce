import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from msdmine.errors import InputError
from msdmine.models.codebook import fit_codebook
from msdmine.models.frames import FrameView
from tests.support.batches import make_batch, split_batch


def make_dataset(lengths, n_partitions=1):
    rng = np.random.default_rng(0)
    timbre = [rng.normal(50, [1, 10, 30], (length, 3)).astype(np.float32) for length in lengths]
    return split_batch(make_batch(timbre=timbre), n_partitions)


@pytest.mark.parametrize("n_partitions", [1, 3, 17])
def test_partitioned_iterations_match_scikit_learn(n_partitions):
    dataset, partitioned = make_dataset([200] * 17), make_dataset([200] * 17, n_partitions)
    initial = fit_codebook(dataset, FrameView(), 8, max_iterations=0)
    codebook = fit_codebook(partitioned, FrameView(), 8, max_iterations=3, tolerance=0)
    frames = dataset.batches[0]["timbre"].pack() / initial.scale
    expected = KMeans(8, init=initial.centroids, n_init=1, max_iter=3, tol=0).fit(frames)
    np.testing.assert_allclose(codebook.centroids, expected.cluster_centers_, atol=1e-3)
    assert np.diff(codebook.history).max() < 0


def test_histograms_count_nearest_codewords():
    dataset = make_dataset([300, 0, 1, 77])
    codebook, batch = fit_codebook(dataset, FrameView(), 16), dataset.batches[0].take([3, 1, 2])
    for counts, frames in zip(codebook.compute_histograms(batch), batch["timbre"], strict=True):
        labels = cdist(frames / codebook.scale, codebook.centroids).argmin(axis=1)
        np.testing.assert_array_equal(counts, np.bincount(labels, minlength=16))


@pytest.mark.parametrize(("n_frames", "expected_size"), [(1, 1), (100, 12)])
def test_codebook_size_is_limited_by_frame_count(n_frames, expected_size):
    assert len(fit_codebook(make_dataset([n_frames]), FrameView())) == expected_size


def test_dataset_without_frames_is_rejected():
    with pytest.raises(InputError, match="only silence"):
        fit_codebook(make_dataset([0, 0]), FrameView())
