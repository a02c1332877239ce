"""One fixed-size vector per track, from the 2D Fourier magnitudes of chroma patches.

After Bertin-Mahieux and Ellis, "Large-scale cover song recognition using the 2D Fourier transform
magnitude" (2012). Magnitudes are invariant to the key and to the time offset of a patch. Unlike
the paper's, these patches are windowed, low-pass filtered in time, and pooled by their mean.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.search.covers.chroma_sequences import decode_frames
from msdmine.search.index import normalize_vectors, select_top_k

N_DIMENSIONS = 96
QUERY_SPEEDS = 2 ** (np.arange(-4, 5) / 10)  # Tracks are indexed at speed 1 only.

_PATCH_FRAMES, _HOP_FRAMES = 64, 12
_MAX_CYCLES_PER_PATCH = 22
_PITCH_BASIS = np.exp(-2j * np.pi * np.outer(np.arange(12), np.arange(1, 7)) / 12).astype("c8")
SPECTRUM_SIZE = 6 * (2 * _MAX_CYCLES_PER_PATCH + 1)
_N_SECTIONS = 3
_SPEED_PENALTY = 0.3  # Per doubling: most covers are close to the original's tempo.
_SECTION_COVARIANCE_WEIGHT = 0.3
_N_REFERENCE_VECTORS, _N_HUB_NEIGHBORS = 2048, 10


def compute_spectrum(chroma: Array, speed: float = 1.0) -> Array:
    """Return the (SPECTRUM_SIZE,) pooled spectrum of a whole track played at `speed`."""
    return _pool_magnitudes(_compute_patch_magnitudes(chroma, speed))


def compute_section_spectra(chroma: Array) -> Array:
    """Return (4, SPECTRUM_SIZE): the spectrum of the whole track, then of each third."""
    magnitudes = _compute_patch_magnitudes(chroma, 1.0)
    sections = np.array_split(magnitudes, _N_SECTIONS)
    return np.stack([_pool_magnitudes(section) for section in (magnitudes, *sections)])


@storable("cover_space", stored_names={"reference_vectors": "witnesses"})
@dataclass(frozen=True)
class CoverSpace:
    """A projection of spectra to unit vectors whose cosine is high for covers.

    `reference_vectors` are the vectors of a sample of tracks, from which density is estimated.
    """

    mean: Array
    projection: Array
    reference_vectors: Array

    @classmethod
    def fit(cls, sample: Array, covers: Array | None = None, cliques: Array | None = None) -> Self:
        """Whiten the within-song covariance, then take principal components.

        Parameters
        ----------
        sample
            (n_tracks, 4, SPECTRUM_SIZE), from `compute_section_spectra`. The differences between
            the thirds of one track are an unlabeled proxy for those between covers.
        covers, cliques
            (n_covers, SPECTRUM_SIZE) spectra of known covers, and the clique id of each. The
            weight of their covariance grows with their number.
        """
        spectra, sections = sample[:, 0].astype(np.float64), sample[:, 1:].astype(np.float64)
        mean = spectra.mean(axis=0)
        section_deviations = sections - sections.mean(axis=1, keepdims=True)
        within = _SECTION_COVARIANCE_WEIGHT * _compute_scaled_covariance(section_deviations)
        within += (1 - _SECTION_COVARIANCE_WEIGHT) * np.eye(SPECTRUM_SIZE)
        if covers is not None and cliques is not None:
            _, cliques, sizes = np.unique(cliques, return_inverse=True, return_counts=True)
            centroids = np.zeros((len(sizes), SPECTRUM_SIZE))
            np.add.at(centroids, cliques, covers / sizes[cliques, None])
            weight = (len(covers) - len(sizes)) / SPECTRUM_SIZE
            within += weight * _compute_scaled_covariance(covers - centroids[cliques])
        variances, axes = np.linalg.eigh(within)
        whitening = axes / np.sqrt(variances)
        _, components = np.linalg.eigh(_compute_scaled_covariance((spectra - mean) @ whitening))
        projection = whitening @ components[:, ::-1][:, :N_DIMENSIONS]
        references = normalize_vectors((spectra[:_N_REFERENCE_VECTORS] - mean) @ projection)
        return cls(*(array.astype(np.float32) for array in (mean, projection, references)))

    def compute_bias(self, vectors: Array) -> Array:
        """Return a score penalty for each vector that grows with local density, to reduce hubs."""
        cosines = vectors @ self.reference_vectors.T
        cosines[cosines > 1 - 1e-4] = 0  # A track is not a neighbor of itself.
        return -select_top_k(cosines, _N_HUB_NEIGHBORS).scores.mean(axis=1) / 2

    def embed_query(self, chroma: Array) -> Array:
        """Return (n_speeds, N_DIMENSIONS) query vectors. A track's score is its maximum."""
        spectra = np.stack([compute_spectrum(chroma, speed) for speed in QUERY_SPEEDS])
        weights = 1 - _SPEED_PENALTY * np.abs(np.log2(QUERY_SPEEDS, dtype=np.float32))
        return self.project_spectra(spectra) * weights[:, None]

    def project_spectra(self, spectra: Array) -> Array:
        return normalize_vectors((spectra - self.mean) @ self.projection)


def _compute_patch_magnitudes(chroma: Array, speed: float) -> Array:
    """Return (n_patches, SPECTRUM_SIZE), padding a short track to one patch per section."""
    time_basis = _get_time_basis(speed)
    patch_frames = len(time_basis)
    min_frames = patch_frames + _HOP_FRAMES * (_N_SECTIONS - 1)
    padding = max(patch_frames // 4, (min_frames - len(chroma) + 1) // 2)
    pitch_spectra = np.zeros((len(chroma) + 2 * padding, _PITCH_BASIS.shape[1]), np.complex64)
    pitch_spectra[padding : padding + len(chroma)] = decode_frames(chroma) @ _PITCH_BASIS
    patches = sliding_window_view(pitch_spectra, patch_frames, axis=0)[::_HOP_FRAMES]
    return np.abs(patches.reshape(-1, patch_frames) @ time_basis).reshape(-1, SPECTRUM_SIZE)


@cache
def _get_time_basis(speed: float) -> Array:
    """Return a Hann-windowed DFT basis stretched by `speed`; resampling would blur the track."""
    length = _PATCH_FRAMES * speed
    positions = (np.arange(int(length)) + 0.5) / length
    frequencies = np.arange(-_MAX_CYCLES_PER_PATCH, _MAX_CYCLES_PER_PATCH + 1)
    basis = np.exp(-2j * np.pi * np.outer(positions, frequencies))
    return (np.sin(np.pi * positions)[:, None] ** 2 * basis).astype(np.complex64)


def _pool_magnitudes(magnitudes: Array) -> Array:
    return normalize_vectors(np.cbrt(magnitudes.mean(axis=0)))


def _compute_scaled_covariance(deviations: Array) -> Array:
    """Return the covariance of `deviations`, scaled to a mean variance of 1."""
    flat = deviations.reshape(-1, SPECTRUM_SIZE)
    scatter = flat.T @ flat
    return scatter / max(np.trace(scatter) / SPECTRUM_SIZE, 1e-12)
