"""Checkpoints: completed work that no snapshot references yet, which a resumed run skips."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial

from pydantic import AwareDatetime, Field, ValidationError

from msdmine.io.object_store import ObjectStore
from msdmine.store.manifest import File, Record, Shard

RETENTION = timedelta(days=7)

# A run stops reusing a checkpoint a day before gc may delete its files.
_MAX_REUSE_AGE = RETENTION - timedelta(days=1)
_DIRECTORY = "receipts"
_FILE_NAME = re.compile(r"[0-9a-f]{32}\.json")


class Checkpoint(Record):
    created: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    file: File
    shards: tuple[Shard, ...] = ()

    @property
    def age(self) -> timedelta:
        return datetime.now(UTC) - self.created

    def list_files(self) -> list[File]:
        streams = (stream for shard in self.shards for stream in shard.streams.values())
        return [self.file, *(stream.file for stream in streams)]


def write_checkpoint(store: ObjectStore, key: str, checkpoint: Checkpoint) -> None:
    """Store `checkpoint` under `key`, which is a result of `compute_cache_key`."""
    store.write(_get_path(key), checkpoint.model_dump_json().encode())


def read_checkpoint(store: ObjectStore, key: str) -> Checkpoint | None:
    """Return `None` for a missing or invalid checkpoint, whose work is then repeated."""
    try:
        return Checkpoint.model_validate_json(store.read(_get_path(key)) or b"")
    except ValidationError:
        return None


def read_checkpoints(store: ObjectStore) -> dict[str, Checkpoint | None]:
    """Return the result of `read_checkpoint` for every key."""
    keys = sorted(list_checkpoint_keys(store))
    return dict(zip(keys, store.map_requests(partial(read_checkpoint, store), keys), strict=True))


def list_checkpoint_keys(store: ObjectStore) -> set[str]:
    names = filter(_FILE_NAME.fullmatch, store.list_names(_DIRECTORY))
    return {name.removesuffix(".json") for name in names}


def delete_checkpoints(store: ObjectStore, keys: Iterable[str]) -> None:
    store.delete(map(_get_path, keys))


def _get_path(key: str) -> str:
    return f"{_DIRECTORY}/{key}.json"


class CheckpointStore:
    """The checkpoints available to one run. `used_keys` are those to delete after its commit."""

    def __init__(self, store: ObjectStore) -> None:
        self.store = store
        self.used_keys: set[str] = set()
        self._existing_keys = list_checkpoint_keys(store)
        self._sizes_by_directory: dict[str, dict[str, int]] = {}

    def find(self, key: str) -> Checkpoint | None:
        """Return an earlier run's checkpoint if it is recent and all its files exist."""
        self.used_keys.add(key)
        checkpoint = read_checkpoint(self.store, key) if key in self._existing_keys else None
        if checkpoint is None or checkpoint.age >= _MAX_REUSE_AGE:
            return None
        return checkpoint if all(map(self._has_file, checkpoint.list_files())) else None

    def find_or_compute(
        self, keys: list[str], compute: Callable[[list[int]], list[Checkpoint]]
    ) -> list[Checkpoint]:
        """Return a checkpoint per key. `compute` receives the indices of the missing ones."""
        existing = self.store.map_requests(self.find, keys)
        missing = [index for index, checkpoint in enumerate(existing) if checkpoint is None]
        computed = dict(zip(missing, compute(missing), strict=True)) if missing else {}
        return [checkpoint or computed[index] for index, checkpoint in enumerate(existing)]

    def _has_file(self, file: File) -> bool:
        directory = file.path.rpartition("/")[0]
        if directory not in self._sizes_by_directory:
            self._sizes_by_directory[directory] = self.store.list_sizes(directory)
        return self._sizes_by_directory[directory].get(file.path) == file.size
