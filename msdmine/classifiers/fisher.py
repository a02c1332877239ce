"""Fisher vectors of audio frames: a track's deviation from a mixture of all tracks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from msdmine.core.dataset import Batch, Dataset
from msdmine.core.ragged import Array, Ragged
from msdmine.core.serialization import storable
from msdmine.models.em import MixtureSettings, fit_sample
from msdmine.models.frames import FrameView, subsample_frames
from msdmine.models.mixture import Mixture

_MAX_COMPONENTS = 16
_N_DIMENSIONS = 48
_FRAMES_PER_TRACK = 1024
_SAMPLE_SIZE = 20_000


@storable("fisher-encoder")
@dataclass(frozen=True)
class FisherEncoder:
    """Encodes frames, by default MFCCs, spectral shape and their deltas, independently of gain.

    Attributes
    ----------
    projection : (n_frame_features, n_dimensions)
        Projects onto the principal axes, which suit diagonal covariances.
    """

    view: FrameView
    projection: Array
    background: Mixture

    @classmethod
    def fit(cls, dataset: Dataset, seed: int, view: FrameView | None = None) -> Self:
        """Fit the encoder of the default audio features, or of the frames of `view`."""
        view = view or FrameView(("timbre", "spectral"), deltas=True, seed=seed)
        view = replace(view, frames_per_track=view.frames_per_track or _FRAMES_PER_TRACK)
        sample_batch = partial(_sample_frames, view, -(-_SAMPLE_SIZE // len(dataset)))
        sample = dataset.gather(sample_batch, title="Sampling frames")
        scale = 1 / (sample.std(axis=0, dtype=np.float64) + 1e-3)
        standardized = (sample - sample.mean(axis=0)) * scale
        axes = np.linalg.eigh(standardized.T @ standardized)[1][:, -_N_DIMENSIONS:]
        projection = (scale[:, None] * axes).astype(np.float32)
        n_components = min(_MAX_COMPONENTS, len(sample) // (2 * _N_DIMENSIONS) + 1)
        settings = MixtureSettings(n_components, tolerance=0.03, seed=seed)
        return cls(view, projection, fit_sample(sample @ projection, settings).mixture)

    @property
    def n_features(self) -> int:
        return 2 * self.background.means.size

    def __call__(self, batch: Batch) -> Array:
        """Return (n_tracks, n_features) vectors, normalized as in Perronnin et al. (2010)."""
        projected = [frames @ self.projection for frames in _iter_frames(self.view, batch)]
        gradients = self.background.compute_fisher_vectors(Ragged.from_arrays(projected))
        gradients = np.sign(gradients) * np.sqrt(np.abs(gradients))
        return gradients / (np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-9)


def _sample_frames(view: FrameView, frames_per_track: int, batch: Batch) -> Array:
    frames = Ragged.from_arrays(list(_iter_frames(view, batch)))
    return subsample_frames(frames, frames_per_track, batch.keys).pack()


def _iter_frames(view: FrameView, batch: Batch) -> Iterator[Array]:
    """Yield each track's frames; for audio, with the mean of the first coefficient subtracted.

    Deltas need all frames of a track, so only one track is expanded in memory at a time.
    """
    for track in range(len(batch)):
        frames = view(batch.take(slice(track, track + 1)))[0].copy()
        if batch.has_audio:  # A file's gain is arbitrary, but the MSD has the mastered level.
            frames[:, 0] -= frames[:, 0].sum() / max(len(frames), 1)
        yield frames
