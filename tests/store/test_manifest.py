import json

import pytest

from msdmine.errors import StoreError
from msdmine.io.object_store import ObjectStore
from msdmine.store.manifest import (
    FORMAT,
    Artifact,
    DamagedManifestError,
    File,
    Manifest,
    create_manifest,
    get_manifest_path,
    list_snapshot_numbers,
    read_manifest,
)


@pytest.fixture
def store(tmp_path):
    return ObjectStore(str(tmp_path))


def test_deleted_snapshot_number_is_never_reused(store):
    assert all(create_manifest(store, Manifest(number=number)) for number in range(3))
    store.delete([get_manifest_path(1)])
    assert not create_manifest(store, Manifest(number=1))


def test_foreign_files_are_not_snapshots(store):
    create_manifest(store, Manifest())
    for name in ("2024.json", "00000007", "00000000.json.bak"):
        store.write(f"snapshots/{name}", b"{}")
    assert list_snapshot_numbers(store) == [0]


def test_newer_format_is_refused(store):
    create_manifest(store, Manifest(format=FORMAT + 1))
    with pytest.raises(StoreError, match=rf"format {FORMAT + 1}.*upgrade msdmine"):
        read_manifest(store, 0)


def test_file_outside_the_collection_is_refused(store):
    outside = {"path": "../x.arrow", "size": 1, "checksum": "0" * 32}
    document = {"format": 1, "number": 0, "files": {"catalog": outside}}
    store.write(get_manifest_path(0), json.dumps(document).encode())
    with pytest.raises(DamagedManifestError):
        read_manifest(store, 0)


def test_no_bit_flip_changes_a_manifest_silently(store, tmp_path):
    files = {"model": File(path="data/run/x.model", size=1, checksum="0" * 32)}
    artifact = Artifact(kind="k", name="é", key="", files=files, info={"score": 0.1})
    manifest = Manifest(track_count=3, artifacts=(artifact,))
    create_manifest(store, manifest)
    assert read_manifest(store, 0) == manifest
    path = tmp_path / get_manifest_path(0)
    data, error_count = path.read_bytes(), 0
    for offset, byte in enumerate(data):
        path.write_bytes(data[:offset] + bytes([byte ^ 1]) + data[offset + 1 :])
        try:
            assert read_manifest(store, 0) == manifest
        except StoreError:
            error_count += 1
    assert error_count > 0.9 * len(data)
