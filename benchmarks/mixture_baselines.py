"""scikit-learn's mixture, fitted with the same subsampling schedule as msdmine's."""

import numpy as np
from sklearn.mixture import GaussianMixture

_FIRST_STAGE_STRIDE = 8


def fit_on_sample(model: GaussianMixture, frames: np.ndarray, sample_size: int) -> GaussianMixture:
    """Fit `model` to an eighth of a random sample of `frames`, then to the whole sample."""
    rng = np.random.default_rng(0)
    sample = frames[rng.choice(len(frames), min(sample_size, len(frames)), replace=False)]
    model.set_params(warm_start=True)
    return model.fit(np.ascontiguousarray(sample[::_FIRST_STAGE_STRIDE])).fit(sample)


def fit_in_stages(model: GaussianMixture, frames: np.ndarray, sample_size: int) -> GaussianMixture:
    """Initialize `model` with `fit_on_sample`, then iterate on all `frames` until convergence."""
    return fit_on_sample(model, frames, sample_size).fit(frames)
