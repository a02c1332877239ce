"""The DCT basis that maps band levels to cepstral coefficients."""

from functools import cache

import numpy as np

from msdmine.core.ragged import Array


@cache
def get_dct_basis(n_bands: int, n_coefficients: int) -> Array:
    """Return the (n_bands, n_coefficients) orthonormal DCT-II basis, divided by `sqrt(n_bands)`.

    For levels in dB, coefficient 0 is then the mean and each other one an RMS amplitude in dB.
    """
    phases = np.pi / n_bands * np.outer(np.arange(n_bands) + 0.5, np.arange(n_coefficients))
    basis = np.cos(phases)
    return (basis / np.linalg.norm(basis, axis=0) / np.sqrt(n_bands)).astype(np.float32)
