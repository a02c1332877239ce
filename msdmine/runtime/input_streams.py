"""The streams that `--features` and `--by` select as the input of a model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from msdmine.core.streams import ComputedStream, StreamSpec, TimeBase
from msdmine.errors import InputError, UsageError
from msdmine.runtime.refit_policy import STREAM_INPUT_PREFIX
from msdmine.runtime.streams import resolve_stream
from msdmine.store.snapshot import Snapshot

if TYPE_CHECKING:
    from msdmine.models.frames import FrameView
    from msdmine.models.pooling import PooledStream


def resolve_input_stream(snapshot: Snapshot, name: str) -> StreamSpec:
    """Return the per-frame or per-track stream `name`, or raise `UsageError`."""
    stream = resolve_stream(snapshot, name)
    if stream.time_base is TimeBase.EVENT:
        raise UsageError(
            f"the stream {name!r} has one row per event; a model needs a stream with one row per "
            "frame or per track"
        )
    is_reader_stream = not isinstance(stream, ComputedStream) and name != "timbre"
    if is_reader_stream and len(snapshot) and name not in snapshot.get_batch(0):
        raise UsageError(f"these tracks have no stream {name!r}; use timbre or chroma")
    return stream


def resolve_frame_view(snapshot: Snapshot, view: FrameView, *, remedy: str) -> FrameView:
    """Check that `view.features` are per-frame streams, and record whether they match timbre.

    `remedy` ends the error message about a per-track stream.
    """
    streams = [resolve_input_stream(snapshot, name) for name in view.features]
    for stream in streams:
        if stream.is_per_track:
            raise UsageError(
                f"--features {stream.name} has one vector per track and no frames; {remedy}"
            )
    if len({stream.time_base for stream in streams}) > 1:
        name = next(stream.name for stream in streams if stream.time_base is not TimeBase.FRAME)
        raise UsageError(
            f"--features {','.join(view.features)} cannot be joined frame by frame, because "
            f"{name!r} has its own frame rate; use it alone"
        )
    return replace(
        view,
        features=tuple(stream.name for stream in streams),
        is_aligned=all(stream.time_base is TimeBase.FRAME for stream in streams),
    )


def list_computed_inputs(snapshot: Snapshot, names: Iterable[str]) -> list[ComputedStream]:
    """Return those of the streams `names` that source readers do not produce."""
    streams = (resolve_stream(snapshot, name) for name in names)
    return [stream for stream in streams if isinstance(stream, ComputedStream)]


def create_pooled_stream(stream: StreamSpec) -> PooledStream:
    from msdmine.models.pooling import PooledStream

    block_widths = tuple(size for _, size in getattr(stream, "block_sizes", ()))
    return PooledStream(stream.name, stream.is_per_track, block_widths)


def get_stream_keys(streams: Iterable[StreamSpec]) -> dict[str, str]:
    """Return the key of each computed stream by name, as an artifact's info records them."""
    return {stream.name: stream.key for stream in streams if isinstance(stream, ComputedStream)}


def to_fit_inputs(stream_keys: Mapping[str, str]) -> dict[str, str]:
    """Return the `fit_inputs` that force a refit if a stream is added, changed or removed."""
    return {STREAM_INPUT_PREFIX + name: key for name, key in stream_keys.items()}


def find_changed_stream(snapshot: Snapshot, stream_keys: Mapping[str, str]) -> str | None:
    """Return the name of a stream that is gone or no longer has its key in `stream_keys`."""
    for name, key in stream_keys.items():
        try:
            if resolve_stream(snapshot, name).key != key:
                return name
        except InputError, UsageError:
            return name
    return None
