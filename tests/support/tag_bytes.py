"""ID3 and APE tags, written byte by byte from their specifications."""

import struct


def encode_synchsafe(value):
    return bytes(value >> shift & 0x7F for shift in (21, 14, 7, 0))


def build_id3v2(frames, version=3, *, frame_flags=0, is_unsynchronized=False):
    """Return a tag with `frames`, which maps frame ids to payloads."""
    body = b""
    for frame_id, data in frames.items():
        size = encode_synchsafe(len(data)) if version == 4 else len(data).to_bytes(version + 1)
        body += frame_id.encode() + size + frame_flags.to_bytes(2) * (version > 2) + data
    if is_unsynchronized:
        body = body.replace(b"\xff", b"\xff\0")
    return b"ID3" + bytes([version, 0, is_unsynchronized << 7]) + encode_synchsafe(len(body)) + body


def build_id3v1(title=b"", artist=b"", year=b"", track_number=0, genre=255):
    text = title.ljust(30, b"\0") + artist.ljust(60, b"\0") + year.ljust(33, b"\0")
    return b"TAG" + text + bytes([track_number, genre])


def build_ape(items):
    body = b"".join(
        struct.pack("<II", len(text.encode()), 0) + name.encode() + b"\0" + text.encode()
        for name, text in items.items()
    )
    return body + struct.pack("<8sIII12x", b"APETAGEX", 2000, len(body) + 32, len(items))
