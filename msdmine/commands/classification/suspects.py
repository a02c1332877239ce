"""`classify --suspects`: the tracks whose label disagrees with a fit that has not seen them."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.runtime.artifacts.classifier import OUT_OF_FOLD_FILE, ClassifierArtifact
from msdmine.runtime.context import TRACK_COLUMNS, QueryContext
from msdmine.runtime.labels import Labels


def list_suspects(
    context: QueryContext,
    artifact: ClassifierArtifact,
    rank_rows: Callable[[Array], Array],
    *,
    where: str | None,
    k: int | None,
) -> pa.Table:
    """Return at most `k` tracks whose label is not the predicted class, by decreasing confidence.

    `rank_rows` returns `Predictor.rank_classes` of ascending rows. A label that is not a class of
    the model can never be predicted, so its tracks are not listed.
    """
    info = artifact.info
    if info.task == "regression" or info.has_tags:
        raise InputError(
            f"--suspects needs one class per track, and model {artifact.name} predicts "
            f"{'tags' if info.has_tags else 'numbers'}; choose another --model"
        )
    if OUT_OF_FOLD_FILE not in artifact.files:
        raise InputError(
            f"model {artifact.name} has no out-of-fold predictions; "
            f"run `msdmine train --name {artifact.name} --refit`"
        )
    labels = Labels.from_column(context, info.label)
    if labels.has_tags:
        raise InputError(f"--suspects needs one class per track, and {info.label} holds lists")
    labels = labels.filter_tracks(context.evaluate_filter(where))
    labels = labels.align_classes(info.classes).truncate_classes(len(info.classes))
    predicted_indices, confidences = rank_rows(labels.rows)[:, 0].T
    indices = np.flatnonzero((predicted_indices != labels.class_indices) & (confidences > 0))
    indices = indices[np.argsort(-confidences[indices], kind="stable")][:k]
    tracks = context.snapshot.tracks.select(TRACK_COLUMNS).take(labels.rows[indices])
    classes = pa.array(info.classes)
    columns = {
        "rank": np.arange(1, len(indices) + 1),
        "label": classes.take(labels.class_indices[indices]),
        "predicted": classes.take(predicted_indices[indices].astype(np.int64)),
        "confidence": confidences[indices].astype(float).round(4),
    }
    return pa.table(columns | {name: tracks[name] for name in TRACK_COLUMNS})
