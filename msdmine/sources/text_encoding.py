"""Decoding of tags and cue sheets whose encoding is not stated, or is stated wrongly."""

DEFAULT_ENCODING = "cp1252"

# Windows-1252 has punctuation where Latin-1 has control characters, and leaves five undefined.
_WINDOWS_PUNCTUATION = {
    byte: bytes([byte]).decode("cp1252", "ignore") for byte in range(0x80, 0xA0)
}


def decode_legacy_text(data: bytes, encoding: str) -> str:
    """Decode `data` as UTF-8 if it is valid, since many taggers mislabel it, else as `encoding`."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return data.decode(encoding, "ignore")  # ID3v1 can truncate inside a character.
    # A short text in a double-byte code page can be valid UTF-8 of two-byte characters.
    is_double_byte = len(b"\xb0\xa1\x88\xa1".decode(encoding, "replace")) < 4
    if is_double_byte and max(text, default="") < "\u0800":
        return data.decode(encoding, "ignore")
    return text


def restore_windows_punctuation(text: str) -> str:
    """Repair Windows-1252 text that a tagger converted to Unicode as if it were Latin-1."""
    return text.translate(_WINDOWS_PUNCTUATION)
