"""Conversion of a table's columns to one float32 vector per row."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from msdmine.core.arrow import Column
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.errors import InputError


def is_vector_type(data_type: pa.DataType) -> bool:
    """Whether a column holds lists of floats, or fixed-size lists of any numbers."""
    if not _is_list_type(data_type):
        return False
    item_type = data_type.value_type
    is_fixed_integers = pa.types.is_fixed_size_list(data_type) and pa.types.is_integer(item_type)
    return pa.types.is_floating(item_type) or is_fixed_integers or is_vector_type(item_type)


def convert_lists(name: str, column: Column, keys: Column) -> Array:
    """Return a list column as (n_rows, n_features). A null or empty list becomes a row of NaN."""
    if _is_list_type(column.type.value_type):
        raise InputError(
            f"the column {name!r} has a matrix per row; expected one vector per track, such as "
            "the mean of its frames"
        )
    lengths = np.asarray(pc.list_value_length(column).fill_null(0))
    has_vector = lengths > 0
    width = Counter(lengths[has_vector].tolist()).most_common(1)[0][0] if has_vector.any() else 1
    if len(rows := np.flatnonzero(has_vector & (lengths != width))):
        raise InputError(
            f"the column {name!r} has {format_count(len(rows), 'row')} whose length is not "
            f"{width}, such as {keys[rows[0]].as_py()!r} with {lengths[rows[0]]}; vectors need "
            "equal lengths (--lists attaches lists as labels)"
        )
    matrix = np.full((len(column), width), np.nan, np.float32)
    matrix[has_vector] = _to_float32(pc.list_flatten(column)).reshape(-1, width)
    return matrix


def convert_numeric_columns(columns: Sequence[Column]) -> Array | None:
    """Return `columns` as (n_rows, n_columns), or `None` unless all of them hold numbers."""
    matrix = np.empty((len(columns[0]), len(columns)), np.float32)
    for index, column in enumerate(columns):
        is_text = column.type in (pa.string(), pa.large_string())
        if not (is_text or pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
            return None
        try:
            cells = pc.if_else(pc.equal(column, ""), None, column) if is_text else column
            matrix[:, index] = _to_float32(cells)
        except pa.ArrowInvalid:
            return None
    return matrix


def mask_present_vectors(name: str, matrix: Array, keys: Column) -> NDArray[np.bool_]:
    """Mask the rows that are not entirely NaN. Any other non-finite value is an `InputError`."""
    is_present = ~np.isnan(matrix).all(axis=1)
    if len(rows := np.flatnonzero(is_present & ~np.isfinite(matrix).all(axis=1))):
        raise InputError(
            f"{name!r} has NaN, infinity or an empty cell in {format_count(len(rows), 'vector')}, "
            f"such as that of {keys[rows[0]].as_py()!r}; correct or remove those rows"
        )
    if not is_present.any():
        raise InputError(f"{name!r} has no vectors; every row is empty or NaN")
    return is_present


def _is_list_type(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _to_float32(values: Column) -> Array:
    return np.asarray(pc.cast(values, pa.float32(), safe=False).fill_null(np.nan))
