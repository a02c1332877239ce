"""In-memory batches and datasets built from plain arrays."""

import numpy as np

from msdmine.core.dataset import Batch, Dataset
from msdmine.core.ragged import Ragged


def make_batch(*, frame_rate_hz=None, **streams):
    """Return a batch from streams given as lists with one array per track."""
    ragged = {name: Ragged.from_arrays(arrays) for name, arrays in streams.items()}
    return Batch.from_streams(ragged, frame_rate_hz=frame_rate_hz)


def split_batch(batch, n_partitions=1):
    """Return the tracks of `batch` as a dataset of `n_partitions` batches."""
    return Dataset([batch.take(rows) for rows in np.array_split(batch.rows, n_partitions)])
