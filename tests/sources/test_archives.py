import io
import tarfile
import zipfile

import numpy as np
import pytest

from msdmine.errors import BadFileError
from msdmine.sources.archives import CorruptStreamError, iter_members

MEMBERS = {f"{seed}.wav": np.random.default_rng(seed).bytes(300) for seed in range(3)}
SUFFIXES = ["tar", "tar.gz", "tar.bz2", "tar.xz", "zip"]


def build_archive(suffix):
    file = io.BytesIO()
    if suffix == "zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in MEMBERS.items():
                archive.writestr(zipfile.ZipInfo(name), data)
    else:
        with tarfile.open(fileobj=file, mode=f"w:{suffix[4:]}") as archive:
            for name, data in MEMBERS.items():
                header = tarfile.TarInfo(name)
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))
    return file.getvalue()


def read_members(data, suffix):
    members = {}
    for name, opener in iter_members(io.BytesIO(data), f"archive.{suffix}"):
        with opener() as file:
            members[name] = file.read()
    return members


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_intact_archive_yields_every_member(suffix):
    assert read_members(build_archive(suffix), suffix) == MEMBERS


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_truncation_is_reported(suffix):
    data = build_archive(suffix)
    content_size = 1024 * len(MEMBERS) if suffix == "tar" else len(data) - 1
    for size in [*range(0, content_size, 64), content_size]:
        with pytest.raises(BadFileError, match="archive is damaged"):
            read_members(data[:size], suffix)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_bit_flip_is_reported_or_harmless(suffix):
    data, error_count = build_archive(suffix), 0
    # An uncompressed tar archive has checksums only for its headers.
    offsets = range(1024, 1536) if suffix == "tar" else range(len(data))
    for offset in offsets:
        damaged = bytearray(data)
        damaged[offset] ^= 1 << offset % 8
        try:
            assert read_members(damaged, suffix) == MEMBERS, offset
        except BadFileError:
            error_count += 1
    assert error_count > len(offsets) / 2


def test_zeroed_tar_header_is_reported():
    data = bytearray(build_archive("tar"))
    data[1024:1536] = bytes(512)
    with pytest.raises(BadFileError, match="data follows the end-of-archive marker"):
        read_members(data, "tar")


def test_only_a_wrong_checksum_invalidates_earlier_members():
    data = build_archive("tar.gz")
    with pytest.raises(CorruptStreamError, match="CRC check failed"):
        read_members(data[:-8] + bytes(4) + data[-4:], "tar.gz")
    for damaged in (data[:-8], data + b"trailing bytes"):
        with pytest.raises(BadFileError) as raised:
            read_members(damaged, "tar.gz")
        assert raised.type is BadFileError
