"""Stored arrays and models, for the Python API and for `export`."""

import math
from functools import partial
from typing import Any

import numpy as np

from msdmine.commands.inspection.models import list_public_artifacts
from msdmine.commands.inspection.stream_reader import StreamReader
from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array
from msdmine.core.streams import ComputedStream
from msdmine.errors import InputError, suggest_name
from msdmine.runtime.context import QueryContext
from msdmine.runtime.queries import resolve_queries
from msdmine.store.attachments import ATTACHMENT_KIND
from msdmine.store.manifest import STREAM_KIND, Artifact

_ATTACHED_KINDS = ("table", "plays", ATTACHMENT_KIND)


def get_frames(context: QueryContext, track: str, stream: str | None) -> Array:
    reader = StreamReader.from_name(context.snapshot, stream)
    computed_names = [reader.spec.name] if isinstance(reader.spec, ComputedStream) else []
    for query in resolve_queries(context, [track], streams=computed_names):
        if stream is None:  # An empty collection does not determine the kind of a file.
            return np.array(query.batch[query.batch.timbre_stream][0])
        return np.array(reader.read_batch(query.batch)[0])
    raise InputError(context.failures[0])


def build_dask_arrays(
    context: QueryContext, stream: str | None, where: str | None
) -> tuple[Any, Any]:
    """Return lazy arrays of a stream's rows and of their track ids. Only lengths are gathered."""
    from msdmine.engine.arrays import build_lazy_array

    snapshot = context.snapshot
    reader = StreamReader.from_name(snapshot, stream)
    dataset = context.get_dataset(context.evaluate_filter(where))
    with context.name_failed_track():
        template = _read_rows(reader, dataset.batches[0].take(slice(1)))
        lengths = dataset.map(partial(_count_rows, reader), title="Counting frames")
    track_ids = np.array(snapshot.tracks["track_id"].take(snapshot.find_rows(dataset.keys)), str)
    id_parts = np.split(track_ids, np.cumsum(list(map(len, lengths)))[:-1])
    row_counts = [int(part.sum()) for part in lengths]
    value_loaders = [partial(_read_rows, reader, batch) for batch in dataset.batches]
    id_loaders = [partial(np.repeat, *pair) for pair in zip(id_parts, lengths, strict=True)]
    return (
        build_lazy_array(value_loaders, row_counts, template),
        build_lazy_array(id_loaders, row_counts, track_ids),
    )


def _count_rows(reader: StreamReader, batch: Batch) -> Array:
    return reader.read_batch(batch).lengths


def _read_rows(reader: StreamReader, batch: Batch) -> Array:
    """Return a writable (n_rows, n_features) copy. float16 would overflow in users' sums."""
    values = reader.read_batch(batch).pack()
    values = np.array(values, np.float32 if values.dtype == np.float16 else None)
    return values.reshape(len(values), math.prod(values.shape[1:]))


def get_histograms(context: QueryContext, name: str | None, rows: Array) -> Array:
    """Return the (n_rows, n_words) codeword counts of ascending `rows`."""
    from msdmine.runtime.histograms import load_histograms

    return load_histograms(context, name, rows)


def get_vectors(context: QueryContext, name: str | None, rows: Array) -> Array:
    """Return the vectors of ascending `rows` by the aspect, stream or pLSA model `name`."""
    from msdmine.runtime.artifacts import classifier, similarity_index

    if name is None or name == "similar":
        return similarity_index.load_track_vectors(context, rows)
    if classifier.CLASSIFIER.find(context.snapshot, name):
        return classifier.compute_topic_weights(context, name, rows)
    return similarity_index.load_track_vectors(context, rows, name.removeprefix("similar-"))


def load_model(context: QueryContext, name: str | None) -> Any:
    files = resolve_model(context, name).files
    return context.snapshot.load(files.get("model") or next(iter(files.values())))


def resolve_model(context: QueryContext, name: str | None) -> Artifact:
    """Find a model by its name, its kind or "KIND NAME". `None` means the only model.

    An attached table is returned only if no fitted model matches.
    """
    public_artifacts = list_public_artifacts(context.snapshot.manifest)
    artifacts = {f"{a.kind} {a.name}": a for a in public_artifacts if a.kind != STREAM_KIND}
    matches = [title for title, a in artifacts.items() if name in (None, title, a.name, a.kind)]
    matches = [
        title for title in matches if artifacts[title].kind not in _ATTACHED_KINDS
    ] or matches
    if not artifacts:
        raise InputError("the collection has no model; `msdmine mine SOURCE` fits some")
    if not matches:
        raise InputError(f"there is no model {name!r}{suggest_name(name or '', artifacts)}")
    if len(matches) > 1:
        choices = ", ".join(map(repr, matches))
        raise InputError(f"several models match; choose one with --model: {choices}")
    return artifacts[matches[0]]
