"""Excluding the tracks that have no value in a model's input streams."""

from collections.abc import Iterable
from functools import partial

from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.core.streams import ComputedStream
from msdmine.errors import InputError
from msdmine.models.pooling import has_values
from msdmine.runtime.step_context import StepContext


def exclude_missing_values(
    context: StepContext, streams: Iterable[ComputedStream], mask: Array
) -> Array:
    """Store `streams`, and return `mask` without the tracks that lack a value, with a warning."""
    mask = mask.copy()
    for stream in streams:
        context.materialize_stream(stream)
        dataset = context.get_dataset(mask)
        has_value = dataset.gather(partial(has_values, [stream.name]), title="Finding values")
        if not has_value.any():
            raise InputError(f"no selected track has a value in the stream {stream.name!r}")
        if missing_count := int((~has_value).sum()):
            tracks = format_count(missing_count, "track")
            context.add_warning(f"excluded {tracks} without a value in the stream {stream.name!r}")
        mask[mask] = has_value
    return mask
