"""Access to the arrays of an untrusted HDF5 file, in bounded memory and without external links."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import h5py
import numpy as np

from msdmine.core.ragged import Array
from msdmine.errors import BadFileError
from msdmine.sources.msd.hdf5_classic import read_classic

MAX_READ_BYTES = 64 << 20  # Limits one chunk, and one song's slice of an array.
WHOLE_FILE_BYTES = 16 << 20  # A file up to this size is fetched in one read.
READ_AHEAD_BYTES = 2 << 20

# The exceptions to which h5py maps the HDF5 library's errors.
_HDF5_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)


class LazyRows:
    """A dataset that is read in windows of `READ_AHEAD_BYTES`, for consecutive slices."""

    def __init__(self, dataset: h5py.Dataset, name: str) -> None:
        # Checked first, because reading the shape of a virtual dataset opens its source files.
        if dataset.is_virtual or dataset.external:
            raise BadFileError(f"{name} is stored in another file, which msdmine never opens")
        if not dataset.shape:
            raise BadFileError(f"{name} is not an array")
        self.shape: tuple[int, ...] = dataset.shape
        self.dtype: np.dtype = dataset.dtype
        self._dataset, self._name = dataset, name
        self._row_bytes = max(1, math.prod(self.shape[1:]) * self.dtype.itemsize)
        self._window: tuple[Array, int, int] = np.empty(0), 0, -1
        _check_size(f"a chunk of {name}", math.prod(dataset.chunks or ()) * self.dtype.itemsize)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice) -> Array:
        start, stop = index.start, index.stop
        rows, first, last = self._window
        if start < first or stop > last:
            _check_size(self._name, (stop - start) * self._row_bytes)
            first, last = start, max(stop, start + READ_AHEAD_BYTES // self._row_bytes)
            rows = self._dataset[first:last]
            self._window = rows, first, last
        return rows[start - first : stop - first]


type Rows = Array | LazyRows


@contextmanager
def open_arrays(
    file: BinaryIO, size: int, names_by_group: Mapping[str, Sequence[str]]
) -> Iterator[Mapping[str, Rows]]:
    """Yield those of `names_by_group` that the file has, keyed by `group/name`.

    Corruption found inside the `with` block raises `BadFileError`. I/O errors of `file` propagate.
    """
    if size == 0:
        raise BadFileError("the file is empty")
    data = file.read() if size <= WHOLE_FILE_BYTES else None
    recorder = _ErrorRecorder(file if data is None else io.BytesIO(data))
    try:
        if data and (arrays := read_classic(data, names_by_group, MAX_READ_BYTES)) is not None:
            yield arrays
        else:
            with h5py.File(recorder, "r") as hdf5_file:
                yield _find_datasets(hdf5_file, names_by_group)
    except BadFileError:
        raise
    except _HDF5_ERRORS as error:
        if recorder.io_error:
            raise recorder.io_error from None
        raise BadFileError(f"not readable as an HDF5 song file: {error}") from error


def _find_datasets(file: h5py.File, names_by_group: Mapping[str, Sequence[str]]) -> dict[str, Rows]:
    datasets: dict[str, Rows] = {}
    for group_name, names in names_by_group.items():
        if isinstance(group := _get_member(file, group_name), h5py.Group):
            for name in names:
                if isinstance(dataset := _get_member(group, name), h5py.Dataset):
                    datasets[f"{group_name}/{name}"] = LazyRows(dataset, f"{group_name}/{name}")
    return datasets


def _get_member(group: h5py.Group, name: str) -> h5py.HLObject | None:
    if not group.id.links.exists(name.encode()):
        return None
    if group.id.links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
        raise BadFileError(f"{name} is a soft or external link, which msdmine never follows")
    return group[name]


def _check_size(description: str, size: int) -> None:
    if size > MAX_READ_BYTES:
        raise BadFileError(
            f"{description} declares {size >> 20:,} MiB; the limit is {MAX_READ_BYTES >> 20} MiB"
        )


class _ErrorRecorder:
    """A file wrapper that records I/O errors, which h5py reports like a damaged file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.seek, self.tell = file.seek, file.tell
        self.io_error: OSError | None = None

    def read(self, size: int) -> bytes:
        try:
            return self._file.read(size)
        except OSError as error:
            self.io_error = error
            raise
