"""Single-pass reading of tar and zip archives. A member's name is never used as a path."""

import bz2
import errno
import gzip
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import IO, Any, BinaryIO, Self, cast

from msdmine.errors import BadFileError
from msdmine.sources.formats import is_archive, is_source_file

MAX_MEMBER_BYTES = 4 * 2**30

_MAX_IN_MEMORY_BYTES = 64 * 2**20
_BLOCK_BYTES = 2**20
_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[BinaryIO], Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\0",): lzma.open,
    (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"): zstd.open,  # pzstd starts with a skippable frame.
}
_ZIP_ENTRY_SIGNATURE = b"PK\x01\x02"

type Opener = Callable[[], AbstractContextManager[BinaryIO]]


class CorruptStreamError(BadFileError):
    """A compressed tar archive failed its integrity check, so any member may be corrupt."""


def iter_members(file: BinaryIO, name: str) -> Iterator[tuple[str, Opener]]:
    """Yield the name of each song or audio file in an archive, and an opener for it.

    An opener is valid until the next member is requested.

    Raises
    ------
    BadFileError
        If the archive is damaged or truncated, possibly after some members. If the iterator ends
        without an error, it has yielded every member.
    """
    with _translate_archive_errors():
        yield from _iter_zip(file) if name.lower().endswith(".zip") else _iter_tar(file)


def _iter_zip(file: BinaryIO) -> Iterator[tuple[str, Opener]]:
    first_error = None
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            try:
                _check_zip_entry(archive, entry)
            except BadFileError as error:
                first_error = first_error or error
                continue
            if _is_source_member(entry.filename):
                yield entry.filename, partial(_open_member, archive.open, entry, entry.file_size)
    if first_error:
        raise first_error


def _check_zip_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
    """Detect damage that would hide a member, since the central directory has no checksum."""
    with _translate_archive_errors(), suppress(RuntimeError):
        archive.open(entry).close()  # Compares the name with that in the member's own header.
        if _ZIP_ENTRY_SIGNATURE in entry.comment + entry.extra:
            raise zipfile.BadZipFile(f"the entry of {entry.filename!r} overlaps the next one")


def _iter_tar(file: BinaryIO) -> Iterator[tuple[str, Opener]]:
    stream = _TarStream(file)
    try:
        with tarfile.TarFile(fileobj=cast(Any, stream), tarinfo=_StrictTarInfo) as archive:
            while (member := archive.next()) is not None:
                cast(Any, archive).members.clear()  # It would retain a million headers.
                if member.isfile() and _is_source_member(member.name):
                    opener = partial(_open_member, archive.extractfile, member, member.size)
                    yield member.name.removeprefix("./"), opener
    except tarfile.TarError:
        stream.read_to_end()  # A corrupt stream can first appear as an invalid header.
        raise
    if stream.read_to_end():
        raise tarfile.ReadError("data follows the end-of-archive marker")


class _StrictTarInfo(tarfile.TarInfo):
    """Raises on an invalid or absent header, which `tarfile` treats as the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, cast(Any, tarfile).EOFHeaderError):
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from error


class _TarStream:
    """The decompressed bytes of a tar archive. After corruption, every read raises again."""

    def __init__(self, file: BinaryIO) -> None:
        head = file.read(16)
        file.seek(0)
        decompressors = (d for magic, d in _DECOMPRESSORS.items() if head.startswith(magic))
        self._stream = decompress(file) if (decompress := next(decompressors, None)) else file
        self._error: CorruptStreamError | None = None
        self.tell = self._stream.tell

    def read(self, size: int) -> bytes:
        return self._call_stream(self._stream.read, size)

    def seek(self, offset: int) -> int:
        return self._call_stream(self._stream.seek, offset)

    def seekable(self) -> bool:
        return True

    def read_to_end(self) -> bool:
        """Read the rest, which verifies the checksum. Return whether any byte is nonzero."""
        has_data = False
        while block := self.read(_BLOCK_BYTES):
            has_data = has_data or block.count(0) < len(block)
        return has_data

    def _call_stream(self, method: Callable[[int], Any], argument: int) -> Any:
        if self._error:
            raise self._error
        try:
            return method(argument)
        except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            if _is_io_error(error):
                raise
            if str(error).startswith("Not a gzipped file"):  # The checksum before it was valid.
                raise tarfile.ReadError("data follows the gzip stream") from error
            self._error = CorruptStreamError(
                f"the archive is damaged, so none of its members is used: {error}"
            )
            raise self._error from error


def _is_source_member(name: str) -> bool:
    return is_source_file(name) and not is_archive(name)


@contextmanager
def _open_member(extract: Callable[[Any], Any], member: Any, size: int) -> Iterator[BinaryIO]:
    """Copy a member to a seekable file. Neither format yields more than `size` bytes."""
    if size > MAX_MEMBER_BYTES:
        raise BadFileError(
            f"its unpacked size of {size / 2**30:.1f} GiB exceeds the limit of "
            f"{MAX_MEMBER_BYTES >> 30} GiB for an archive member; unpack it first"
        )
    copy: IO[bytes]
    with tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES) as copy:
        with _translate_archive_errors(), extract(member) as source:
            shutil.copyfileobj(source, copy, _BLOCK_BYTES)
        copy.seek(0)
        yield cast(BinaryIO, copy)


def _is_io_error(error: Exception) -> bool:
    """gzip and bz2 report damage without an errno, and a damaged offset gives EINVAL."""
    return getattr(error, "errno", None) not in (None, errno.EINVAL)


@contextmanager
def _translate_archive_errors() -> Iterator[None]:
    format_errors = (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        zstd.ZstdError,
        EOFError,
    )
    try:
        yield
    except BadFileError:
        raise
    except (*format_errors, OSError, ValueError) as error:
        if _is_io_error(error):
            raise
        detail = str(error).partition("\n")[0] or "unexpected end of data"
        raise BadFileError(f"the archive is damaged or truncated: {detail}") from error
    except RuntimeError as error:  # How zipfile reports a password or an unknown compression.
        reason = "it needs a password" if "password" in str(error) else error
        raise BadFileError(f"cannot unpack it: {reason}") from error
