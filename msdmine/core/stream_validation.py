"""Checks on the output of stream code from outside msdmine: plug-ins and users' functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array, Ragged
from msdmine.errors import InputError, MsdmineError

# By stream key: the row shape that this process saw first, for streams that declare no columns.
_observed_row_shapes: dict[str, tuple[int, ...]] = {}


class StreamDeclaration(Protocol):
    """The attributes of a `StreamSpec` that its values are checked against."""

    @property
    def name(self) -> str: ...

    @property
    def key(self) -> str: ...

    @property
    def dtype(self) -> str | None: ...

    @property
    def column_names(self) -> tuple[str, ...]: ...

    @property
    def is_per_track(self) -> bool: ...


class StreamError(InputError):
    """A stream's code failed or returned invalid values.

    Attributes
    ----------
    track_key
        The `Batch.keys` entry of the track, if the message does not name it yet.
    """

    track_key: int | None = None


@contextmanager
def translate_stream_errors(name: str, track_key: int | None = None) -> Iterator[None]:
    """Convert an exception in the code of stream `name` to a `StreamError`."""
    try:
        try:
            yield
        except MsdmineError:
            raise
        except Exception as error:
            raise StreamError(f"stream {name!r} raised {type(error).__name__}: {error}") from error
    except StreamError as error:
        if track_key is not None:
            error.track_key = track_key
        raise


@contextmanager
def name_failed_source(source: str) -> Iterator[None]:
    """Prefix the message of a `StreamError` in the block with the file `source`."""
    try:
        yield
    except StreamError as error:
        raise StreamError(f"{source}: {error}") from error


def to_numeric_array(name: str, result: Any, dtype: str | None) -> Array:
    """Return what stream `name` computed for one track as an array of finite numbers."""
    array = np.asarray(result)
    if array.dtype.kind not in "biuf":
        actual = array.dtype if isinstance(result, np.ndarray) else type(result).__name__
        raise StreamError(f"stream {name!r} returned {actual}; expected an array of real numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = np.asarray(array, dtype)
    if invalid_count := np.count_nonzero(~(np.isfinite(array) & np.isfinite(converted))):
        raise StreamError(
            f"stream {name!r} returned NaN or infinity in {invalid_count:,} of {array.size:,} "
            "values; return an empty array for a track that has no value"
        )
    return converted


def validate_track_values(stream: StreamDeclaration, result: Any) -> Array:
    """Return one track's `result` in its stored shape and dtype, or raise `StreamError`."""
    array = to_numeric_array(stream.name, result, stream.dtype)
    shape, width = array.shape, len(stream.column_names)
    if array.size == 0:
        row_shape = (width,) if width else _observed_row_shapes.get(stream.key, shape[1:])
        return np.empty((0, *row_shape), array.dtype)
    if stream.is_per_track:
        array = np.atleast_2d(array)
    elif width == array.ndim == 1:
        array = array[:, None]
    row_shape = (width,) if width else _observed_row_shapes.setdefault(stream.key, array.shape[1:])
    if array.ndim == 0 or array.shape[1:] != row_shape or (stream.is_per_track and len(array) > 1):
        axes = [*([] if stream.is_per_track else ["n_frames"]), *map(str, row_shape)]
        expected = f"({', '.join(axes)}{',' if len(axes) == 1 else ''})"
        hint = "; transpose it" if array.ndim == 2 and shape[:1] == row_shape else ""
        raise StreamError(
            f"stream {stream.name!r} returned shape {shape}; expected {expected}{hint}"
        )
    return array


def validate_batch_values(stream: StreamDeclaration, batch: Batch, result: Any) -> Ragged:
    """Validate the `Ragged`, list of arrays or matrix that `compute_batch` returned for `batch`."""
    if len(result) != len(batch):
        raise StreamError(
            f"stream {stream.name!r} returned {len(result):,} results for {len(batch):,} tracks"
        )
    values = result if isinstance(result, Ragged | list) else Ragged.from_rows(np.asarray(result))
    arrays = []
    for track_key, array in zip(batch.keys.tolist(), values, strict=True):
        with translate_stream_errors(stream.name, track_key):
            arrays.append(validate_track_values(stream, array))
    return Ragged.from_arrays(arrays)
