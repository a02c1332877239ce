"""Attached vectors as a per-track stream."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Ragged
from msdmine.core.streams import DerivedStream, TimeBase
from msdmine.store.files import FileReference
from msdmine.store.manifest import Artifact
from msdmine.store.snapshot import Snapshot


def load_vector_stream(snapshot: Snapshot, artifact: Artifact) -> DerivedStream:
    """Return the stream of an artifact that `store.attached_vectors` wrote."""
    files = {role: snapshot.get_reference(file) for role, file in artifact.files.items()}
    width = artifact.info["features"]
    numbered_columns = (f"{artifact.name}_{index}" for index in range(width))
    return DerivedStream(
        name=artifact.name,
        version=artifact.key,
        time_base=TimeBase.TRACK,
        dtype="float32",
        column_names=tuple(artifact.info["columns"] or numbered_columns),
        compute_batch=partial(_look_up_vectors, files, width),
    )


def _look_up_vectors(files: Mapping[str, FileReference], width: int, batch: Batch) -> Ragged:
    """A track without a vector, such as a query file, gets an empty array."""
    index = files["index"].load()
    positions = np.searchsorted(index["keys"], batch.keys)
    is_indexed = positions < len(index["keys"])
    is_indexed[is_indexed] = index["keys"][positions[is_indexed]] == batch.keys[is_indexed]
    has_vector = is_indexed.copy()
    has_vector[is_indexed] = index["parts"][positions[is_indexed]] > 0
    parts, rows = (index[column][positions[has_vector]] for column in ("parts", "rows"))
    values = np.empty((len(rows), width), np.float32)
    for part in np.unique(parts).tolist():
        values[parts == part] = files[str(part)].load()[rows[parts == part]]
    return Ragged.from_lengths(values, has_vector.astype(np.int64))
