"""Each track's histogram of a stored codebook's codewords."""

from typing import cast

import numpy as np

from msdmine.core.ragged import Array
from msdmine.core.streams import ModelStream, add_streams
from msdmine.runtime.artifacts.codebook import CODEBOOK, CodebookArtifact
from msdmine.runtime.context import QueryContext
from msdmine.runtime.streams import resolve_stream
from msdmine.store.snapshot import Snapshot


def get_histogram_stream(snapshot: Snapshot, codebook: CodebookArtifact) -> ModelStream:
    """Return the stream of each track's (n_words,) codeword counts."""
    return cast(ModelStream, resolve_stream(snapshot, f"histograms:{codebook.name}"))


def load_histograms(context: QueryContext, name: str | None, rows: Array) -> Array:
    """Return the (n_rows, n_words) counts of ascending `rows`, computing those not yet stored."""
    snapshot = context.snapshot
    codebook = CODEBOOK.resolve(snapshot, name)
    stream = get_histogram_stream(snapshot, codebook)
    parts = snapshot.store.map_requests(
        lambda batch: add_streams(batch, [stream])[stream.name].pack(), snapshot.get_batches(rows)
    )
    return np.concatenate([np.empty((0, codebook.info.words), np.float32), *parts])
