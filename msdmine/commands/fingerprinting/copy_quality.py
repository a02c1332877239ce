"""The choice of the best track in a group of copies, and of the files that are spare."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msdmine.core.arrow import from_numpy, to_numpy
from msdmine.core.ragged import Array
from msdmine.store.catalog import format_source
from msdmine.store.column_ownership import get_file_column_types
from msdmine.store.snapshot import Snapshot
from msdmine.store.source_index import join_track_rows, read_source_index

ENCODING_COLUMNS = ("codec", "bit_rate")

# FFmpeg's names. They are listed because a query does not import PyAV.
_LOSSLESS_CODEC_PREFIXES = (
    *("pcm_s", "pcm_u", "pcm_f", "dsd_", "flac", "alac", "ape", "wavpack", "tta", "tak"),
    *("shorten", "wmalossless", "mp4als", "mlp", "truehd"),
)
# A complete copy may be shorter than the longest by the smaller of these: padding, or silence.
_MAX_MISSING_S, _MAX_MISSING_FRACTION = 2.0, 0.02


class SourceFile(NamedTuple):
    """`size` in bytes, and `inode`. Both are `None` for what cannot be deleted by itself."""

    size: int | None = None
    inode: int | None = None


def list_encoding_columns(snapshot: Snapshot) -> list[str]:
    """Return the `ENCODING_COLUMNS` that come from the files, not from an attached table."""
    names = get_file_column_types(snapshot).keys() & set(snapshot.tracks.column_names)
    return [name for name in ENCODING_COLUMNS if name in names]


def read_encodings(snapshot: Snapshot, rows: Sequence[int]) -> dict[int, dict[str, Any]]:
    """Return the `ENCODING_COLUMNS` of each of `rows`, with `None` for an unknown value."""
    records = snapshot.get_records(list(rows), ["track_id", *list_encoding_columns(snapshot)])
    return {
        row: {name: record.get(name) for name in ENCODING_COLUMNS}
        for row, record in zip(rows, records, strict=True)
    }


def select_best_copies(
    snapshot: Snapshot, groups: Sequence[Sequence[int]], durations_s: Array
) -> list[int]:
    """Return the best row of each group: complete, then lossless, then of the highest bit rate.

    Ties are resolved by duration and by key, so the result is independent of the order of tracks.
    """
    encodings = read_encodings(snapshot, [row for group in groups for row in group])

    def get_sort_key(row: int) -> tuple[bool, int, int, int]:
        codec, bit_rate = (encodings[row][name] for name in ENCODING_COLUMNS)
        is_lossy = not (codec or "").startswith(_LOSSLESS_CODEC_PREFIXES)
        return is_lossy, -(bit_rate or 0), -round(durations_s[row]), int(snapshot.keys[row])

    best_rows = []
    for group in groups:
        longest_s = max(durations_s[row] for row in group)
        min_duration_s = longest_s - min(_MAX_MISSING_S, _MAX_MISSING_FRACTION * longest_s)
        complete_rows = [row for row in group if durations_s[row] >= min_duration_s]
        best_rows.append(min(complete_rows, key=get_sort_key))
    return best_rows


def read_source_files(snapshot: Snapshot, rows: Sequence[int]) -> dict[str, SourceFile]:
    """Return, by `source`, the audio files that each hold exactly one of the tracks at `rows`."""
    if not snapshot.has_audio:  # An MSD file may hold many songs.
        return {}
    entries = join_track_rows(read_source_index(snapshot), snapshot.tracks)
    entries = entries.filter(from_numpy(np.isin(to_numpy(entries["row"]), rows)))
    return {
        format_source(entry["path"], None): SourceFile(entry["size"], entry["inode"])
        for entry in entries.select(["path", "member", "size", "inode"]).to_pylist()
        if entry["member"] is None
    }
