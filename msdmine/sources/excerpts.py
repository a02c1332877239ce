"""A time span of an audio file as a source of its own, which is what a cue sheet's track is.

The span takes the place of an archive member's name, as a W3C media fragment: `#t=4,8`.
"""

import re
from typing import Any, BinaryIO, NamedTuple

import xxhash

_FRAGMENT = re.compile(rb"#t=(\d+(?:\.\d+)?)(?:,(\d+(?:\.\d+)?))?")


class Span(NamedTuple):
    """Times in seconds. `end_s` is `None` for the end of the file."""

    start_s: float
    end_s: float | None

    @property
    def fragment(self) -> str:
        """Six decimals identify a sample at every sample rate."""
        times = (f"{time:.6f}".rstrip("0").rstrip(".") for time in self if time is not None)
        return f"#t={','.join(times)}"

    def derive_digest(self, digest: int) -> int:
        """Return the digest of this span of the file or the audio that has `digest`."""
        return xxhash.xxh3_64_intdigest(self.fragment.encode(), digest)


def parse_span(member: bytes | None) -> Span | None:
    """Invert `Span.fragment`. Return `None` for a whole file and for a member of an archive."""
    if not (match := _FRAGMENT.fullmatch(member or b"")):
        return None
    return Span(float(match[1]), float(match[2]) if match[2] else None)


class Excerpt:
    """A file of which the decoder yields only `span`. Reads return the whole file's bytes."""

    def __init__(self, file: BinaryIO, span: Span, whole_file_digest: int) -> None:
        self.file = file
        self.span = span
        self.file_digest = span.derive_digest(whole_file_digest)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)
