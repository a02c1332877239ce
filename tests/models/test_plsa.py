import numpy as np
import pytest

from msdmine.errors import InputError
from msdmine.models.plsa import fit_topics
from tests.support.batches import make_batch, split_batch

TRUE_TOPICS = np.kron(np.eye(3), np.full(6, 1 / 6))


def get_histograms(batch):
    return batch["counts"].pack()


def make_dataset(counts, n_partitions=1):
    return split_batch(make_batch(counts=list(np.float32(counts)[:, None])), n_partitions)


def sample_histograms(n_tracks):
    rng = np.random.default_rng(0)
    weights = rng.dirichlet([0.2] * 3, n_tracks)
    return weights, rng.multinomial(300, weights @ TRUE_TOPICS)


@pytest.mark.parametrize("n_tracks", [200, 5000])
def test_fit_recovers_true_topics_and_weights(n_tracks):
    weights, counts = sample_histograms(n_tracks)
    topics = fit_topics(make_dataset(counts), get_histograms, 3)
    order = (TRUE_TOPICS @ topics.words.T).argmax(axis=1)
    np.testing.assert_allclose(topics.words[order], TRUE_TOPICS, atol=0.015)
    assert np.abs(topics.infer_weights(counts)[:, order] - weights).mean() < 0.02


def test_iterations_are_monotonic_and_independent_of_partitioning():
    _, counts = sample_histograms(5000)
    expected, partitioned = (
        fit_topics(make_dataset(counts, n), get_histograms, 3, max_iterations=3, tolerance=-1)
        for n in (1, 17)
    )
    np.testing.assert_allclose(partitioned.words, expected.words, atol=1e-6)
    assert len(expected.history) == 3
    assert np.diff(expected.history).min() > -1e-6


def test_single_track_model_handles_silence_and_unseen_words():
    topics = fit_topics(make_dataset([[3, 1, 0], [0, 0, 0]]), get_histograms)
    np.testing.assert_allclose(topics.words, [[0.75, 0.25, 0]], atol=1e-6)
    np.testing.assert_allclose(topics.infer_weights(np.array([[0, 0, 0], [0, 0, 9]])), [[1], [1]])


def test_silent_dataset_is_rejected():
    with pytest.raises(InputError, match="only silence in 2 tracks"):
        fit_topics(make_dataset(np.zeros((2, 3))), get_histograms)
