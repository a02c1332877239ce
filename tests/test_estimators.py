import doctest

import dask.array as da
import numpy as np
import pytest
import sklearn.mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

from msdmine import estimators
from msdmine.errors import InputError, UsageError
from msdmine.estimators import GaussianMixture


@pytest.fixture(params=["diag", "full"])
def covariance_type(request):
    return request.param


def make_blobs(n_samples=1500, seed=0):
    rng = np.random.default_rng(seed)
    centers = np.random.default_rng(1).normal(0, 2, (4, 5))
    mixing = np.eye(5) + 0.2 * np.random.default_rng(2).normal(size=(5, 5))
    return centers[rng.integers(4, size=n_samples)] + rng.normal(size=(n_samples, 5)) @ mixing


def make_initial_parameters(X, covariance_type, n_components=4):
    precision = np.eye(X.shape[1]) if covariance_type == "full" else np.ones(X.shape[1])
    return {
        "n_components": n_components,
        "covariance_type": covariance_type,
        "weights_init": np.full(n_components, 1 / n_components),
        "means_init": X[:n_components],
        "precisions_init": np.array([precision] * n_components),
    }


def test_scikit_learn_estimator_checks(covariance_type):
    check_estimator(GaussianMixture(2, covariance_type=covariance_type), on_skip=None)


def test_docstring_example():
    assert doctest.testmod(estimators) == (0, 2)


@pytest.mark.parametrize("n_components", [4, 19])
def test_fit_matches_scikit_learn_from_same_initialization(covariance_type, n_components):
    X = make_blobs()
    parameters = make_initial_parameters(X, covariance_type, n_components)
    actual = GaussianMixture(**parameters).fit(X)
    expected = sklearn.mixture.GaussianMixture(**parameters).fit(X)
    assert (actual.n_iter_, actual.converged_) == (expected.n_iter_, True)
    np.testing.assert_allclose(actual.lower_bounds_, expected.lower_bounds_, atol=1e-4)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), 5e-3, 2e-3)
    for name in ("score_samples", "predict_proba"):
        np.testing.assert_allclose(getattr(actual, name)(X), getattr(expected, name)(X), atol=1e-2)
    assert np.mean(actual.predict(X) == expected.predict(X)) > 0.998
    assert actual.aic(X) == pytest.approx(expected.aic(X), abs=0.5)
    assert actual.bic(X) == pytest.approx(expected.bic(X), abs=0.5)


def test_distant_narrow_clusters_have_exact_covariances(covariance_type):
    rng = np.random.default_rng(0)
    clusters = [center + rng.normal(size=(400, 3)) for center in (-1e4, 1e4)]
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0)
    model.fit(np.concatenate(clusters))
    for component, cluster in zip(model.means_[:, 0].argsort(), clusters, strict=True):
        covariance = np.cov(cluster.T, bias=True)
        expected = covariance if covariance_type == "full" else covariance.diagonal()
        np.testing.assert_allclose(model.covariances_[component], expected, atol=1e-4)


@pytest.mark.parametrize("chunks", [(9000, 5), (3000, 2), ((0, 1, 4999, 0, 4000), (5,))])
def test_dask_results_match_numpy_for_any_chunks(covariance_type, chunks):
    X = make_blobs(9000)
    X_dask = da.from_array(X, chunks=chunks)
    parameters = {"n_components": 3, "covariance_type": covariance_type, "random_state": 0}
    model = GaussianMixture(**parameters).fit(X)
    dask_model = GaussianMixture(**parameters).fit(X_dask)
    np.testing.assert_allclose(dask_model.covariances_, model.covariances_, atol=1e-4)
    for method in (model.predict, model.predict_proba, model.score_samples):
        result = method(X_dask)
        assert isinstance(result, da.Array)
        np.testing.assert_array_equal(result.compute(), method(X), strict=True)
    assert model.bic(X_dask) == pytest.approx(model.bic(X))


def test_dask_array_with_unknown_chunk_sizes():
    X = make_blobs()
    X_dask = da.from_array(X, chunks=(400, 5))
    model = GaussianMixture().fit(X_dask[X_dask[:, 0] > 0])
    np.testing.assert_allclose(model.means_[0], X[X[:, 0] > 0].mean(axis=0), atol=1e-5)


def test_nan_in_dask_array_is_rejected():
    X = make_blobs()
    X[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        GaussianMixture().fit(da.from_array(X, chunks=(400, 5)))


def test_large_input_converges_in_few_iterations_for_any_thread_count():
    X, X_test = make_blobs(140_000), make_blobs(seed=5)
    parameters = {"n_components": 4, "covariance_type": "diag", "random_state": 0}
    with threadpool_limits(1):
        serial = GaussianMixture(**parameters).fit(X)
    with threadpool_limits(2):
        parallel = GaussianMixture(**parameters).fit(X)
    np.testing.assert_array_equal(serial.means_, parallel.means_)
    assert serial.n_iter_ <= 4
    reference = sklearn.mixture.GaussianMixture(**parameters).fit(X[:20_000])
    assert serial.score(X_test) > reference.score(X_test) - 0.01


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_warm_start_continues_previous_fit():
    X = make_blobs()
    parameters = make_initial_parameters(X, "full") | {"tol": 0}
    resumed = GaussianMixture(**parameters, max_iter=3, warm_start=True).fit(X).fit(X)
    expected = GaussianMixture(**parameters, max_iter=6).fit(X)
    np.testing.assert_allclose(resumed.means_, expected.means_, atol=1e-5)


def test_n_init_selects_best_lower_bound():
    X = make_blobs(300)
    single, multiple = (GaussianMixture(9, n_init=n, random_state=1).fit(X) for n in (1, 6))
    assert multiple.lower_bound_ > single.lower_bound_


def test_samples_match_fitted_distribution(covariance_type):
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(make_blobs())
    rows, components = model.sample(20_000)
    np.testing.assert_allclose(np.bincount(components) / 20_000, model.weights_, atol=0.02)
    covariance = model.covariances_[1]
    expected = covariance if covariance_type == "full" else np.diag(covariance)
    np.testing.assert_allclose(np.cov(rows[components == 1].T), expected, atol=0.25)


def test_too_few_distinct_rows_reduce_components_with_warning():
    X = np.repeat([[0.0, 1], [5, 2], [9, 9]], 20, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 of 8"):
        model = GaussianMixture(8, random_state=0).fit(X)
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), [0, 5, 9], atol=1e-6)


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"covariance_type": "tied"}, UsageError, "'full' or 'diag'"),
        ({"n_components": 0}, ValueError, "n_components"),
        ({"n_components": 11}, InputError, "n_samples = 10"),
        ({"means_init": [[0, 0]]}, UsageError, r"expected \(1, 5\)"),
        ({"weights_init": [0.5]}, UsageError, "sum to 1"),
        ({"precisions_init": [-np.eye(5)]}, UsageError, "positive-definite"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, error, message):
    with pytest.raises(error, match=message):
        GaussianMixture(**parameters).fit(make_blobs(10))
