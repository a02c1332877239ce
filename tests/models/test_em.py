from dataclasses import replace

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from msdmine.core.dataset import Executor
from msdmine.errors import InputError
from msdmine.models.em import MixtureFit, MixtureSettings, fit_mixtures, run_m_step
from msdmine.models.frames import FrameView
from msdmine.models.mixture import Mixture
from tests.support.batches import make_batch, split_batch

VIEW = FrameView()


@pytest.fixture(params=["diag", "full"])
def settings(request):
    return MixtureSettings(components=3, covariance=request.param)


def make_tracks(n_tracks=34, n_frames=120):
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 2, (5, 4))
    noise = rng.normal(size=(n_tracks, n_frames, 4))
    return list(centers[rng.integers(5, size=(n_tracks, n_frames))] + noise)


def make_dataset(tracks, labels=None, n_partitions=1):
    batch = make_batch(timbre=[track.astype(np.float32) for track in tracks])
    dataset = split_batch(batch, n_partitions)
    return dataset if labels is None else dataset.with_labels(np.array(labels))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_class_iterations_match_scikit_learn(settings):
    tracks = make_tracks(n_frames=500)
    dataset = make_dataset(tracks, np.arange(34) % 2, n_partitions=3)
    initial_fits = fit_mixtures(dataset, VIEW, replace(settings, iterations=0))
    fits = fit_mixtures(dataset, VIEW, settings)
    for class_index in range(2):
        fit, initial = fits[class_index], initial_fits[class_index].mixture
        invert = np.linalg.inv if initial.is_full else np.reciprocal
        expected = GaussianMixture(
            3,
            covariance_type=settings.covariance,
            reg_covar=0,
            weights_init=initial.weights,
            means_init=initial.means,
            precisions_init=invert(initial.covariances),
            init_params="random",
        ).fit(np.concatenate(tracks[class_index::2]))
        assert (fit.n_frames, fit.list_warnings(settings)) == (17 * 500, [])
        np.testing.assert_allclose(fit.history, expected.lower_bounds_, atol=1e-4)
        np.testing.assert_allclose(fit.mixture.covariances, expected.covariances_, atol=1e-3)


@pytest.mark.parametrize("n_partitions", [3, 17, 40])
def test_fit_is_independent_of_partitioning(settings, n_partitions):
    tracks, labels = make_tracks(n_frames=500), np.arange(34) // 20
    expected_fits = fit_mixtures(make_dataset(tracks, labels), VIEW, settings)
    fits = fit_mixtures(make_dataset(tracks, labels, n_partitions), VIEW, settings)
    for fit, expected in zip(fits, expected_fits, strict=True):
        np.testing.assert_allclose(fit.mixture.means, expected.mixture.means, atol=1e-5)
        np.testing.assert_allclose(fit.mixture.covariances, expected.mixture.covariances, atol=1e-5)


@pytest.mark.parametrize("floor", [1e-3, 0.3])
def test_likelihood_is_nondecreasing(settings, floor):
    frames = np.concatenate(make_tracks()).astype(np.float32)
    settings = replace(settings, variance_floor=floor)
    covariance = 9 * (np.eye(4) if settings.covariance == "full" else np.ones(4))
    initial = Mixture(np.full(7, 1 / 7), frames[:7].astype(float), np.array([covariance] * 7))
    fit = MixtureFit(initial, floor * frames.var(axis=0))
    for _ in range(40):
        fit = run_m_step(fit, fit.mixture.compute_statistics(frames), settings)
    assert np.diff(fit.history).min() > -1e-6
    assert (fit.floored > 0) == (floor == 0.3)


def test_covariances_are_invariant_to_large_offset(settings):
    shifted_tracks = [(track + 1e6).astype(np.float32) for track in make_tracks()]
    centered_tracks = [track - np.float64(1e6 + 0.01) for track in shifted_tracks]
    (fit,) = fit_mixtures(make_dataset(shifted_tracks), VIEW, settings)
    (expected,) = fit_mixtures(make_dataset(centered_tracks), VIEW, settings)
    np.testing.assert_allclose(fit.mixture.covariances, expected.mixture.covariances, atol=1e-3)


