"""`Collection.add_stream` and `Collection.remove_stream`."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO, Self

import cloudpickle
import numpy as np
from pydantic import Field, model_validator

from msdmine.core.dataset import Batch
from msdmine.core.hashing import compute_cache_key
from msdmine.core.ragged import Array
from msdmine.core.stream_validation import StreamError, to_numeric_array, translate_stream_errors
from msdmine.core.streams import AudioStream, ComputedStream, StreamSpec, TimeBase
from msdmine.errors import InputError, UsageError, suggest_name
from msdmine.runtime.collection_streams import (
    check_stream_name,
    refresh_collection_streams,
    refresh_stream,
)
from msdmine.runtime.function_streams import (
    FunctionInfo,
    StreamFunction,
    build_stream,
    read_arguments,
    register_function,
)
from msdmine.runtime.options import CommandOptions, CommaSeparatedStrings, Strings
from msdmine.runtime.planner import Result
from msdmine.runtime.source_files import get_source_references, map_source_files
from msdmine.runtime.step_context import StepContext
from msdmine.runtime.streams import resolve_stream
from msdmine.sources.audio.reader import run_extractor
from msdmine.store.attachments import list_attachments
from msdmine.store.manifest import STREAM_KIND
from msdmine.store.snapshot import Snapshot

# A width up to this may equal the frame count of a short track by coincidence.
_MAX_AMBIGUOUS_WIDTH = 40


class StreamOptions(CommandOptions):
    """The parameters of `Collection.add_stream`."""

    name: str
    version: str = Field(pattern=r"^\S+$", max_length=100)
    inputs: CommaSeparatedStrings = []
    sample_rate: int | None = Field(default=None, ge=1000, le=384_000)
    columns: Strings = []

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.inputs and self.sample_rate:
            raise ValueError("sample_rate applies only to a function of the audio, not with inputs")
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("columns must be distinct")
        return self


def add_stream(function: StreamFunction, options: StreamOptions, context: StepContext) -> Result:
    """Record the stream, and compute it for the shards that lack this version."""
    transaction, name = context.snapshot, options.name
    check_stream_name(transaction, name, "function")
    _check_function(function)
    context.require_tracks()
    if not (options.inputs or transaction.has_audio):
        raise InputError(
            "MSD songs have no audio; name the streams that the function reads, such as "
            'inputs=["timbre", "chroma"]'
        )
    inputs = [_resolve_input(transaction, name, input_name) for input_name in options.inputs]
    info = FunctionInfo(
        version=options.version,
        inputs=tuple(stream.name for stream in inputs),
        sample_rate=options.sample_rate,
        source_digest=_digest_source(function),
    )
    artifact = transaction.find_artifact(STREAM_KIND, name)
    stored = FunctionInfo.model_validate(artifact.info) if artifact else None
    if stored and stored.definition == info.definition:
        digests = stored.source_digest, info.source_digest
        if all(digests) and digests[0] != digests[1]:
            context.add_warning(
                f"the function differs from the one that computed version {info.version!r} of "
                f"{name!r}; if its values differ too, pass a new version to recompute the stream"
            )
        info = stored
    else:
        info = _infer_shape(context, name, function, info, inputs)
    if options.columns:
        if len(options.columns) != len(info.columns):
            raise UsageError(
                f"columns has length {len(options.columns)}, but the function's result has "
                f"n_features={len(info.columns)}"
            )
        info = info.model_copy(update={"columns": tuple(options.columns)})
    register_function(transaction, name, info, function)
    transaction.put_artifact(
        STREAM_KIND, name, key=info.definition, files={}, info=info.model_dump(mode="json")
    )
    with context.executor.mark_gil_bound() if inputs else nullcontext():
        computed_count = refresh_stream(context, name)
    refresh_collection_streams(context)
    return {
        "stream": name,
        "version": info.version,
        "per": "track" if info.time_base == TimeBase.TRACK.name else "frame",
        "features": len(info.columns),
        "computed": computed_count,
    }


def remove_stream(name: str, context: StepContext) -> Result:
    """Remove a function's stream or attached vectors, with their stored values."""
    transaction = context.snapshot
    artifacts = [
        artifact
        for artifact in transaction.list_artifacts(STREAM_KIND)
        if artifact.info["type"] in ("function", "vectors")
    ]
    if name not in (names := [artifact.name for artifact in artifacts]):
        raise UsageError(f"{name!r} is not an added or attached stream{suggest_name(name, names)}")
    for artifact in artifacts:
        if name in artifact.info.get("inputs", ()):
            raise UsageError(f"the stream {artifact.name!r} reads {name!r}; remove it first")
    for attachment in list_attachments(transaction.manifest, "vectors", name):
        transaction.remove_attachment(attachment)
    transaction.remove_artifact(STREAM_KIND, name)
    transaction.remove_stream(name)
    return {"removed": name}


