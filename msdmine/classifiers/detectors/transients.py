"""A bag of transients, after Cotton, Ellis and Loui (2011).

The 300 ms around each onset are reduced by PCA and vector-quantized. A clip or a foreground span is
then a histogram of codewords.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from msdmine.classifiers.detectors.training import (
    Clip,
    SpanDetector,
    find_foreground_extent,
    fit_event_classifier,
    make_detector_spec,
)
from msdmine.classifiers.ridge import KernelRidge
from msdmine.core.ragged import Array, Ragged
from msdmine.core.serialization import storable
from msdmine.models.foreground import N_BANDS, Scene, compute_cepstra, smooth_frames
from msdmine.models.frames import sum_by_track
from msdmine.models.kmeans import fit_kmeans
from msdmine.models.quantizer import find_nearest_centroids

_PATCH_OFFSETS = np.arange(-3, 10)  # In frames from an onset.
_N_CEPSTRA = 16
_BAND_SMOOTHING = smooth_frames(np.eye(N_BANDS, dtype=np.float32), 3).T
_N_AXES, _N_CODEWORDS = 20, 96
_MIN_ONSET_DB = 1.0
_MAX_TRAINING_PATCHES = 20_000
_PENALTY = 1e-3


@storable("transient-words")
@dataclass(frozen=True)
class TransientCodebook:
    """Projects patches on `axes` (patch_size, n_axes) and quantizes them to `centroids`."""

    axes: Array
    centroids: Array

    def describe_patches(self, patches: Ragged) -> Array:
        """Describe each set of patches by its square-root histogram, its mean and its size."""
        points, counts = patches.values @ self.axes, patches.lengths[:, None]
        codewords, _ = find_nearest_centroids(points, self.centroids)
        size = len(self.centroids)
        bins = np.repeat(np.arange(len(patches)) * size, patches.lengths) + codewords
        histograms = np.bincount(bins, minlength=len(patches) * size).reshape(-1, size)
        means = sum_by_track(points, patches.lengths) / counts
        return np.hstack([np.sqrt(histograms / counts), means, np.log(counts)], dtype=np.float32)


@storable("transient-detector", stored_names={"codebook": "words", "event_classifier": "namer"})
@dataclass(frozen=True)
class TransientDetector(SpanDetector):
    codebook: TransientCodebook
    event_classifier: KernelRidge

    def score_events(self, scenes: Sequence[Scene]) -> Array:
        vectors = self.codebook.describe_patches(_extract_patches(scenes))
        return self.event_classifier.score_vectors(vectors)


def fit_clips(clips: Sequence[Clip], seed: int) -> TransientDetector:
    patches = _extract_patches([clip.scene[find_foreground_extent(clip.scene)] for clip in clips])
    sample = patches.values[:: len(patches.values) // _MAX_TRAINING_PATCHES + 1]
    centered = sample - sample.mean(axis=0)
    variances, axes = np.linalg.eigh((centered.T @ centered).astype(np.float64) / len(sample))
    # Partial whitening keeps the first axis from dominating the quantization.
    axes = (axes[:, -_N_AXES:] * (variances[-_N_AXES:] + 1e-6) ** -0.25).astype(np.float32)
    codebook = TransientCodebook(axes, fit_kmeans(sample @ axes, _N_CODEWORDS, seed=seed))
    targets = np.array([clip.targets for clip in clips])
    vectors = codebook.describe_patches(patches)
    return TransientDetector(codebook, fit_event_classifier(vectors, targets, _PENALTY, seed))


def _extract_patches(scenes: Sequence[Scene]) -> Ragged:
    """Return one patch of cepstra per onset, normalized so that the level has no effect.

    The scenes are concatenated with enough zeros between them that no patch spans two.
    """
    gap = np.zeros((len(_PATCH_OFFSETS), N_BANDS), np.float32)
    excess = np.concatenate([gap, *(part for scene in scenes for part in (scene.excess, gap))])
    starts = np.cumsum([len(gap), *(len(scene.levels) + len(gap) for scene in scenes)])
    is_onset = _detect_onsets(excess)
    is_onset[starts[:-1]] |= ~np.logical_or.reduceat(is_onset, starts[:-1])  # One per scene.
    onsets = np.flatnonzero(is_onset)
    cepstra = compute_cepstra(excess, _N_CEPSTRA)
    patches = cepstra[onsets[:, None] + _PATCH_OFFSETS].reshape(len(onsets), -1)
    patches /= np.sqrt(np.vecdot(patches, patches) + 1)[:, None]
    return Ragged.from_lengths(patches, np.diff(np.searchsorted(onsets, starts)))


def _detect_onsets(excess: Array) -> Array:
    """Return the mask of the peaks of spectral flux, which are at least 70 ms apart."""
    levels = np.maximum(excess, 0) @ _BAND_SMOOTHING
    flux = np.pad(np.maximum(levels[2:] - levels[:-2], 0).mean(axis=1), (4, 2))
    before, after = np.maximum(flux[:-4], flux[1:-3]), np.maximum(flux[3:-1], flux[4:])
    return (flux[2:-2] > np.maximum(before, _MIN_ONSET_DB)) & (flux[2:-2] >= after)


SPEC = make_detector_spec(fit_clips, version=3)
