"""Corruption of a collection's files."""

from pathlib import Path

from msdmine.io.object_store import ObjectStore
from msdmine.store.snapshot import get_latest_snapshot_number, read_snapshot


def flip_bit(path: Path, offset: int | None = None) -> None:
    """Flip one bit at `offset` (default: the middle). Existing memory maps keep the old bytes."""
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if offset is None else offset] ^= 1
    path.unlink()
    path.write_bytes(data)


def find_stored_file(music, owner: str) -> Path:
    """Return the first file of the latest snapshot that belongs to `owner`."""
    store = ObjectStore(music.url)
    snapshot = read_snapshot(store, get_latest_snapshot_number(store))
    files = [file for name, file in snapshot.iter_files() if name == owner]
    return Path(music.url, files[0].path)
