"""Variable-length arrays, one per track, in a shared buffer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Ragged:
    """The array of track `i` is `values[starts[i]:stops[i]]`.

    Ranges may leave gaps, so selecting tracks copies no frames. `values` is often a read-only
    memory map of a stored file.
    """

    values: Array
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    @classmethod
    def from_lengths(cls, values: Array, lengths: Array | Sequence[int]) -> Self:
        """Split `values` into consecutive arrays of the given `lengths`."""
        offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
        return cls(values, offsets[:-1], offsets[1:])

    @classmethod
    def from_arrays(cls, arrays: Sequence[Array]) -> Self:
        """Concatenate one or more arrays that differ only in length."""
        return cls.from_lengths(np.concatenate(arrays), [len(array) for array in arrays])

    @classmethod
    def from_rows(cls, rows: Array) -> Self:
        """Give each track one row of the matrix `rows`. `pack` is the inverse."""
        return cls.from_lengths(rows, np.ones(len(rows), np.int64))

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.stops - self.starts

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, track: int) -> Array:
        return self.values[self.starts[track] : self.stops[track]]

    def __iter__(self) -> Iterator[Array]:
        return (self[track] for track in range(len(self)))

    def get_row_indices(self) -> NDArray[np.int64]:
        """Return the indices of the tracks' rows in `values`, in track order."""
        return concatenate_ranges(self.starts, self.lengths)

    def take(self, tracks: Array | slice) -> Self:
        """Select tracks by index, mask or slice."""
        return type(self)(self.values, self.starts[tracks], self.stops[tracks])

    def pack(self) -> Array:
        """Concatenate the tracks' arrays. The result is a view if they are contiguous."""
        if len(self) == 0:
            return self.values[:0]
        if np.array_equal(self.starts[1:], self.stops[:-1]):
            return self.values[self.starts[0] : self.stops[-1]]
        return np.concatenate(list(self))


def concatenate_ranges(starts: Array, lengths: Array) -> NDArray[np.int64]:
    """Concatenate `arange(start, start + length)` for each pair of `starts` and `lengths`."""
    indices = np.repeat(starts + lengths - np.cumsum(lengths, dtype=np.int64), lengths)
    indices += np.arange(len(indices))
    return indices


def as_read_only(array: Array) -> Array:
    """Return a read-only view, so that numba uses one signature for it and for memory maps."""
    view = array.view()
    view.flags.writeable = False
    return view
