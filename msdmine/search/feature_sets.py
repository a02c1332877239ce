"""The feature sets that `--by` names, and the streams and artifacts that each one reads.

Queries import this module, so the feature code is imported only when features are computed.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array
from msdmine.core.streams import ComputedStream, add_streams
from msdmine.features.streams import DESCRIPTORS, TEXTURE
from msdmine.search.embedding import EMBEDDING_VERSION

if TYPE_CHECKING:
    from msdmine.models.codebook import Codebook

_SEGMENT_BOUNDS = ((0, 1 / 3), (1 / 3, 2 / 3), (2 / 3, 1))


@dataclass(frozen=True)
class FeatureSet:
    """Describes each track by a fixed number of features.

    Attributes
    ----------
    streams
        The computed streams that `read_features` reads. Reader streams are not listed.
    uses_codebook
        Whether `read_features` needs a fitted codebook.
    """

    streams: tuple[ComputedStream, ...] = ()
    uses_codebook: bool = False

    @property
    def version(self) -> str:
        """A model that was fitted under another version would misinterpret these features."""
        return " ".join([str(EMBEDDING_VERSION), *(stream.key for stream in self.streams)])

    def read_features(self, batch: Batch, codebook: Codebook | None) -> Array:
        """Return (n_tracks, n_features) float32 features."""
        raise NotImplementedError

    def compute_segment_features(self, batch: Batch) -> Array | None:
        """Return the (n_tracks, n_segments, n_features) features of segments, if they exist."""
        return None

    def compute_degraded_features(self, batch: Batch) -> Array | None:
        """Return the (n_tracks, n_features) features of simulated lossy copies, if they exist."""
        return None


@dataclass(frozen=True)
class StreamFeatures(FeatureSet):
    """The flattened values of one stream that has a fixed size per track."""

    def read_features(self, batch: Batch, codebook: Codebook | None) -> Array:
        (stream,) = self.streams
        values = add_streams(batch, self.streams)[stream.name].pack()
        return values.reshape(len(batch), -1).astype(np.float32)


@dataclass(frozen=True)
class HistogramFeatures(FeatureSet):
    """The square roots of codeword frequencies, whose Euclidean distance is Hellinger's."""

    uses_codebook: bool = True

    def read_features(self, batch: Batch, codebook: Codebook | None) -> Array:
        assert codebook is not None
        counts = codebook.compute_histograms(batch)
        return np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))


@dataclass(frozen=True)
class DescriptorFeatures(FeatureSet):
    """The named `blocks` of the descriptors; by default all that characterize a track's sound."""

    streams: tuple[ComputedStream, ...] = (DESCRIPTORS,)
    blocks: tuple[str, ...] = ()

    def read_features(self, batch: Batch, codebook: Codebook | None) -> Array:
        descriptors = add_streams(batch, self.streams)[DESCRIPTORS.name].pack()
        return descriptors[:, self._get_columns(batch)]

    def compute_segment_features(self, batch: Batch) -> Array:
        return np.stack([self._compute_features(batch, *b) for b in _SEGMENT_BOUNDS], axis=1)

    def compute_degraded_features(self, batch: Batch) -> Array | None:
        from msdmine.search.degradation import simulate_lowpass

        return self._compute_features(simulate_lowpass(batch), 0, 1) if batch.has_audio else None

    def _compute_features(self, batch: Batch, start: float, stop: float) -> Array:
        """Describe the frames between the fractions `start` and `stop` of each track."""
        from msdmine.features.descriptors import compute_descriptors

        return compute_descriptors(batch, start=start, stop=stop)[:, self._get_columns(batch)]

    def _get_columns(self, batch: Batch) -> Array:
        from msdmine.features.descriptors import get_descriptor_layout

        layout = get_descriptor_layout(batch)
        # The gain of a file is arbitrary, but the MSD's loudness is that of the mastered release.
        excluded = {"rhythm", "level"} if batch.has_audio else {"rhythm"}
        names = self.blocks or [name for name in layout if name not in excluded]
        return np.r_[tuple(layout[name] for name in names)]


FEATURE_SETS: dict[str, FeatureSet] = {
    "sound": DescriptorFeatures(),
    "histogram": HistogramFeatures(),
    "gaussian": DescriptorFeatures(blocks=("timbre", "covariance")),
    "harmony": DescriptorFeatures(blocks=("harmony",)),
    "rhythm": DescriptorFeatures(blocks=("rhythm", "modulation")),
    "texture": StreamFeatures(streams=(TEXTURE,)),
}


def get_feature_set(aspect: str) -> FeatureSet:
    """Return the built-in feature set `aspect`, or an empty one for the name of a stream."""
    return FEATURE_SETS.get(aspect, FeatureSet())
