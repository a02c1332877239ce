"""Streams that a user's Python function computes, one track at a time.

A collection records such a stream's version, inputs and shape, but never its code. The function
comes from an `add_stream` call in this process, or from a plug-in with the same name and version.
"""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from msdmine.core.dataset import Batch
from msdmine.core.hashing import compute_cache_key
from msdmine.core.ragged import Array
from msdmine.core.stream_validation import translate_stream_errors
from msdmine.core.streams import (
    AudioStream,
    BufferedExtractor,
    ComputedStream,
    DerivedStream,
    StreamSpec,
    TimeBase,
)
from msdmine.errors import InputError
from msdmine.runtime.artifacts.base import ArtifactInfo
from msdmine.store.manifest import Artifact
from msdmine.store.snapshot import Snapshot

type StreamFunction = Callable[..., Any]

# By collection URL, stream name and `FunctionInfo.definition`.
_registered_functions: dict[tuple[str, str, str], StreamFunction] = {}


class FunctionInfo(ArtifactInfo):
    """The `info` of a function's `stream` artifact."""

    type: str = "function"
    version: str
    inputs: tuple[str, ...] = ()
    """The streams that the function receives. Empty for a function of the audio."""
    sample_rate: int | None = None
    time_base: str = TimeBase.FIXED_RATE.name
    columns: tuple[str, ...] = ()
    source_digest: str | None = None
    """A digest of the function's source text, to notice an edit under the same version."""

    @property
    def definition(self) -> str:
        """Everything but the code that determines the values."""
        return f"{self.version}-{compute_cache_key(self.inputs, self.sample_rate)[:8]}"


def register_function(
    snapshot: Snapshot, name: str, info: FunctionInfo, function: StreamFunction
) -> None:
    """Let every later command of this process compute the stream `name` with `function`."""
    _registered_functions[snapshot.store.url, name, info.definition] = function


def load_function_stream(
    snapshot: Snapshot,
    artifact: Artifact,
    inputs: Sequence[StreamSpec],
    plugins: Mapping[str, StreamSpec],
) -> ComputedStream:
    """Return the artifact's stream. Without its function, stored values can still be read."""
    name, info = artifact.name, FunctionInfo.model_validate(artifact.info)
    function = _registered_functions.get((snapshot.store.url, name, info.definition))
    if function is not None:
        return build_stream(name, function, info, inputs)
    stream = build_stream(name, partial(_raise_unavailable, name, info.version), info, inputs)
    plugin = plugins.get(name)
    if isinstance(plugin, AudioStream | DerivedStream) and plugin.version == stream.version:
        code_field = "create_extractor" if isinstance(plugin, AudioStream) else "compute_batch"
        return replace(stream, **{code_field: getattr(plugin, code_field)})
    return stream


def build_stream(
    name: str, function: StreamFunction, info: FunctionInfo, inputs: Sequence[StreamSpec]
) -> ComputedStream:
    fields: dict[str, Any] = {
        "name": name,
        "version": info.definition,
        "time_base": TimeBase[info.time_base],
        "dtype": "float32",
        "column_names": info.columns,
        "validates_output": True,
    }
    if not inputs:
        create_extractor = partial(BufferedExtractor, PortableFunction(function))
        return AudioStream(
            create_extractor=create_extractor, sample_rate=info.sample_rate, **fields
        )
    return DerivedStream(
        compute_batch=partial(_compute_batch, name, PortableFunction(function), tuple(inputs)),
        inputs=tuple(stream for stream in inputs if isinstance(stream, ComputedStream)),
        **fields,
    )


@dataclass(frozen=True)
class PortableFunction:
    """A function that `pickle` can send to a worker or decoder process, even if it is a lambda."""

    function: StreamFunction

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _unpickle_function, (cloudpickle.dumps(self.function),)


def _unpickle_function(data: bytes) -> PortableFunction:
    """Wrap the function again, because a worker forwards it to its decoder process."""
    return PortableFunction(pickle.loads(data))


def read_arguments(inputs: Sequence[StreamSpec], batch: Batch, track: int) -> list[Array] | None:
    """Return writable copies of one track's `inputs`, or `None` if a computed one has no value."""
    arguments = []
    for stream in inputs:
        name = batch.timbre_stream if stream.name == "timbre" else stream.name
        if not batch.has_fresh_stream(name, stream.key):
            raise InputError(f"the track has no up-to-date stream {name!r}")
        array = batch.streams[name][batch.rows[track]]
        if len(array) == 0 and stream.time_base is not TimeBase.EVENT:
            return None
        array = np.array(array, np.float32 if array.dtype == np.float16 else None)
        arguments.append(array[0] if stream.is_per_track else array)
    return arguments


def _compute_batch(
    name: str, function: StreamFunction, inputs: Sequence[StreamSpec], batch: Batch
) -> list[Any]:
    results = []
    for track, track_key in enumerate(batch.keys.tolist()):
        arguments = read_arguments(inputs, batch, track)
        with translate_stream_errors(name, track_key):
            results.append(np.empty(0) if arguments is None else function(*arguments))
    return results


def _raise_unavailable(name: str, version: str, *arguments: Any) -> None:
    raise InputError(
        f"computing {name!r} needs its Python function, which a collection does not store; call "
        f"`add_stream({name!r}, function, version={version!r})` again, or install the function as "
        "a plug-in"
    )