def test_identical_frames_are_clipped_to_variance_floor(settings):
    tracks = [*make_tracks(), np.full((34 * 120, 4), 7.0)]
    (fit,) = fit_mixtures(make_dataset(tracks), VIEW, settings)
    assert fit.mixture.weights.max() == pytest.approx(0.5, abs=1e-3)
    np.testing.assert_allclose(fit.mixture.variances.min(axis=0), fit.floor)
    assert fit.list_warnings(settings) == [
        "clipped 1 component to the variance floor (near-identical frames; no action needed)"
    ]


def test_components_are_limited_to_distinct_frames(settings):
    settings = replace(settings, components=16)
    track = np.tile([[1.0, 5, 3], [2, 5, 8]], (500, 1))
    (fit,) = fit_mixtures(make_dataset([track]), VIEW, settings)
    np.testing.assert_allclose(np.sort(fit.mixture.means, axis=0), track[:2], atol=1e-4)
    message = "fitted only 2 of 16 components to 1,000 frames: too few distinct frames"
    assert message in fit.list_warnings(settings)


def test_small_and_silent_classes_get_fewer_components(settings):
    tracks = make_tracks()
    tracks += [tracks[0][:30], np.ones((1, 4)), np.zeros((9, 4)), np.empty((0, 4))]
    settings = replace(settings, components=8)
    fits = fit_mixtures(make_dataset(tracks, [0] * 34 + [1, 2, 3, 3]), VIEW, settings)
    assert [len(fit.mixture) for fit in fits] == [8, 2 if fits[1].mixture.is_full else 3, 1, 1]
    assert [fit.n_frames for fit in fits] == [34 * 120, 30, 1, 0]
    for fit in fits:
        assert np.isfinite(fit.mixture.compute_log_likelihoods(np.float32(tracks[0]))).all()


def test_empty_component_is_reinitialized():
    frames = np.random.default_rng(0).normal(np.repeat([-4, 4], 300), 1)[:, None].astype(np.float32)
    fit = MixtureFit(Mixture(np.full(2, 0.5), np.c_[[0.0, 99]], np.c_[[9.0, 9]]), np.full(1, 0.01))
    settings = MixtureSettings(components=2)
    while not fit.converged:
        fit = run_m_step(fit, fit.mixture.compute_statistics(frames), settings)
    np.testing.assert_allclose(np.sort(fit.mixture.means.ravel()), [-4, 4], atol=0.2)
    assert fit.list_warnings(settings) == ["reinitialized 1 empty component"]


def test_overlapping_tags_use_all_tagged_tracks():
    tags = np.column_stack([np.arange(34) < 20, np.arange(34) >= 10])
    fits = fit_mixtures(make_dataset(make_tracks(), tags), VIEW, MixtureSettings(2))
    assert [fit.n_frames for fit in fits] == [20 * 120, 24 * 120]


def test_interrupted_fit_resumes_from_checkpoints():
    class InterruptedExecutor(Executor):
        def __init__(self):
            self.checkpoints, self.reduce_count = {}, 0

        def reduce(self, *arguments):
            self.reduce_count += 1
            if self.reduce_count == 3:
                raise KeyboardInterrupt
            return super().reduce(*arguments)

        def checkpoint(self, name, batches, compute):
            return self.checkpoints.get(name) or self.checkpoints.setdefault(name, compute())

    settings = MixtureSettings(3, iterations=5, tolerance=0)
    (expected,) = fit_mixtures(make_dataset(make_tracks()), VIEW, settings)
    dataset = replace(make_dataset(make_tracks()), executor=InterruptedExecutor())
    with pytest.raises(KeyboardInterrupt):
        fit_mixtures(dataset, VIEW, settings)
    (resumed,) = fit_mixtures(dataset, VIEW, settings)
    assert dataset.executor.reduce_count == 6
    assert resumed.history == expected.history


def test_silent_dataset_is_rejected():
    with pytest.raises(InputError, match="only silence in 1 track;"):
        fit_mixtures(make_dataset([np.zeros((5, 4))]), VIEW, MixtureSettings())
