"""Stored codebooks, and each track's histogram of codewords."""

from collections.abc import Iterable

from msdmine.core.streams import ComputedStream, ModelStream, StreamSpec
from msdmine.runtime.artifacts.base import ArtifactInfo, ArtifactType, TypedArtifact
from msdmine.store.snapshot import Snapshot


class CodebookInfo(ArtifactInfo):
    words: int
    """The number of codewords, which can be below the requested number."""
    features: str
    fitted_tracks: int
    fit_key: str
    distortion: float
    """The mean squared distance between a fitted frame and its codeword."""
    drift: float
    """The fraction by which later tracks have raised the distortion."""


type CodebookArtifact = TypedArtifact[CodebookInfo]

CODEBOOK = ArtifactType("codebook", CodebookInfo, "msdmine codebook")


def create_histogram_stream(
    snapshot: Snapshot, codebook: CodebookArtifact, features: Iterable[StreamSpec]
) -> ModelStream:
    """Return the stream of each track's (n_words,) codeword counts of the streams `features`."""
    model_file = codebook.files["model"]
    inputs = tuple(stream for stream in features if isinstance(stream, ComputedStream))
    return ModelStream(
        name=f"histograms:{codebook.name}",
        model_checksum=" ".join([model_file.checksum, *(stream.key for stream in inputs)]),
        compute_batch=snapshot.load(model_file).compute_histograms,
        inputs=inputs,
    )
