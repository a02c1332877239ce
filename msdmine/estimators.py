"""scikit-learn estimators backed by msdmine's models, for NumPy and Dask arrays."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from operator import add
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.engine.arrays import DaskRows, NumpyRows, is_dask_array
from msdmine.errors import InputError, UsageError
from msdmine.models import em
from msdmine.models.mixture import Mixture

if TYPE_CHECKING:
    import pandas as pd

_FLOAT_DTYPES = [np.float64, np.float32]


class GaussianMixture(DensityMixin, BaseEstimator):
    """A Gaussian mixture fitted by exact EM, one block of rows at a time.

    Parameters and fitted attributes are those of `sklearn.mixture.GaussianMixture`, except as
    listed here. For a Dask array, `predict`, `predict_proba` and `score_samples` return lazy Dask
    arrays.

    Parameters
    ----------
    covariance_type : {"full", "diag"}
    max_iter : int
        Maximum number of passes over all rows. A large input is first fitted on a sample, so it
        needs few passes.
    variance_floor : float
        Minimum variance in any direction, as a fraction of the data's variance.

    Attributes
    ----------
    n_reseeded_ : int
        Number of times an empty component was reinitialized.

    Examples
    --------
    >>> X = np.array([[0.0], [0.2], [9.0], [9.2]])
    >>> np.sort(GaussianMixture(2, random_state=0).fit(X).means_.ravel()).round(3)
    array([0.1, 9.1])
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: Literal["full", "diag"] = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        variance_floor: float = 0.0,
        max_iter: int = 100,
        n_init: int = 1,
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.variance_floor = variance_floor
        self.max_iter = max_iter
        self.n_init = n_init
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to (n_samples, n_features) `X`.

        Each iteration evaluates a Dask array again, so persist one that is expensive to compute.
        """
        settings = self._validate_settings()
        is_warm_start = self.warm_start and hasattr(self, "means_")
        rows = self._validate_rows(X, reset=not is_warm_start)
        if (n_samples := len(rows.array)) < (min_samples := max(self.n_components, 2)):
            raise InputError(
                f"n_samples = {n_samples} is too small for n_components = {self.n_components}; "
                f"pass at least {min_samples} rows"
            )
        random_state = check_random_state(self.random_state)
        seeds = random_state.randint(2**31 - 1, size=1 if is_warm_start else self.n_init)
        fits = [
            self._fit_once(rows, replace(settings, seed=int(seed)), is_warm_start) for seed in seeds
        ]
        self._set_fitted_attributes(max(fits, key=lambda fit: fit.history[-1:]))
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Fit to `X`, and return each row's most probable component."""
        return self.fit(X).predict(X)

    def predict(self, X: Any) -> Any:
        """Return each row's most probable component."""
        return self._map_rows(_predict_components, X)

    def predict_proba(self, X: Any) -> Any:
        """Return (n_samples, n_components) posterior probabilities."""
        return self._map_rows(Mixture.compute_posteriors, X)

    def score_samples(self, X: Any) -> Any:
        """Return each row's log density, in nats."""
        return self._map_rows(Mixture.compute_log_likelihoods, X)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log density of the rows of `X`."""
        return float(self.score_samples(X).mean())

    def aic(self, X: Any) -> float:
        """Return the Akaike information criterion; lower is better."""
        return 2 * self._count_parameters() - 2 * float(self.score_samples(X).sum())

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion; lower is better."""
        scores = self.score_samples(X)
        return float(self._count_parameters() * np.log(len(scores)) - 2 * scores.sum())

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Return (n_samples, n_features) random rows and their (n_samples,) component indices."""
        mixture, random_state = self._get_mixture(), check_random_state(self.random_state)
        counts = random_state.multinomial(n_samples, mixture.weights)
        covariances = mixture.covariances if mixture.is_full else map(np.diag, mixture.covariances)
        samples = [
            random_state.multivariate_normal(mean, covariance, count)
            for mean, covariance, count in zip(mixture.means, covariances, counts, strict=True)
        ]
        return np.concatenate(samples), np.repeat(np.arange(len(mixture)), counts)

    def _validate_settings(self) -> em.MixtureSettings:
        if self.covariance_type not in ("full", "diag"):
            raise UsageError(f"covariance_type is {self.covariance_type!r}; use 'full' or 'diag'")
        for name, minimum in {"n_components": 1, "n_init": 1, "max_iter": 0}.items():
            check_scalar(getattr(self, name), name, Integral, min_val=minimum)
        for name in ("tol", "reg_covar", "variance_floor"):
            check_scalar(getattr(self, name), name, Real, min_val=0)
        return em.MixtureSettings(
            components=self.n_components,
            covariance=self.covariance_type,
            iterations=self.max_iter,
            tolerance=self.tol,
            variance_floor=self.variance_floor,
            ridge=self.reg_covar,
        )

    def _validate_rows(self, X: Any, *, reset: bool) -> NumpyRows | DaskRows:
        """Validate `X`. The values of a Dask array are checked lazily, chunk by chunk."""
        if not is_dask_array(X):
            return NumpyRows(validate_data(self, X, dtype=_FLOAT_DTYPES, reset=reset))
        if X.ndim != 2:
            raise InputError(f"X has shape {X.shape}; reshape it to (n_samples, n_features)")
        rows = DaskRows(X)
        validate_data(self, rows.array, skip_check_array=True, reset=reset)
        check_chunk = partial(check_array, dtype=_FLOAT_DTYPES, ensure_min_samples=0)
        meta = check_chunk(np.empty((0, rows.array.shape[1]), X.dtype))
        return DaskRows(rows.array.map_blocks(check_chunk, meta=meta))

    def _validate_initial_parameters(self, n_features: int) -> dict[str, Array]:
        """Return the `Mixture` fields that the `*_init` parameters specify."""
        n_components, is_full = self.n_components, self.covariance_type == "full"
        shapes = {
            "weights": (n_components,),
            "means": (n_components, n_features),
            "precisions": (n_components, n_features, *([n_features] if is_full else [])),
        }
        fields = {}
        for name, shape in shapes.items():
            if (value := getattr(self, f"{name}_init")) is not None:
                fields[name] = value = np.asarray_chkfinite(value, np.float64)
                if value.shape != shape:
                    raise UsageError(f"{name}_init has shape {value.shape}; expected {shape}")
        weights = fields.get("weights", np.ones(1))
        if weights.min() <= 0 or not np.isclose(weights.sum(), 1):
            raise UsageError(f"weights_init is {weights}; pass positive weights that sum to 1")
        if (precisions := fields.pop("precisions", None)) is not None:
            eigenvalues = np.linalg.eigvalsh(precisions) if is_full else precisions
            if eigenvalues.min() <= 0:
                raise UsageError(
                    f"precisions_init has an eigenvalue of {eigenvalues.min()}; "
                    "pass positive-definite precisions"
                )
            fields["covariances"] = np.linalg.inv(precisions) if is_full else 1 / precisions
        return fields

    def _fit_once(
        self, rows: NumpyRows | DaskRows, settings: em.MixtureSettings, is_warm_start: bool
    ) -> em.MixtureFit:
        """Initialize on a random sample of `rows`, then run exact EM on all of them."""
        n_samples, n_features = rows.array.shape
        sample_size = min(em.get_sample_size(settings), n_samples)
        indices = np.random.default_rng(settings.seed).choice(n_samples, sample_size, replace=False)
        sample = rows.take(np.sort(indices))
        if is_warm_start:
            initial_fields = vars(self._get_mixture())
        else:
            initial_fields = self._validate_initial_parameters(n_features)
        if initial_fields or sample_size == n_samples:
            fit = em.initialize_fit(sample, settings, initial_fields.get("means"))
            fit = replace(fit, mixture=replace(fit.mixture, **initial_fields))
        else:
            fit = em.fit_sample(sample, settings)
        while not fit.converged and len(fit.history) < settings.iterations:
            fit = em.run_m_step(fit, rows.reduce(fit.mixture.compute_statistics, add), settings)
        return fit

    @classmethod
    def from_mixture(cls, mixture: Mixture) -> Self:
        """Return a fitted estimator with a copy of the parameters of a stored `mixture`."""
        estimator = cls(len(mixture), covariance_type="full" if mixture.is_full else "diag")
        parameters = (mixture.weights, mixture.means, mixture.covariances)
        estimator._set_parameters(Mixture(*(np.array(array, np.float64) for array in parameters)))
        estimator.n_features_in_ = mixture.means.shape[1]
        return estimator

    def _set_parameters(self, mixture: Mixture) -> None:
        self.weights_, self.means_ = mixture.weights, mixture.means
        self.covariances_ = mixture.covariances
        if mixture.is_full:
            self.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(mixture.covariances)).mT
            self.precisions_ = self.precisions_cholesky_ @ self.precisions_cholesky_.mT
        else:
            self.precisions_ = 1 / mixture.covariances
            self.precisions_cholesky_ = np.sqrt(self.precisions_)

    def _set_fitted_attributes(self, fit: em.MixtureFit) -> None:
        mixture = fit.mixture
        self._set_parameters(mixture)
        self.converged_, self.n_iter_ = fit.converged, len(fit.history)
        self.lower_bounds_ = list(fit.history)
        self.lower_bound_ = fit.history[-1] if fit.history else -np.inf
        self.n_reseeded_ = fit.reseeded
        if len(mixture) < self.n_components:
            message = (
                f"fitted only {len(mixture)} of {self.n_components} components: "
                "X has too few distinct rows; reduce n_components"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        if fit.history and not fit.converged:
            message = (
                f"EM did not converge in {format_count(self.max_iter, 'iteration')}; "
                "increase max_iter or tol"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _get_mixture(self) -> Mixture:
        check_is_fitted(self, "means_")
        return Mixture(self.weights_, self.means_, self.covariances_)

    def _map_rows(self, method: Callable[[Mixture, Array], Array], X: Any) -> Any:
        bound_method = partial(method, self._get_mixture())
        return self._validate_rows(X, reset=False).transform(bound_method)

    def _count_parameters(self) -> int:
        n_components, n_features = self.means_.shape
        return n_components * em.count_component_parameters(n_features, self.covariance_type) - 1


class MixturesByClass(dict[Any, GaussianMixture]):
    """A classifier's fitted mixture for each class. `Collection.mixtures` returns one."""

    def __init__(
        self, mixtures: Mapping[Any, Mixture], read_frames: Callable[[str], Array]
    ) -> None:
        super().__init__((key, GaussianMixture.from_mixture(m)) for key, m in mixtures.items())
        self._read_frames = read_frames

    def get_frames(self, track: str | os.PathLike[str]) -> Array:
        """Return the (n_frames, n_features) input of the mixtures for a track or a file.

        The model's `features`, `coefficients`, `deltas` and `frames_per_track` are applied, and
        silent frames are removed.
        """
        return self._read_frames(os.fspath(track))

    def score_frames(self, track: str | os.PathLike[str]) -> pd.DataFrame:
        """Return the log-likelihood in nats of each row of `get_frames`, one column per class."""
        import pandas as pd

        frames = self.get_frames(track).astype(np.float64)
        if len(frames) == 0:
            return pd.DataFrame(columns=list(self), dtype=np.float64)
        return pd.DataFrame({key: mixture.score_samples(frames) for key, mixture in self.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plain dict, without the reference to the collection."""
        return dict, (dict(self),)


def _predict_components(mixture: Mixture, rows: Array) -> Array:
    return mixture.compute_posteriors(rows).argmax(axis=1)
