"""A k-means codebook of frames, fitted across shards, and per-track codeword histograms."""

from dataclasses import dataclass, replace
from operator import add

import numpy as np

from msdmine.core.dataset import Batch, Dataset
from msdmine.core.ragged import Array, Ragged
from msdmine.core.serialization import storable
from msdmine.models.frames import FrameView, make_silence_error, sample_frames
from msdmine.models.kmeans import CellStatistics, fit_kmeans

_SAMPLES_PER_WORD = 128
_MIN_FRAMES_PER_WORD = 8
_MIN_DISTORTION = 1e-6  # Lower values are rounding error: every frame equals a codeword.


@storable("codebook")
@dataclass(frozen=True)
class Codebook:
    """A vector quantizer for frames. Its centroids are the codewords.

    Attributes
    ----------
    view
        Selects the frames to quantize.
    centroids : (n_words, n_features)
        In units of `scale`.
    scale : (n_features,)
        Standard deviation of each feature, so that features have equal weight in distances.
    history
        Mean squared distance from a frame to its codeword, before each pass over all frames.
    """

    view: FrameView
    centroids: Array
    scale: Array
    history: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.centroids)

    def quantize_frames(self, frames: Ragged) -> Array:
        """Return the codeword index of each frame, with the tracks concatenated."""
        from msdmine.models.quantizer import find_nearest_centroids

        rows = frames.get_row_indices()
        return find_nearest_centroids(frames.values, self.centroids, rows=rows, scale=self.scale)[0]

    def compute_histograms(self, batch: Batch) -> Array:
        """Return (n_tracks, n_words) float32 codeword counts."""
        frames = self.view(batch)
        flat_indices = np.repeat(np.arange(len(frames)) * len(self), frames.lengths)
        flat_indices += self.quantize_frames(frames)
        counts = np.bincount(flat_indices, minlength=len(frames) * len(self))
        return counts.reshape(len(frames), len(self)).astype(np.float32)

    def summarize_cells(self, batch: Batch) -> CellStatistics:
        """Return the statistics of a Lloyd step over the frames of `batch`."""
        frames = self.view(batch)
        return CellStatistics.from_vectors(
            frames.values, self.centroids, rows=frames.get_row_indices(), scale=self.scale
        )

    def compute_excess_distortion(self, cells: CellStatistics) -> float:
        """Return the relative increase of `cells.distortion` over the training distortion."""
        if not cells.counts.any():
            return 0.0
        return cells.distortion / max(self.history[-1], _MIN_DISTORTION) - 1


def fit_codebook(
    dataset: Dataset,
    view: FrameView,
    n_words: int = 512,
    *,
    seed: int = 0,
    max_iterations: int = 1,
    tolerance: float = 1e-3,
) -> Codebook:
    """Run k-means on a sample, then up to `max_iterations` exact Lloyd steps over all frames.

    Iteration stops when the distortion decreases by less than the fraction `tolerance`. The
    codebook has fewer than `n_words` codewords if `dataset` has too few distinct frames.
    """
    name = f"codebook {view} {n_words} {seed}"
    codebook = dataset.checkpoint(
        f"{name} start", _initialize_codebook, dataset, view, n_words, seed
    )
    for iteration in range(max_iterations):
        codebook = dataset.checkpoint(f"{name} pass {iteration}", _run_iteration, dataset, codebook)
        if iteration > 0 and codebook.history[-1] >= codebook.history[-2] * (1 - tolerance):
            break
    return codebook


def _initialize_codebook(dataset: Dataset, view: FrameView, n_words: int, seed: int) -> Codebook:
    sample = sample_frames(dataset, view, _SAMPLES_PER_WORD * n_words, seed)
    if len(sample) == 0:
        raise make_silence_error(dataset)
    std = sample.std(axis=0, dtype=np.float64)
    scale = np.where(std > 0, std, 1).astype(np.float32)
    n_words = min(n_words, max(len(sample) // _MIN_FRAMES_PER_WORD, 1))
    return Codebook(view, fit_kmeans(sample / scale, n_words, seed=seed, tolerance=3e-3), scale)


def _run_iteration(dataset: Dataset, codebook: Codebook) -> Codebook:
    cells = dataset.reduce(codebook.summarize_cells, add, title="Fitting the codebook")
    return replace(
        codebook,
        centroids=cells.compute_centroids(codebook.centroids),
        history=(*codebook.history, cells.distortion),
    )
