"""`msdmine.define_stream`: a plain function as the stream of a plug-in."""

from collections.abc import Sequence

from msdmine.core.streams import ComputedStream, TimeBase
from msdmine.runtime.function_streams import FunctionInfo, StreamFunction, build_stream
from msdmine.runtime.streams import STREAMS


def define_stream(
    name: str,
    function: StreamFunction,
    *,
    version: str | int = "1",
    inputs: str | Sequence[str] = (),
    sample_rate: int | None = None,
    per_track: bool = False,
    columns: Sequence[str] = (),
) -> ComputedStream:
    """Return a stream for the `msdmine.streams` entry point of a plug-in.

    `per_track` declares that `function` returns (n_features,) instead of (n_frames, n_features).
    The other parameters are those of `Collection.add_stream`.
    """
    info = FunctionInfo(
        version=str(version),
        inputs=(inputs,) if isinstance(inputs, str) else tuple(inputs),
        sample_rate=sample_rate,
        time_base=(TimeBase.TRACK if per_track else TimeBase.FIXED_RATE).name,
        columns=tuple(columns),
    )
    return build_stream(name, function, info, list(map(STREAMS.load, info.inputs)))
