"""One vector per track from any stream."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array, Ragged
from msdmine.core.serialization import storable


@storable("pooled-stream")
@dataclass(frozen=True)
class PooledStream:
    """Reads a per-track stream as it is, and a per-frame stream as column means and deviations.

    Attributes
    ----------
    block_widths
        The sizes of the consecutive parts of a vector, if the stream declares them.
    """

    name: str
    is_per_track: bool
    block_widths: tuple[int, ...] = ()

    def __call__(self, batch: Batch) -> Array:
        """Return (n_tracks, n_features) float32 vectors. Every track must have a value."""
        stream = get_stream(batch, self.name)
        if self.is_per_track:
            return stream.pack().reshape(len(batch), -1).astype(np.float32)
        return np.array([_pool_frames(frames) for frames in stream], np.float32)


def get_stream(batch: Batch, name: str) -> Ragged:
    """Return the stream `name`. "timbre" selects MFCCs for audio."""
    return batch[batch.timbre_stream if name == "timbre" else name]


def has_values(names: Iterable[str], batch: Batch) -> NDArray[np.bool_]:
    """Return a mask of the tracks that have at least one row in each of the streams `names`."""
    mask = np.ones(len(batch), bool)
    for name in names:
        mask &= get_stream(batch, name).lengths > 0
    return mask


def _pool_frames(frames: Array) -> Array:
    frames = frames.reshape(len(frames), -1)
    return np.r_[frames.mean(axis=0, dtype=np.float64), frames.std(axis=0, dtype=np.float64)]
