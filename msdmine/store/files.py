"""Saving and loading a collection's immutable files."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any, Literal, Self

import pyarrow as pa

from msdmine.core.dataset import StoredStreams
from msdmine.core.hashing import compute_checksum
from msdmine.core.ragged import Ragged
from msdmine.errors import StoreError
from msdmine.io.locations import translate_storage_errors
from msdmine.io.object_store import Bytes, ObjectStore
from msdmine.store import cache, codecs
from msdmine.store.manifest import SHARD_LIST_ROLES, File, Record, Shard, Shards

type Fault = Literal["missing", "damaged"]

_DECODERS: dict[str, Callable[[pa.Buffer], Any]] = {
    ".arrow": codecs.decode_arrow,
    ".parquet": codecs.decode_parquet,
    ".stream": codecs.decode_stream,
    ".model": codecs.decode_model,
    ".json": lambda buffer: Shards.model_validate_json(buffer.to_pybytes()),
}
_FULLY_READ_SUFFIXES = (".parquet", ".json")
# Hashing this much takes about a millisecond, which is negligible next to a request to S3.
_ALWAYS_VERIFIED_CACHE_BYTES = 8 * 2**20


class DamagedFileError(StoreError):
    """A stored file is missing or does not match its checksum."""

    @classmethod
    def from_fault(cls, store: ObjectStore, file: File, fault: Fault) -> Self:
        return cls(f"{store.get_url(file.path)} is {fault}; `msdmine verify` gives the remedy")


@dataclass(frozen=True)
class FileWriter:
    """Saves files under `data/RUN_ID`, where the run's lease protects them from `gc`."""

    store: ObjectStore
    run_id: str

    def save(self, label: str, value: Any, *, memory_mapped: bool = False) -> File:
        """Save a Ragged, a table (as Parquet unless `memory_mapped`) or any storable value."""
        if isinstance(value, Ragged):
            suffix, data = "stream", codecs.encode_stream(value)
        elif isinstance(value, pa.Table) and memory_mapped:
            suffix, data = "arrow", codecs.encode_arrow(value)
        elif isinstance(value, pa.Table):
            suffix, data = "parquet", codecs.encode_parquet(value)
        elif isinstance(value, Record):
            suffix, data = "json", value.model_dump_json().encode()
        else:
            suffix, data = "model", codecs.encode_model(value)
        checksum = compute_checksum(data)
        stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in label[:40])
        file = File(
            path=f"data/{self.run_id}/{stem}-{checksum}.{suffix}", size=len(data), checksum=checksum
        )
        self.store.write(file.path, data)
        if not self.store.is_local:  # The run's next pass usually reads this file.
            cache.add_to_cache(checksum, data)
        return file

    def save_shard_list(self, shards: Sequence[Shard]) -> dict[str, File]:
        """Save both copies of the shard list, and return them by manifest role."""
        return {role: self.save(role, Shards(shards=tuple(shards))) for role in SHARD_LIST_ROLES}


def check_file(store: ObjectStore, file: File) -> Fault | None:
    """Read `file` from the store itself and return its fault, if any.

    A damaged copy in this machine's cache is evicted.
    """
    store = store.resolve_overlay(file.path)
    if not store.is_local:
        _load_from_cache(file, verify=True)
    return _find_fault(store.read(file.path), file, verify=True)


def load_file(store: ObjectStore, file: File) -> Any:
    """Return a saved value. Arrays are read-only memory maps of the file or of its cached copy.

    The size is always checked. So is the checksum, except for a memory-mapped file in a store
    without a `verification_scope`: a query reads only a few pages of such a file.
    """
    store = store.resolve_overlay(file.path)
    suffix, scope = PurePosixPath(file.path).suffix, store.verification_scope
    verified_files = set() if scope is None else _get_verified_files(scope)
    verify = suffix in _FULLY_READ_SUFFIXES or (scope is not None and file not in verified_files)
    buffer = (_load_local if store.is_local else _load_remote)(store, file, verify=verify)
    if verify:
        verified_files.add(file)
    try:
        return _DECODERS[suffix](buffer)
    except (pa.ArrowException, OSError, ValueError, LookupError) as error:
        if scope is None and not store.is_local:  # A large cached copy may be damaged.
            return load_file(store.with_verification(uuid.uuid4().hex), file)
        raise DamagedFileError.from_fault(store, file, "damaged") from error


# Consecutive tasks load the same few streams. A larger cache would keep their pages mapped.
load_file_cached = lru_cache(maxsize=8)(load_file)


@lru_cache(maxsize=4)
def _get_verified_files(scope: str) -> set[File]:
    """Return the mutable set of files that this process has verified in `scope`."""
    return set()


def _load_local(store: ObjectStore, file: File, *, verify: bool) -> pa.Buffer:
    buffer = _map_file(store.get_url(file.path))
    if fault := _find_fault(buffer, file, verify=verify):
        raise DamagedFileError.from_fault(store, file, fault)
    return buffer


def _load_remote(store: ObjectStore, file: File, *, verify: bool) -> pa.Buffer:
    buffer = _load_from_cache(file, verify=verify or file.size <= _ALWAYS_VERIFIED_CACHE_BYTES)
    if buffer is not None:
        return buffer
    data = store.read(file.path)
    if fault := _find_fault(data, file, verify=True):
        raise DamagedFileError.from_fault(store, file, fault)
    cache.add_to_cache(file.checksum, data)
    buffer = _load_from_cache(file, verify=False)
    return pa.py_buffer(data) if buffer is None else buffer


def _load_from_cache(file: File, *, verify: bool) -> pa.Buffer | None:
    """Map the cached copy of `file`. Return `None` if there is none, or evict it if damaged."""
    if (path := cache.find_cached_file(file.checksum)) is None:
        return None
    with suppress(StoreError):
        buffer = _map_file(str(path))
        if _find_fault(buffer, file, verify=verify) is None:
            return buffer
    cache.remove_from_cache(file.checksum)
    return None


def _map_file(path: str) -> pa.Buffer | None:
    with (
        translate_storage_errors("read", path),
        suppress(FileNotFoundError),
        pa.memory_map(path) as mapped,
    ):
        return mapped.read_buffer()
    return None


def _find_fault(data: Bytes | None, file: File, *, verify: bool) -> Fault | None:
    if data is None:
        return "missing"
    is_intact = len(data) == file.size and (not verify or compute_checksum(data) == file.checksum)
    return None if is_intact else "damaged"


@dataclass(frozen=True)
class FileReference:
    """A picklable reference to a file, for sending a large model to tasks."""

    store: ObjectStore
    file: File

    def load(self) -> Any:
        return load_file_cached(self.store, self.file)


class ShardStreams(StoredStreams):
    """A shard's streams, each loaded on first access."""

    def __init__(self, store: ObjectStore, shard: Shard) -> None:
        self.store = store
        self.shard = shard
        self.row_count = shard.rows

    def get_stream_key(self, name: str) -> str:
        return self.shard.streams[name].key

    def __getitem__(self, name: str) -> Ragged:
        return load_file_cached(self.store, self.shard.streams[name].file)

    def __contains__(self, name: object) -> bool:
        return name in self.shard.streams

    def __iter__(self) -> Iterator[str]:
        return iter(self.shard.streams)

    def __len__(self) -> int:
        return len(self.shard.streams)

    @property
    def identity(self) -> str:
        """An identifier of the shard that does not depend on its derived streams."""
        return self.shard.streams["chroma"].file.checksum
