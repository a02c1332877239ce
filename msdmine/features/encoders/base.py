"""The interface of an encoder, and the pooling of its outputs into one vector per track."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from msdmine.core.ragged import Array
from msdmine.errors import InputError


class Encoder(ABC):
    """A network that maps patches of audio to named outputs.

    Attributes
    ----------
    sample_rate, patch_length
        The rate in Hz and the number of samples of each patch.
    batch_size
        The number of patches per call of the network.
    has_text_encoder
        Whether `embed_text` maps text into the space of the audio vectors.
    """

    sample_rate: int
    patch_length: int
    batch_size: int
    has_text_encoder = False

    @abstractmethod
    def encode_patches(self, patches: Array) -> Mapping[str, Array]:
        """Map (n, patch_length) samples to (n, n_features) or (n, n_frames, n_features) arrays."""

    def embed_text(self, text: str) -> Array:
        raise InputError("this model has no text encoder")

    @cached_property
    def block_sizes(self) -> dict[str, int]:
        """The names and sizes of the consecutive parts of a track's vector."""
        noise = np.random.default_rng(0).standard_normal((1, self.patch_length), np.float32)
        blocks = _pool_moments(self._compute_moments(0.1 * noise), slice(None))
        return {name: len(values) for name, values in blocks.items()}

    def embed_tracks(self, track_patches: Sequence[Array]) -> list[Array]:
        """Return a (1, n_features) vector per track, or (0, n_features) if it has no patches.

        An output per patch is averaged. An output per frame gives its mean and its standard
        deviation over the frames of all patches. Batches span tracks.
        """
        moments = self._compute_moments(np.concatenate(track_patches))
        stops = np.cumsum([len(patches) for patches in track_patches])
        vectors = []
        for patches, stop in zip(track_patches, stops, strict=True):
            if len(patches) == 0:
                vectors.append(np.empty((0, sum(self.block_sizes.values())), np.float32))
                continue
            blocks = _pool_moments(moments, slice(stop - len(patches), stop))
            vector = np.concatenate([*blocks.values()])[None].astype(np.float32)
            if not np.isfinite(vector).all():
                raise InputError("the embedding model returned NaN or infinity for finite samples")
            vectors.append(vector)
        return vectors

    def _compute_moments(self, patches: Array) -> dict[str, Array]:
        """Return (n_patches, 1 or 2, n_features) per output: the mean, and any frame variance."""
        parts: dict[str, list[Array]] = {}
        for start in range(0, len(patches), self.batch_size):
            outputs = self.encode_patches(patches[start : start + self.batch_size])
            for name, values in outputs.items():
                moments = [values] if values.ndim == 2 else [values.mean(1), values.var(1)]
                parts.setdefault(name, []).append(np.stack(moments, axis=1))
        return {name: np.concatenate(arrays, dtype=np.float64) for name, arrays in parts.items()}


def _pool_moments(moments: Mapping[str, Array], patches: slice) -> dict[str, Array]:
    blocks = {}
    for name, values in moments.items():
        means = values[patches, 0]
        if values.shape[1] == 1:
            blocks[name] = means.mean(0)
        else:
            blocks[f"{name}_mean"] = means.mean(0)
            blocks[f"{name}_std"] = np.sqrt(values[patches, 1].mean(0) + means.var(0))
    return blocks
