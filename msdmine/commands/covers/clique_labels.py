"""Known cliques from a column of the track table, and those that the index trains on."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.core.arrow import to_numpy
from msdmine.core.dataset import hash_keys
from msdmine.core.ragged import Array
from msdmine.store.catalog import hash_track_ids

CLIQUE_COLUMN = "clique"

_HOLDOUT_PERIOD = 4  # One clique in four is reserved for `evaluate covers`.
_MIN_TRAINING_PAIRS = 256  # Fewer would not improve the model, and would shrink the test set.
_MAX_TRAINING_TRACKS = 50_000


def hash_cliques(column: pa.ChunkedArray) -> Array:
    """Return a non-negative id for each track's clique; -1 for none, or a clique of one track."""
    names = column.cast(pa.string()).combine_chunks()
    has_name = to_numpy(pc.not_equal(names, ""))
    cliques = np.full(len(names), -1)
    cliques[has_name] = hash_track_ids(names.filter(has_name).to_pylist()) >> np.uint64(1)
    return drop_singletons(cliques)


def drop_singletons(cliques: Array) -> Array:
    """Replace the ids that occur only once with -1."""
    _, indices, sizes = np.unique(cliques, return_inverse=True, return_counts=True)
    return np.where(sizes[indices] > 1, cliques, -1)


def select_training_cliques(tracks: pa.Table, mask: Array, seed: int) -> Array:
    """Return the clique id of each training track within `mask`, and -1 for all others."""
    if CLIQUE_COLUMN not in tracks.column_names:
        return np.full(len(tracks), -1)
    cliques = hash_cliques(tracks[CLIQUE_COLUMN])
    draws = hash_keys(cliques.astype(np.uint64), seed)
    is_training = mask & (cliques >= 0) & (draws % _HOLDOUT_PERIOD > 0)
    if np.count_nonzero(is_training) > _MAX_TRAINING_TRACKS:
        is_training &= draws < np.sort(draws[is_training])[_MAX_TRAINING_TRACKS]
    n_pairs = np.count_nonzero(is_training) - len(np.unique(cliques[is_training]))
    return np.where(is_training & (n_pairs >= _MIN_TRAINING_PAIRS), cliques, -1)
