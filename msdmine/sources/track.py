"""The result of reading one MSD song or audio file."""

from dataclasses import dataclass
from typing import Any

from msdmine.core.ragged import Array


@dataclass(frozen=True)
class Track:
    """A track's row of the track table, and its arrays.

    `columns` holds plain Python values, with `None` for what is unknown. Every track of one kind
    has the same streams, of the same widths and dtypes; they are finite but may be empty.
    `audio_digest` is set only by the audio reader.
    """

    columns: dict[str, Any]
    streams: dict[str, Array]
    audio_digest: int | None = None
