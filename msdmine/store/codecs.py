"""File encodings: Parquet for tables, and memory-mappable Arrow IPC for streams and models."""

import dataclasses
import importlib
import json
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from msdmine.core.arrow import from_numpy, to_numpy
from msdmine.core.ragged import Array, Ragged
from msdmine.core.serialization import (
    from_stored_fields,
    get_registered_classes,
    get_storable_name,
    to_stored_fields,
)
from msdmine.errors import StoreError

_MODEL_PACKAGES = ("models", "features", "classifiers", "search")
_OPTIONAL_PACKAGE = "msdmine.features.encoders."  # Its modules import optional dependencies.


def encode_arrow(table: pa.Table) -> pa.Buffer:
    """Write one uncompressed record batch, so that each column maps as one array."""
    table = table.combine_chunks()
    size_counter = pa.MockOutputStream()
    _write_arrow(size_counter, table)
    buffer = pa.allocate_buffer(
        size_counter.size()
    )  # A growing stream would copy it several times.
    _write_arrow(pa.FixedSizeBufferWriter(buffer), table)
    return buffer


def _write_arrow(sink: pa.NativeFile, table: pa.Table) -> None:
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)


def decode_arrow(buffer: pa.Buffer) -> pa.Table:
    return pa.ipc.open_file(buffer).read_all()


def encode_parquet(table: pa.Table) -> pa.Buffer:
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue()


def decode_parquet(buffer: pa.Buffer) -> pa.Table:
    import pyarrow.parquet as pq

    return pq.ParquetFile(pa.BufferReader(buffer)).read()


def encode_stream(stream: Ragged) -> pa.Buffer:
    """Encode one row per track: a list of numbers, or of fixed-size lists of numbers."""
    values = stream.pack()
    items = from_numpy(values.ravel())
    for width in reversed(values.shape[1:]):
        items = pa.FixedSizeListArray.from_arrays(items, width)
    offsets = from_numpy(np.concatenate([[0], np.cumsum(stream.lengths)]).astype(np.int64))
    column = pa.LargeListArray.from_arrays(offsets, items)
    return encode_arrow(pa.Table.from_arrays([column], names=["values"]))


def decode_stream(buffer: pa.Buffer) -> Ragged:
    column = decode_arrow(buffer).column(0).chunk(0)
    items, offsets = column.values, to_numpy(column.offsets)
    shape = [len(items)]
    while pa.types.is_fixed_size_list(items.type):
        shape.append(items.type.list_size)
        items = items.values
    return Ragged(to_numpy(items).reshape(shape), offsets[:-1], offsets[1:])


def encode_model(model: Any) -> pa.Buffer:
    """Encode one row with a column per flattened array, and the structure as JSON metadata."""
    arrays: dict[str, Array] = {}
    description = describe_value(model, arrays)
    columns = [
        pa.LargeListArray.from_arrays(
            from_numpy(np.array([0, array.size])),
            from_numpy(array.ravel().view(np.uint8) if array.dtype == bool else array.ravel()),
        )
        for array in arrays.values()
    ]
    metadata = {"msdmine": json.dumps(description)}
    return encode_arrow(pa.Table.from_arrays(columns, names=list(arrays), metadata=metadata))


def decode_model(buffer: pa.Buffer) -> Any:
    table = decode_arrow(buffer)

    def get_array(description: Mapping[str, Any]) -> Array:
        flat = to_numpy(table.column(description["array"]).chunk(0).values)
        return flat.view(description["dtype"]).reshape(description["shape"])

    return rebuild_value(json.loads(table.schema.metadata[b"msdmine"]), get_array)


def describe_value(value: Any, arrays: dict[str, Array], path: str = "model") -> Any:
    """Return a storable value as JSON data, and add its arrays to `arrays`, keyed by `path`."""

    def describe_members(items: Any) -> dict[str, Any]:
        return {name: describe_value(item, arrays, f"{path}.{name}") for name, item in items}

    if isinstance(value, np.ndarray):
        arrays[path] = value
        return {"array": path, "dtype": value.dtype.name, "shape": value.shape}
    if dataclasses.is_dataclass(value):
        fields = describe_members(to_stored_fields(value).items())
        return {"class": get_storable_name(type(value)), "fields": fields}
    if isinstance(value, dict):
        return {"fields": describe_members(value.items())}
    if isinstance(value, tuple | list):
        return list(describe_members(enumerate(value)).values())
    return value.item() if isinstance(value, np.generic) else value


def import_model_modules() -> Iterator[str]:
    """Import, one per iteration, each module that may define a storable class; yield its name."""
    for package_name in _MODEL_PACKAGES:
        package = importlib.import_module(f"msdmine.{package_name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.startswith(_OPTIONAL_PACKAGE):
                yield importlib.import_module(module.name).__name__


def _import_plugin_modules() -> Iterator[str]:
    from importlib.metadata import entry_points

    for entry in entry_points():
        if entry.group.startswith("msdmine."):
            yield importlib.import_module(entry.module).__name__


def _find_storable_class(name: str) -> type | None:
    """Import modules until one registers `name`. Commands import their classes beforehand."""
    classes = get_registered_classes()
    imports = chain(import_model_modules(), _import_plugin_modules())
    while name not in classes and next(imports, None):
        pass
    return classes.get(name)


def rebuild_value(description: Any, get_array: Callable[[Mapping[str, Any]], Array]) -> Any:
    """Invert `describe_value`. `get_array` receives the description of each array."""
    if isinstance(description, list):
        return tuple(rebuild_value(item, get_array) for item in description)
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return get_array(description)
    fields = {name: rebuild_value(item, get_array) for name, item in description["fields"].items()}
    if "class" not in description:
        return fields
    if (cls := _find_storable_class(description["class"])) is None:
        raise StoreError(
            f"unknown model class {description['class']!r}; upgrade msdmine, or install the "
            "plug-in that defines it"
        )
    return from_stored_fields(cls, fields)
