"""The view of a file that FFmpeg and tinytag read."""

import io
from typing import BinaryIO


class FileAdapter:
    """A file wrapper that hides the file's name from FFmpeg and records I/O errors.

    FFmpeg treats a failed read as the end of the audio, which must not cause a reject. A damaged
    header can make it seek to an invalid offset, which must not cause an I/O error.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.size = file.seek(0, io.SEEK_END)
        self._file = file
        self._start = self._position = 0
        self._io_error: BaseException | None = None

    def select_range(self, start: int, stop: int) -> None:
        """Expose only the bytes of the file from `start` to `stop`, and rewind."""
        self._start, self.size, self._position = start, stop - start, 0

    def read(self, size: int) -> bytes:
        data = self.read_at(self._position, max(size, 0))
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if not 0 <= position < 2**63:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def read_at(self, position: int, size: int) -> bytes:
        if self._io_error or position >= self.size:
            return b""
        try:
            self._file.seek(self._start + max(position, 0))
            return self._file.read(min(size, self.size - max(position, 0)))
        except BaseException as error:  # An interrupt, too, would be lost inside FFmpeg.
            self._io_error = error
            return b""

    def raise_io_error(self) -> None:
        if self._io_error:
            raise self._io_error
