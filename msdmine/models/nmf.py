"""Convolutive non-negative matrix factorization (Smaragdis, 2004) with sparse activations.

An (n_frames, n_bands) matrix is approximated by (n_lags, n_bands) patches convolved in time with
their activations, using the multiplicative updates for the generalized Kullback-Leibler
divergence. Patches sum to one, so an L1 penalty would only rescale the activations. They are
instead raised to the power `1 + sparsity` after each update, which suppresses the weak ones.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from msdmine.core.ragged import Array

_NOISE_FLOOR = np.float32(1e-3)  # Accounts for whatever the patches do not model.
_EPSILON = np.float32(1e-12)  # Keeps vanishing values out of the slow subnormal range.


def fit_patches(
    frames: Array, n_patches: int, n_lags: int, *, sparsity: float, n_iterations: int, seed: int
) -> Array:
    """Return (n_patches, n_lags, n_bands) float32 patches that each sum to one."""
    rng = np.random.default_rng(seed)
    shape = (n_patches, n_lags, frames.shape[1])
    patches = _normalize_patches(rng.uniform(0.5, 1, shape).astype(np.float32))
    activations = rng.random((len(frames), n_patches), np.float32) ** 4
    for _ in range(n_iterations):
        _update_activations(activations, frames, patches, sparsity)
        factors = activations.T @ _compute_lagged_ratios(activations, frames, patches)
        patches = _normalize_patches(patches * factors.reshape(shape) + _EPSILON)
    return patches


def infer_activations(
    frames: Array, patches: Array, *, sparsity: float, n_iterations: int
) -> Array:
    """Return the (n_frames, n_patches) activations of fixed `patches`, by start frame."""
    activations = np.ones((len(frames), len(patches)), np.float32)
    for _ in range(n_iterations):
        _update_activations(activations, frames, patches, sparsity)
    return activations


def compute_reconstruction(activations: Array, patches: Array) -> Array:
    """Return the (n_frames, n_bands) convolution of `activations` and `patches`, plus a floor."""
    contributions = activations @ patches.transpose(1, 0, 2)
    reconstruction = contributions[0] + _NOISE_FLOOR
    for lag in range(1, len(contributions)):
        reconstruction[lag:] += contributions[lag, :-lag]
    return reconstruction


def _update_activations(activations: Array, frames: Array, patches: Array, sparsity: float) -> None:
    """Apply one multiplicative update in place, then sparsify without changing the sum."""
    ratios = _compute_lagged_ratios(activations, frames, patches)
    activations *= ratios @ patches.reshape(len(patches), -1).T
    activations += _EPSILON
    total = activations.sum()
    activations *= np.exp(np.float32(sparsity) * np.log(activations))
    activations *= total / activations.sum()


def _compute_lagged_ratios(activations: Array, frames: Array, patches: Array) -> Array:
    """Return `frames` over their reconstruction, with `n_lags` consecutive frames per row.

    Frames past the end are zeros, so a patch that starts near the end still has its full cost.
    """
    n_lags, n_bands = patches.shape[1:]
    ratios = frames / compute_reconstruction(activations, patches)
    padded = np.concatenate([ratios, np.zeros((n_lags - 1, n_bands), np.float32)])
    return np.ascontiguousarray(sliding_window_view(padded.ravel(), n_lags * n_bands)[::n_bands])


def _normalize_patches(patches: Array) -> Array:
    return patches / patches.sum(axis=(1, 2), keepdims=True)