def _check_function(function: StreamFunction) -> None:
    if not callable(function):
        raise UsageError(f"function must be callable, not {type(function).__name__}")
    try:
        cloudpickle.dumps(function)
    except Exception as error:
        raise UsageError(
            f"function cannot be sent to the workers ({error}); create such objects inside it"
        ) from error


def _resolve_input(snapshot: Snapshot, name: str, input_name: str) -> StreamSpec:
    stream = resolve_stream(snapshot, input_name)
    if name in (dependency.name for dependency in _iter_dependencies(stream)):
        raise UsageError(f"the stream {name!r} cannot read {input_name!r}, which depends on it")
    is_stored = stream.name == "timbre" or stream.name in snapshot.shards[0].streams
    if not (is_stored or isinstance(stream, ComputedStream)):
        raise InputError(f"the tracks of this collection have no stream {input_name!r}")
    return stream


def _iter_dependencies(stream: StreamSpec) -> Iterator[StreamSpec]:
    yield stream
    for input_stream in getattr(stream, "inputs", ()):
        yield from _iter_dependencies(input_stream)


def _digest_source(function: StreamFunction) -> str | None:
    """Digest the source text, which built-in functions and some interactive ones lack."""
    with suppress(OSError, TypeError):
        if function.__name__ != "<lambda>":  # Its source would be the whole enclosing statement.
            return compute_cache_key(inspect.getsource(function).split())
    return None


def _infer_shape(
    context: StepContext,
    name: str,
    function: StreamFunction,
    info: FunctionInfo,
    inputs: Sequence[StreamSpec],
) -> FunctionInfo:
    """Call `function` until it returns a value, which decides the time base and the width."""
    for stream in inputs:
        if isinstance(stream, ComputedStream):
            context.materialize_stream(stream)
    with context.name_failed_track():
        results = _iter_results(context, name, function, info, inputs)
        array, batch = next((pair for pair in results if pair[0].size), (None, None))
    if array is None or batch is None:
        raise InputError(f"stream {name!r} is empty for every track")
    frame_count = len(batch[batch.timbre_stream][0])
    if array.ndim == 2 and array.shape[1] == frame_count > max(len(array), _MAX_AMBIGUOUS_WIDTH):
        raise InputError(
            f"stream {name!r} returned shape {array.shape} for a track with {frame_count:,} "
            "frames; expected (n_frames, n_features), so transpose it"
        )
    width = array.shape[-1] if array.ndim else 1
    columns = tuple(f"{name}_{index}" for index in range(width))
    # `refresh_stream` changes FRAME to FIXED_RATE unless the rows match the timbre frames.
    time_base = TimeBase.FRAME if array.ndim == 2 else TimeBase.TRACK
    return info.model_copy(update={"time_base": time_base.name, "columns": columns})


def _iter_results(
    context: StepContext,
    name: str,
    function: StreamFunction,
    info: FunctionInfo,
    inputs: Sequence[StreamSpec],
) -> Iterator[tuple[Array, Batch]]:
    """Yield the result for each track, with a batch of that track."""
    snapshot = context.snapshot
    checked_function = partial(_call_checked, name, function)
    if not inputs:
        stream = build_stream(name, checked_function, info, inputs)
        assert isinstance(stream, AudioStream)
        extract = partial(_extract_unshaped, stream, snapshot.audio_config.sample_rate)
        for row in range(len(snapshot)):
            references = get_source_references(context, [row])
            (array,) = map_source_files(extract, context.source_options, references)
            yield array, snapshot.get_batch(row)
        return
    for batch in snapshot.get_batches():
        for track, track_key in enumerate(batch.keys.tolist()):
            if (arguments := read_arguments(inputs, batch, track)) is not None:
                with translate_stream_errors(name, track_key):
                    array = checked_function(*arguments)
                yield array, batch.take(slice(track, track + 1))


def _call_checked(name: str, function: StreamFunction, *arguments: Any) -> Array:
    with translate_stream_errors(name):
        array = to_numeric_array(name, function(*arguments), "float32")
    if array.ndim > 2:
        raise StreamError(
            f"stream {name!r} returned shape {array.shape}; expected (n_frames, n_features) or "
            "(n_features,)"
        )
    return array


def _extract_unshaped(stream: AudioStream, sample_rate: int, file: BinaryIO) -> Array:
    return np.asarray(run_extractor(replace(stream, validates_output=False), sample_rate, file))
