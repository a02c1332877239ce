"""Extraction of ID3v2, ID3v1 and APE tags from a file. A malformed tag yields what precedes it."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

from msdmine.sources.audio.headers import ID3V1_BYTES, ReadAt, read_id3_size
from msdmine.sources.text_encoding import decode_legacy_text

_MAX_TEXT_BYTES, _MAX_TAG_BYTES, _MAX_ITEMS = 2**16, 2**26, 1000
_ID3V2_HEADER_BYTES = 10
# The frames that give a column, by their ID3v2.2 names.
_FRAME_IDS = {
    b"TT2": b"TIT2", b"TP1": b"TPE1", b"TP2": b"TPE2", b"TAL": b"TALB", b"TCO": b"TCON",
    b"TRK": b"TRCK", b"TPA": b"TPOS", b"TYE": b"TYER", b"TXX": b"TXXX",
}  # fmt: skip
_FRAME_IDS |= {frame_id: frame_id for frame_id in (*_FRAME_IDS.values(), b"TDRC")}
_APE_FOOTER = struct.Struct("<8s4xII12x")  # Signature, size of the items and footer, item count.


def find_id3v2_tag(read_at: ReadAt) -> int | None:
    """Return the offset of the ID3v2 tag at the start of a file, or inside WAV, AIFF or DSF."""
    head = read_at(0, 28)
    if head.startswith(b"ID3"):
        return 0
    if head.startswith(b"DSD "):
        return int.from_bytes(head[20:], "little") or None
    position = 12
    for _ in range(_MAX_ITEMS if head.startswith((b"RIFF", b"FORM")) else 0):
        header = read_at(position, 8)
        if header[:4].lower() == b"id3 ":
            return position + 8
        if len(header) < 8:
            break
        size = int.from_bytes(header[4:], "little" if head.startswith(b"RIFF") else "big")
        position += 8 + size + size % 2
    return None


def simplify_id3v2_tag(read_at: ReadAt, offset: int, encoding: str) -> bytes:
    """Rewrite the ID3v2 tag at `offset` as plain ID3v2.4 text frames.

    tinytag ignores unsynchronisation and frame flags, reads only the first of the genres in
    "(17)(13)", and cannot recognize UTF-8 that is declared as Latin-1.
    """
    frames = b""
    for frame_id, data in _iter_id3v2_frames(read_at, offset):
        if data[0] == 0:
            data = b"\3" + decode_legacy_text(data[1:], encoding).encode()
        if frame_id == b"TCON":
            data = _split_genre_references(data)
        frames += frame_id + _encode_synchsafe(len(data)) + b"\0\0" + data
    frames += bytes(_ID3V2_HEADER_BYTES)
    return b"ID3\4\0\0" + _encode_synchsafe(len(frames)) + frames


def read_id3v1_tag(read_at: ReadAt, file_size: int) -> bytes:
    """Return the ID3v1 tag, or no bytes. A tag of only zeros is empty, although 0 means Blues."""
    tag = read_at(file_size - ID3V1_BYTES, ID3V1_BYTES)
    return tag if tag.startswith(b"TAG") and tag[3:].strip(b"\0 ") else b""


def iter_ape_items(read_at: ReadAt, file_size: int) -> Iterator[tuple[str, bytes]]:
    """Yield the lower-case name and the value of each text item of an APEv1 or APEv2 tag."""
    end = file_size - ID3V1_BYTES * (read_at(file_size - ID3V1_BYTES, 3) == b"TAG")
    if lyrics := re.fullmatch(rb"(\d{6})LYRICS200", read_at(end - 15, 15)):
        end -= int(lyrics[1]) + 15
    footer = read_at(end - _APE_FOOTER.size, _APE_FOOTER.size).ljust(_APE_FOOTER.size)
    signature, tag_size, item_count = _APE_FOOTER.unpack(footer)
    position = end - tag_size
    for _ in range(min(item_count, _MAX_ITEMS) if signature == b"APETAGEX" else 0):
        if not (item := re.match(rb"(?s)(.{4})(.)...([ -~]+)\0", read_at(position, 264))):
            return
        size, is_text = int.from_bytes(item[1], "little"), not item[2][0] & 0b110
        if is_text and size <= _MAX_TEXT_BYTES:
            yield item[3].decode().lower(), read_at(position + item.end(), size)
        position += item.end() + size


def _iter_id3v2_frames(read_at: ReadAt, offset: int) -> Iterator[tuple[bytes, bytes]]:
    """Yield the ID3v2.4 name and the nonempty payload of each frame in `_FRAME_IDS`."""
    if not (end := read_id3_size(lambda start, size: read_at(offset + start, size))):
        return
    version, _, tag_flags = read_at(offset + 3, 3)
    is_unsynchronized, position, end = bool(tag_flags & 0x80), offset + 10, offset + end
    if is_unsynchronized and version < 4:  # It applies to the frame headers too.
        tag = read_at(position, min(end - position, _MAX_TAG_BYTES)).replace(b"\xff\0", b"\xff")
        read_at, position, end = lambda start, size: tag[start : start + size], 0, len(tag)
    if tag_flags & 0x40:  # An extended header.
        size_bytes = read_at(position, 4)
        position += _decode_synchsafe(size_bytes) + 4 * (version < 4)
    id_size, header_size = (3, 6) if version == 2 else (4, 10)
    for _ in range(_MAX_ITEMS):
        header = read_at(position, header_size)
        position += header_size
        if position > end or len(header) < header_size or not header[:3].isalnum():
            return
        size_bytes = header[id_size : 2 * id_size]
        is_synchsafe = version >= 4 and size_bytes.isascii()  # iTunes wrote plain integers.
        size = _decode_synchsafe(size_bytes) if is_synchsafe else int.from_bytes(size_bytes)
        if header[:id_size] in _FRAME_IDS and size <= min(end - position, _MAX_TEXT_BYTES):
            flags = header[9] if version > 2 else 0
            # The flags of ID3v2.4: grouping, compression, encryption, unsynchronisation, length.
            if version == 3:
                flags = (flags & 0x20) << 1 | (flags & 0xC0) >> 4 | flags >> 7
            elif version == 4:
                flags |= is_unsynchronized << 1
            if data := _unpack_frame(read_at(position, size), flags):
                yield _FRAME_IDS[header[:id_size]], data
        position += size


def _unpack_frame(data: bytes, flags: int) -> bytes:
    """Undo the ID3v2.4 format `flags` of a frame. An encrypted or corrupt one gives no bytes."""
    if flags & 0x02:
        data = data.replace(b"\xff\0", b"\xff")
    data = data[bool(flags & 0x40) + 4 * (flags & 0x01) :]
    if not flags & 0x0C:
        return data
    with suppress(zlib.error):
        return zlib.decompressobj().decompress(data, _MAX_TEXT_BYTES)
    return b""


def _split_genre_references(data: bytes) -> bytes:
    """Convert the "(17)(13)Text" of ID3v2.3 to the null-separated values of ID3v2.4."""
    text = data[1:].decode({1: "utf-16", 2: "utf-16-be"}.get(data[0], "utf-8"), "ignore")
    if not (references := re.match(r"(\((\d+|RX|CR)\))+", text)):
        return data
    names = {"RX": "Remix", "CR": "Cover", "255": ""}
    genres = [names.get(name, name) for name in re.findall(r"\w+", references[0])]
    return b"\3" + "\0".join(filter(None, [*genres, text[references.end() :]])).encode()


def _decode_synchsafe(data: bytes) -> int:
    return sum(byte << 7 * index for index, byte in enumerate(reversed(data)))


def _encode_synchsafe(value: int) -> bytes:
    return bytes(value >> shift & 0x7F for shift in (21, 14, 7, 0))
