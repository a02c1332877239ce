"""Resolving `--features` to the streams that a classifier or regressor reads."""

from collections.abc import Iterable
from dataclasses import replace

from pydantic import BaseModel

from msdmine.classifiers.registry import CLASSIFIERS, REGRESSORS, get_task, load_method
from msdmine.core.streams import ComputedStream, TimeBase
from msdmine.models.frames import FrameView
from msdmine.runtime.context import QueryContext
from msdmine.runtime.input_streams import (
    create_pooled_stream,
    list_computed_inputs,
    resolve_frame_view,
    resolve_input_stream,
)
from msdmine.runtime.labels import Labels
from msdmine.runtime.missing_values import exclude_missing_values
from msdmine.runtime.step_context import StepContext
from msdmine.runtime.streams import find_embedding
from msdmine.store.snapshot import Snapshot


def bind_parameters[P: BaseModel](context: QueryContext, method: str, parameters: P) -> P:
    """Resolve `parameters.view` for this collection, or raise `UsageError`."""
    snapshot, view = context.snapshot, _get_view(parameters)
    if view is None:
        return parameters
    if load_method(method).pools_streams:
        return parameters.model_copy(update={"view": _resolve_pooled_view(snapshot, view)})
    remedy = ""
    if any(resolve_input_stream(snapshot, name).is_per_track for name in view.features):
        methods = (REGRESSORS if get_task(method) == "regression" else CLASSIFIERS).builtins
        suitable = " or ".join(name for name in methods if load_method(name).pools_streams)
        remedy = f"--method {method} reads frames, so use --method {suitable}"
    return parameters.model_copy(update={"view": resolve_frame_view(snapshot, view, remedy=remedy)})


def list_view_streams(context: QueryContext, parameters: BaseModel) -> list[ComputedStream]:
    """Return the computed streams in the view of a result of `bind_parameters`."""
    if (view := _get_view(parameters)) is None:
        return []
    names = dict.fromkeys([*view.features, *(stream.name for stream in view.pooled_streams)])
    return list_computed_inputs(context.snapshot, names)


def select_tracks_with_values(
    context: StepContext, labels: Labels, all_parameters: Iterable[BaseModel]
) -> Labels:
    """Store the streams of bound parameters, and drop the tracks that lack a value in any."""
    streams = {
        stream.name: stream
        for parameters in all_parameters
        for stream in list_view_streams(context, parameters)
    }
    if not streams:
        return labels
    mask = exclude_missing_values(context, streams.values(), labels.labeled_mask)
    return labels.filter_tracks(mask)


def _get_view(parameters: BaseModel) -> FrameView | None:
    return getattr(parameters, "view", None)


def _resolve_pooled_view(snapshot: Snapshot, view: FrameView) -> FrameView:
    """Pool every computed stream. The default `--features` also selects the embedding."""
    streams = [resolve_input_stream(snapshot, name) for name in view.features]
    if view.features == FrameView().features and (embedding := find_embedding(snapshot)):
        streams.append(embedding)
    aligned = [stream.name for stream in streams if stream.time_base is TimeBase.FRAME]
    # Frames at different rates cannot be joined, so the frame model gets only one such stream.
    unaligned = [stream.name for stream in streams if stream.time_base is TimeBase.FIXED_RATE]
    pooled = (create_pooled_stream(s) for s in streams if isinstance(s, ComputedStream))
    return replace(
        view,
        features=tuple(aligned or unaligned[:1]),
        is_aligned=bool(aligned),
        pooled_streams=tuple(pooled),
    )
