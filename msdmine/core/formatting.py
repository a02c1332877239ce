"""Formatting of values for messages, tables and playlists."""

import re
from collections.abc import Mapping
from typing import Any, SupportsInt

CONTROL_CHARACTERS = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]"


def to_single_line(text: str) -> str:
    """Replace line breaks, terminal escapes and bidirectional overrides with spaces."""
    return re.sub(CONTROL_CHARACTERS, " ", text)


def format_count(count: SupportsInt, singular: str, plural: str | None = None) -> str:
    """Return "1 track" or "2,048 tracks". `plural` defaults to `singular` with an "s"."""
    return f"{int(count):,} {singular if int(count) == 1 else plural or singular + 's'}"


def format_duration(seconds: float) -> str:
    """Return "M:SS", or "H:MM:SS" from one hour."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def format_track_name(track: Mapping[str, Any]) -> str:
    """Return "artist - title". The file name replaces a missing title."""
    title = track.get("title") or (track.get("source") or "").rpartition("/")[2]
    return " - ".join(filter(None, [track.get("artist"), title]))
