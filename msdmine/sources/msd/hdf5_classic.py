"""A fast parser for HDF5 files that have the MSD's layout.

The HDF5 library spends longer opening a song's twelve datasets than libdeflate spends inflating
them. This module parses the few structures that the MSD uses, following the HDF5 File Format
Specification: superblock 0, version 1 object headers and B-trees, symbol tables, and whole rows
in shuffled, deflated chunks. It rejects no file: any other structure, including a damaged one, is
left to the library.
"""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import deflate
import numpy as np
from h5py import h5t, h5z

from msdmine.core.ragged import Array

# Version 0 of everything, and addresses and lengths of eight bytes.
_SUPERBLOCK_START = b"\x89HDF\r\n\x1a\n\0\0\0\0\0\x08\x08"
_SUPERBLOCK = struct.Struct("<24xQ8xQ16xQ")  # Base address, end of file, root group.
_OBJECT_HEADER = struct.Struct("<BxH4xI4x")  # Version, messages, size.
_MESSAGE = struct.Struct("<HHB3x")  # Type, size, flags.
_TREE_NODE = struct.Struct("<5sBH16x")  # Signature and type, level, entries.
_SYMBOL_NODE = struct.Struct("<4s2xH")  # Signature, symbols.
_SYMBOL = struct.Struct("<QQ24x")  # Heap offset of the name, object header.
_HEAP = struct.Struct("<4s20xQ")  # Signature, data.
_FILTER = struct.Struct("<HH2xH")  # Code, name length, parameter count.
_CHUNKED_LAYOUT = struct.Struct("<2sBQ")  # Version and class, rank plus one, B-tree.
_TWO_ADDRESSES = struct.Struct("<QQ")

_DATASPACE, _DATATYPE, _LAYOUT, _FILTERS, _CONTINUATION, _SYMBOL_TABLE = 1, 3, 8, 11, 16, 17
_SHARED = 2  # Message flag: the content is stored in another object.
_MAX_GROUP_FAN_OUT = 32


def read_classic(
    data: bytes, names_by_group: Mapping[str, Sequence[str]], max_bytes: int
) -> dict[str, Array] | None:
    """Return those of `names_by_group` that the file has, keyed by `group/name`.

    Returns `None` for a file of any other layout, or whose arrays together exceed `max_bytes`.
    """
    arrays = {}
    try:
        base, end, root = _SUPERBLOCK.unpack_from(data)
        _require_layout(data.startswith(_SUPERBLOCK_START) and base == 0 and end <= len(data))
        groups = _read_group_members(data, root)
        for group, names in names_by_group.items():
            members = _read_group_members(data, groups[group.encode()])
            for name in names:
                if (address := members.get(name.encode())) is not None:
                    arrays[f"{group}/{name}"] = array = _read_dataset(data, address, max_bytes)
                    max_bytes -= array.nbytes
    except ValueError, LookupError, OverflowError, struct.error, deflate.DeflateError:
        return None
    return arrays


def _require_layout(condition: bool) -> None:
    if not condition:
        raise ValueError("not the MSD's layout")


def _read_messages(data: bytes, address: int, message_types: tuple[int, ...]) -> list[bytes]:
    """Return an object's messages of `message_types`, without parsing its many attributes."""
    version, count, size = _OBJECT_HEADER.unpack_from(data, address)
    _require_layout(version == 1)
    offset = address + _OBJECT_HEADER.size
    end = offset + size
    continuations: list[tuple[int, int]] = []
    messages = {}
    for _ in range(count):
        if offset >= end:
            offset, size = continuations.pop(0)
            end = offset + size
        message_type, size, flags = _MESSAGE.unpack_from(data, offset)
        offset += _MESSAGE.size
        if message_type == _CONTINUATION:
            continuations.append(_TWO_ADDRESSES.unpack_from(data, offset))
        elif message_type in message_types and not flags & _SHARED:
            messages[message_type] = data[offset : offset + size]
            if len(messages) == len(message_types):
                break
        offset += size
    return [messages[message_type] for message_type in message_types]


def _read_group_members(data: bytes, group: int) -> dict[bytes, int]:
    """Map the names in a small group to their object headers."""
    tree, heap = _TWO_ADDRESSES.unpack(*_read_messages(data, group, (_SYMBOL_TABLE,)))
    heap_signature, names = _HEAP.unpack_from(data, heap)
    signature, level, entries = _TREE_NODE.unpack_from(data, tree)
    _require_layout((heap_signature, signature, level) == (b"HEAP", b"TREE\0", 0))
    _require_layout(entries <= _MAX_GROUP_FAN_OUT)
    members = {}
    for node in struct.unpack_from("<" + "8xQ" * entries, data, tree + _TREE_NODE.size):
        signature, count = _SYMBOL_NODE.unpack_from(data, node)
        _require_layout(signature == b"SNOD" and count <= _MAX_GROUP_FAN_OUT)
        first = node + _SYMBOL_NODE.size
        for name_offset, address in _SYMBOL.iter_unpack(data[first : first + count * _SYMBOL.size]):
            start = names + name_offset
            members[data[start : data.index(0, start)]] = address
    return members


