"""Parsing of the headers and tags that FFmpeg misinterprets."""

import re
import struct
from collections.abc import Callable
from typing import Literal

type ReadAt = Callable[[int, int], bytes]  # Called with an offset and a size.

_SIGNATURES_AFTER_ID3 = {
    "flac": rb"fLaC",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "ape": rb"MAC ",
    "tta": rb"TTA1",
}
_UNSTATED_SIZES = (0, 2**32 - 1)  # Written by an encoder that could not seek.
_APPENDED_TAGS = (b"LIST", b"id3 ", b"ID3", b"TAG", b"APETAGEX")
ID3V1_BYTES = 128
_APE_FOOTER = struct.Struct("<12xI4xI8x")  # Size of the items and the footer, flags.
_MAX_CHUNKS, _MAX_TRAILING_BYTES = 100, 1024
_MAX_HEADER_BYTES, _SCAN_BYTES = 2**22, 2**20
_ASF_HEADER_GUID = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_ENCRYPTION_GUIDS = (
    bytes.fromhex("fbb3112223bdd211b4b700a0c955fc6e"),
    bytes.fromhex("14e68a292226174cb935dae07ee9289c"),
)
# FairPlay, Audible and Common Encryption.
_ENCRYPTED_SAMPLE_ENTRY = re.compile(rb"stsd.{12}(drms|aavd|enca)", re.DOTALL)
_AUDIBLE_SIGNATURE = b"\x57\x90\x75\x36"
_FIRST_OGG_PAGE = b"OggS\0\2" + bytes(8)  # Version, flags and granule position.


def read_id3_size(read_at: ReadAt) -> int:
    """Return the size in bytes of the ID3v2 tag at the start of a file, or 0."""
    head = read_at(0, 10)
    if len(head) < 10 or not head.startswith(b"ID3"):
        return 0
    size = sum(byte << shift for byte, shift in zip(head[6:], (21, 14, 7, 0), strict=True))
    has_footer = bool(head[5] & 0x10)
    return 10 + size + 10 * has_footer


def find_trailing_tags(read_at: ReadAt, file_size: int) -> int:
    """Return the offset of the ID3v1 and APEv2 tags at the end of a file, or `file_size`."""
    end = file_size
    if end >= ID3V1_BYTES and read_at(end - ID3V1_BYTES, 3) == b"TAG":
        end -= ID3V1_BYTES
    footer = read_at(end - _APE_FOOTER.size, _APE_FOOTER.size)
    if len(footer) == _APE_FOOTER.size and footer.startswith(b"APETAGEX"):
        size, flags = _APE_FOOTER.unpack(footer)
        size += _APE_FOOTER.size * (flags >> 31)  # The top bit announces a header of that size.
        if size < end:
            end -= size
    return end


def detect_format_after_id3(read_at: ReadAt) -> str | None:
    """Return the format that follows an ID3v2 tag. FFmpeg assumes MP3 if the tag exceeds 1 MiB."""
    start = read_at(size, 4) if (size := read_id3_size(read_at)) else b""
    return next(
        (name for name, magic in _SIGNATURES_AFTER_ID3.items() if re.match(magic, start)), None
    )


def find_wav_size_defect(
    read_at: ReadAt, file_size: int
) -> Literal["unstated", "understated"] | None:
    """Return the defect, if any, of the size that a WAV header gives for the samples."""
    position = 12
    for _ in range(_MAX_CHUNKS if read_at(0, 4) == b"RIFF" else 0):
        name, size = struct.unpack("<4sI", read_at(position, 8).ljust(8, b"\0"))
        end = position + 8 + size
        if name == b"data":
            if size in _UNSTATED_SIZES:
                return "unstated"
            # Some writers omit the byte that pads an odd size.
            offsets = {end, end + size % 2}
            is_correct = any(_is_end_of_samples(read_at, offset, file_size) for offset in offsets)
            return None if is_correct else "understated"
        position = end + size % 2
    return None


def _is_end_of_samples(read_at: ReadAt, position: int, file_size: int) -> bool:
    """Return whether only a few bytes, a chunk, a tag or zero padding follow `position`."""
    remaining_size, rest = file_size - position, read_at(position, _MAX_TRAILING_BYTES)
    if remaining_size < _MAX_TRAILING_BYTES or rest.startswith(_APPENDED_TAGS):
        return True
    if (
        re.match(rb"(?!RIFF)[\w ]{4}", rest)
        and int.from_bytes(rest[4:8], "little") <= remaining_size - 8
    ):
        return True
    offsets = (position + remaining_size // 2, file_size - _MAX_TRAILING_BYTES)
    return not any(rest + b"".join(read_at(offset, _MAX_TRAILING_BYTES) for offset in offsets))


def is_protected(read_at: ReadAt) -> bool:
    """Return whether an MP4, ASF or Audible file declares that its audio is encrypted."""
    head = read_at(0, 24)
    if head.startswith(_ASF_HEADER_GUID):
        header = read_at(0, min(int.from_bytes(head[16:], "little"), _MAX_HEADER_BYTES))
        return any(guid in header for guid in _ASF_ENCRYPTION_GUIDS)
    position = 0
    for _ in range(_MAX_CHUNKS if head[4:8] == b"ftyp" else 0):
        size, name, large_size = struct.unpack(">I4sQ", read_at(position, 16).ljust(16, b"\0"))
        size = large_size if size == 1 else size
        if name == b"moov":
            movie = read_at(position, min(size, _MAX_HEADER_BYTES))
            return bool(_ENCRYPTED_SAMPLE_ENTRY.search(movie))
        position += size
    return head[4:8] == _AUDIBLE_SIGNATURE


def find_ogg_links(read_at: ReadAt, file_size: int) -> list[int]:
    """Return the offset of each link of a chained Ogg file (RFC 3533, section 4), from 0."""
    offsets, headers_end = [0], 0
    for start in range(0, file_size, _SCAN_BYTES):
        block = read_at(start, _SCAN_BYTES + len(_FIRST_OGG_PAGE) - 1)
        index = -1
        while (index := block.find(_FIRST_OGG_PAGE, index + 1)) >= 0:
            # The first pages of a link's multiplexed streams are adjacent.
            if start + index != headers_end and headers_end:
                offsets.append(start + index)
            page = read_at(start + index, 27 + 255).ljust(27, b"\0")
            headers_end = start + index + 27 + page[26] + sum(page[27 : 27 + page[26]])
    return offsets
