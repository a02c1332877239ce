"""What `cluster` and `evaluate cluster` share: the vectors to cluster, and label agreement."""

from dataclasses import asdict, fields

import numpy as np

from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.evaluation.agreement import Agreement
from msdmine.runtime.artifacts.similarity_index import load_track_vectors, warn_of_missing_values
from msdmine.runtime.context import QueryContext
from msdmine.runtime.planner import StepRequest


def request_index(aspect: str) -> StepRequest:
    return StepRequest("index", {"by": [aspect]})


def load_audible_vectors(context: QueryContext, mask: Array, aspect: str) -> tuple[Array, Array]:
    """Return the rows in `mask` that have a vector in the index of `aspect`, and the vectors."""
    rows = np.flatnonzero(mask)
    vectors = load_track_vectors(context, rows, aspect)
    is_audible = vectors.any(axis=1)
    warn_of_missing_values(context, aspect, int((~is_audible).sum()))
    if not is_audible.any():
        raise InputError(
            f"cannot cluster {format_count(len(rows), 'track')} with only silence or no value; "
            "add tracks with sound"
        )
    return (rows, vectors) if is_audible.all() else (rows[is_audible], vectors[is_audible])


def measure_agreement(ids: Array, labels: Array) -> dict[str, float | None]:
    """Compare cluster `ids` with the `labels` that are not -1. It takes two distinct labels."""
    is_labeled = labels >= 0
    if not is_labeled.any() or np.ptp(labels[is_labeled]) == 0:
        return {field.name: None for field in fields(Agreement)}
    metrics = asdict(Agreement.from_labels(ids[is_labeled], labels[is_labeled]))
    return {name: round(float(value), 4) for name, value in metrics.items()}
