"""Vectors in NumPy files, read as a table of ids and float lists. Pickles are never loaded."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.sources.annotations.contents import LabelTable

NUMPY_SUFFIXES = (".npy", ".npz")

_ID_COLUMN = "id"
_GENERIC_ARRAY_NAMES = ("x", "data", "values", "vectors", "arr_0", "arr_1")


def read_numpy_file(filesystem: Any, url: str) -> LabelTable:
    """Read one of three layouts.

    - `.npz` with an (n_tracks,) array of ids and (n_tracks, n_features) matrices;
    - `.npz` with one (n_features,) array per track, named by its id or path;
    - `NAME.npy` with the matrix, and `NAME.ids.txt` with one id or path per line.
    """
    stem = PurePosixPath(url).stem
    with filesystem.open(url, "rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except ValueError as error:
            raise InputError(
                f"it is damaged or holds Python objects ({error}); save the ids as "
                "np.array(ids, dtype=str)"
            ) from None
    if isinstance(loaded, np.ndarray):
        return _build_table(_read_id_list(filesystem, url), arrays, stem)
    id_names = [name for name, array in arrays.items() if array.dtype.kind in "SU"] or [
        name for name in arrays if name.lower() in ("id", "ids", "track_id", "track_ids")
    ]
    if not id_names:
        return _build_table(np.array(list(arrays)), {stem: _stack_vectors(arrays)}, stem)
    id_names.sort(key=lambda name: "id" not in name.lower())
    matrices = {name: array for name, array in arrays.items() if name not in id_names}
    two_dimensional = {name: array for name, array in matrices.items() if array.ndim == 2}
    return _build_table(arrays[id_names[0]], two_dimensional or matrices, stem)


def _read_id_list(filesystem: Any, url: str) -> Array:
    id_url = f"{url[: -len('.npy')]}.ids.txt"
    if not filesystem.exists(id_url):
        raise InputError(
            f"a .npy file has no track ids; list them in {PurePosixPath(id_url).name}, one per "
            "line, or save both with np.savez(FILE, ids=ids, vectors=vectors)"
        )
    return np.array(filesystem.cat_file(id_url).decode("utf-8-sig").strip().splitlines())


def _stack_vectors(arrays: Mapping[str, Array]) -> Array:
    shape = next((array.shape for array in arrays.values()), ())
    for name, array in arrays.items():
        if array.ndim != 1 or array.shape != shape:
            raise InputError(
                f"it has no array of ids, and {name!r} has shape {array.shape}; expected ids and a "
                "matrix, or one (n_features,) array of equal length per track"
            )
    return np.array(list(arrays.values()))


def _build_table(ids: Array, matrices: Mapping[str, Array], stem: str) -> LabelTable:
    if ids.ndim != 1 or not (len(ids) and matrices):
        raise InputError("expected (n_tracks,) ids and an (n_tracks, n_features) matrix")
    texts = np.char.decode(ids, "utf-8") if ids.dtype.kind == "S" else ids.astype(str)
    columns = {_ID_COLUMN: pa.array(texts.tolist(), pa.string())}
    for name, matrix in matrices.items():
        is_numeric = matrix.dtype.kind in "biuf" and matrix.size > 0
        if not is_numeric or matrix.ndim != 2 or len(matrix) != len(ids):
            raise InputError(
                f"the array {name!r} has shape {matrix.shape} and dtype {matrix.dtype}; expected "
                f"numbers of shape ({len(ids)}, n_features), one row per id"
            )
        values = pa.array(matrix.astype(np.float32, copy=False).ravel())
        is_generic = len(matrices) == 1 and name.lower() in _GENERIC_ARRAY_NAMES
        columns[stem if is_generic else name] = pa.FixedSizeListArray.from_arrays(
            values, matrix.shape[1]
        )
    return LabelTable(pa.table(columns), _ID_COLUMN)
