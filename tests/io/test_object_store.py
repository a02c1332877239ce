import errno
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from msdmine.errors import StoreError
from msdmine.io.object_store import ObjectStore


def create_concurrently(store, path, writer_count=6):
    barrier = Barrier(writer_count)

    def create_file(number):
        barrier.wait()
        return store.create(path, f"writer {number} ".encode() * 1000)

    with ThreadPoolExecutor(writer_count) as pool:
        return list(pool.map(create_file, range(writer_count)))


@pytest.mark.parametrize("has_links", [True, False])
def test_exactly_one_concurrent_writer_creates_the_file(tmp_path, monkeypatch, has_links):
    def fail_link(*_):
        raise OSError(errno.EPERM, "no hard links")

    if not has_links:
        monkeypatch.setattr(os, "link", fail_link)
    store = ObjectStore(str(tmp_path))
    for attempt in range(10):
        results = create_concurrently(store, f"race/{attempt}")
        assert sum(results) == 1
        assert store.read(f"race/{attempt}") == f"writer {results.index(True)} ".encode() * 1000
    assert store.list_names("race") == [str(attempt) for attempt in range(10)]


def test_retried_create_succeeds_on_its_own_file(tmp_path):
    store = ObjectStore(str(tmp_path))
    assert store.create("file", b"mine")
    assert store.create("file", b"mine")
    assert not store.create("file", b"theirs")


def test_failed_write_leaves_only_the_old_file(tmp_path):
    store = ObjectStore(str(tmp_path))
    store.write("file", b"old")
    with pytest.raises(StoreError, match="No space left"), store.open_for_write("file") as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}
