"""The tracks that an M3U file can list: whole audio files that a player can open."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from enum import IntEnum

import numpy as np
import pyarrow as pa

from msdmine.core.arrow import from_numpy, to_numpy
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.io.locations import from_printable, is_local
from msdmine.store.snapshot import Snapshot

_ENTRY_COLUMNS = ("artist", "title", "duration")


class Playability(IntEnum):
    PLAYABLE = 0
    UNAVAILABLE = 1
    NOT_A_FILE = 2
    REMOTE = 3
    NO_AUDIO = 4


_OMISSION_REASONS = {
    Playability.UNAVAILABLE: "whose file is missing or rejected; see source_status",
    Playability.NOT_A_FILE: "inside an archive or defined by a cue sheet",
    Playability.REMOTE: "in object storage, which players cannot open",
    Playability.NO_AUDIO: "of the MSD, whose files contain no audio",
}


def get_playability(snapshot: Snapshot) -> Array:
    """Return the (n_tracks,) `Playability` codes according to the track table."""
    codes = np.zeros(len(snapshot), np.int8)
    codes[to_numpy(snapshot.tracks["_member"].is_valid())] = Playability.NOT_A_FILE
    codes[to_numpy(snapshot.tracks["source_status"].is_valid())] = Playability.UNAVAILABLE
    if not snapshot.has_audio:
        codes[:] = Playability.NO_AUDIO
    return codes


def check_source(source: str) -> Playability:
    """Return the `Playability` of a `source` value. A file can vanish after the last ingest."""
    if not is_local(source):
        is_http = source.startswith(("http://", "https://"))
        return Playability.PLAYABLE if is_http else Playability.REMOTE
    is_file = os.path.isfile(from_printable(source))  # noqa: PTH113
    return Playability.PLAYABLE if is_file else Playability.UNAVAILABLE


def warn_of_omissions(codes: Iterable[int], warn: Callable[[str], None]) -> None:
    """Call `warn` with the track count of each `Playability` code other than `PLAYABLE`."""
    counts = Counter(codes)
    for code, reason in _OMISSION_REASONS.items():
        if counts[code]:
            warn(f"the playlist omits {format_count(counts[code], 'track')} {reason}")


def select_playable_rows(
    snapshot: Snapshot, table: pa.Table, warn: Callable[[str], None]
) -> pa.Table:
    """Drop the result rows that a player cannot open, and add each track's name and duration."""
    if "source" not in table.column_names:
        return table
    table = table.filter(table["source"].is_valid())
    sources, playability = table["source"].to_pylist(), get_playability(snapshot)
    if "track_id" in table.column_names:
        rows = snapshot.find_rows_by_id([name or "" for name in table["track_id"].to_pylist()])
    else:
        # The path of a missing track may now hold another track, which then takes precedence.
        order = np.argsort(-playability, kind="stable")
        ordered_sources = snapshot.tracks["source"].take(from_numpy(order)).to_pylist()
        rows_by_source = dict(zip(ordered_sources, order.tolist(), strict=True))
        rows = np.array([rows_by_source.get(source, -1) for source in sources], np.int64)
    codes = [
        int(playability[row]) if row >= 0 and playability[row] else check_source(source)
        for row, source in zip(rows.tolist(), sources, strict=True)
    ]
    warn_of_omissions(codes, warn)
    for name in _ENTRY_COLUMNS:
        if name not in table.column_names:
            values = snapshot.tracks[name].take(from_numpy(rows, valid=rows >= 0))
            table = table.append_column(name, values)
    return table.filter(from_numpy(np.array(codes) == Playability.PLAYABLE))
