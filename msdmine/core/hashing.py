"""Checksums of bytes, and cache keys that stay the same from release to release."""

import dataclasses
import json
from collections.abc import Buffer
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from msdmine.core.serialization import get_stored_names


def compute_checksum(data: Buffer) -> str:
    """Return the XXH3-128 of `data` as 32 hexadecimal digits."""
    return xxhash.xxh3_128_hexdigest(data)


def compute_cache_key(*parts: Any) -> str:
    """Digest what a computation depends on: JSON values, arrays, stored files and settings.

    A dataclass or pydantic model contributes only the fields that differ from their defaults,
    under their stored names. Adding a field or renaming it in Python therefore changes no key,
    and changing a default requires a new algorithm version.
    """
    return compute_checksum(json.dumps(parts, sort_keys=True, default=_to_json).encode())


def _to_json(value: Any) -> Any:
    match value:
        case bytes():
            return compute_checksum(value)
        case np.ndarray() if value.dtype.kind not in "OTU":
            data = np.ascontiguousarray(value).data
            return [value.dtype.name, value.shape, compute_checksum(data)]
        case np.ndarray() | np.generic():
            return value.tolist()
        case pa.Array() | pa.ChunkedArray():
            return value.to_pylist()
        case object(checksum=str(checksum)):  # A stored file is identified by content, not path.
            return checksum
    if not dataclasses.is_dataclass(value):
        return value.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    stored_names = get_stored_names(type(value))
    return {
        stored_names[field.name]: getattr(value, field.name)
        for field in dataclasses.fields(value)
        if not _is_default(field, getattr(value, field.name))
    }


def _is_default(field: dataclasses.Field[Any], value: Any) -> bool:
    factory = field.default_factory
    default = field.default if factory is dataclasses.MISSING else factory()
    return not isinstance(value, np.ndarray) and bool(value == default)