def _read_dataset(data: bytes, address: int, max_bytes: int) -> Array:
    dataspace, datatype, filters, layout = _read_messages(
        data, address, (_DATASPACE, _DATATYPE, _FILTERS, _LAYOUT)
    )
    dtype = _parse_dtype(datatype, filters)
    rank = dataspace[1]
    row_count, *row_shape = struct.unpack_from(f"<{rank}Q", dataspace, 8)
    layout_class, chunk_rank, tree = _CHUNKED_LAYOUT.unpack_from(layout)
    chunk_rows, *chunk_row = struct.unpack_from(f"<{chunk_rank}I", layout, _CHUNKED_LAYOUT.size)
    _require_layout(
        dataspace[0] == 1
        and layout_class == b"\x03\x02"
        and chunk_row == [*row_shape, dtype.itemsize]
    )
    row_bytes = math.prod(chunk_row)
    _require_layout(
        chunk_rows * row_bytes > 0 and (row_count + chunk_rows) * row_bytes <= max_bytes
    )
    if row_count == 0:
        return np.empty((0, *row_shape), dtype)

    chunk_bytes = chunk_rows * row_bytes
    chunks = []
    for expected_row, (size, skipped_filters, row, start) in zip(
        range(0, row_count, chunk_rows),
        _iter_chunks(data, tree, _get_chunk_entry_struct(rank)),
        strict=True,
    ):
        _require_layout(row == expected_row and not skipped_filters)
        chunks.append(deflate.zlib_decompress(data[start : start + size], chunk_bytes))
    shuffled = np.frombuffer(b"".join(chunks), np.uint8)
    planes = shuffled.reshape(len(chunks), dtype.itemsize, chunk_bytes // dtype.itemsize)
    values = _unshuffle_bytes(planes[:, :, : row_count * row_bytes // dtype.itemsize]).view(dtype)
    return values.reshape(-1, *row_shape)[:row_count]


def _unshuffle_bytes(planes: Array) -> Array:
    """Undo the shuffle filter, which stores byte 0 of every value in a chunk, then byte 1, etc."""
    chunk_count, width, length = planes.shape
    if chunk_count == 1 or width > 8:
        return np.ascontiguousarray(planes.transpose(0, 2, 1))
    values = np.empty((chunk_count, length, width), np.uint8)
    for byte in range(width):  # Long inner loops: twice as fast as NumPy's transposition.
        values[:, :, byte] = planes[:, byte]
    return values


def _iter_chunks(
    data: bytes, node: int, entry: struct.Struct, parent_level: int = 8
) -> Iterator[tuple[int, ...]]:
    signature, level, entries = _TREE_NODE.unpack_from(data, node)
    _require_layout(signature == b"TREE\1" and level < parent_level and entries > 0)
    first = node + _TREE_NODE.size
    records = entry.iter_unpack(data[first : first + entries * entry.size])
    if level == 0:
        return records
    return (chunk for *_, child in records for chunk in _iter_chunks(data, child, entry, level))


@lru_cache(maxsize=8)
def _get_chunk_entry_struct(rank: int) -> struct.Struct:
    """Return the B-tree entry: stored size, skipped filters, first row, chunk or child address."""
    return struct.Struct(f"<IIQ{8 * rank}xQ")


@lru_cache(maxsize=64)
def _parse_dtype(datatype: bytes, filters: bytes) -> np.dtype:
    """Return a dataset's dtype. Its filters must be shuffle by item size, then deflate."""
    _require_layout(filters[:2] == b"\x01\x02")  # Version 1, two filters.
    offset, pipeline = 8, []
    for _ in range(2):
        code, name_length, count = _FILTER.unpack_from(filters, offset)
        offset += _FILTER.size + name_length
        pipeline.append((code, struct.unpack_from(f"<{count}I", filters, offset)))
        offset += 4 * (count + count % 2)
    try:
        dtype: np.dtype = h5t.decode(bytes([_DATATYPE, 0]) + datatype).dtype
    except (RuntimeError, TypeError) as error:
        raise ValueError("no NumPy type") from error
    (stored_size,) = struct.unpack_from("<I", datatype, 4)
    _require_layout(dtype.itemsize == stored_size and not dtype.hasobject)
    _require_layout(pipeline[0] == (h5z.FILTER_SHUFFLE, (stored_size,)))
    _require_layout(pipeline[1][0] == h5z.FILTER_DEFLATE)
    return dtype
