"""The correspondence between the entries of a stored index and the current track table."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from msdmine.core.arrow import to_numpy
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.runtime.context import QueryContext
from msdmine.store.snapshot import Snapshot


def get_track_identities(snapshot: Snapshot) -> NDArray[np.uint64]:
    """Return the (n_tracks, 2) key and content digest of each track, for an index to store."""
    return np.column_stack([snapshot.keys, to_numpy(snapshot.tracks["_content"])])


@dataclass(frozen=True)
class RowMapping:
    """Translate between index entries and track table rows, which diverge as tracks change.

    Attributes
    ----------
    track_rows
        (n_entries,) row of each entry, or -1 if its track was removed or its audio changed.
    entries
        (n_tracks,) entry of each row, or -1 if the track is new or changed.

    Both are `None` while the index has exactly the table's tracks in the table's order.
    """

    track_rows: NDArray[np.int64] | None = None
    entries: NDArray[np.int64] | None = None

    @classmethod
    def from_keys(cls, snapshot: Snapshot, keys: Array, contents: Array | None = None) -> Self:
        """Match (n_entries,) track `keys`, and their content digests if the index stores them."""
        current_contents = to_numpy(snapshot.tracks["_content"])
        if np.array_equal(keys, snapshot.keys) and (
            contents is None or np.array_equal(contents, current_contents)
        ):
            return cls()
        rows = snapshot.find_rows(keys)
        if contents is not None and len(snapshot):
            rows[current_contents[rows] != contents] = -1
        entries = np.full(len(snapshot), -1)
        entries[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
        return cls(rows, entries)

    @classmethod
    def from_identities(cls, snapshot: Snapshot, identities: Array) -> Self:
        """Match an earlier result of `get_track_identities`."""
        return cls.from_keys(snapshot, identities[:, 0], identities[:, 1])

    def exclude_tracks(self, track_mask: Array) -> Self:
        """Return a mapping in which the tracks of `track_mask` have no entry."""
        if not track_mask.any():
            return self
        all_rows = np.arange(len(track_mask))
        rows = all_rows if self.track_rows is None else self.track_rows
        entries = np.where(track_mask, -1, self.to_entries(all_rows))
        return type(self)(np.where(track_mask[rows], -1, rows), entries)

    @property
    def unindexed_count(self) -> int:
        return 0 if self.entries is None else int(np.count_nonzero(self.entries < 0))

    def to_track_rows(self, entries: Array) -> Array:
        return entries if self.track_rows is None else self.track_rows[entries]

    def to_entries(self, track_rows: Array) -> Array:
        return track_rows if self.entries is None else self.entries[track_rows]

    def to_entry_mask(self, track_mask: Array | None) -> Array | None:
        """Convert a track mask to a mask of valid entries. `None` selects everything in both."""
        if self.track_rows is None:
            return track_mask
        mask = self.track_rows >= 0
        if track_mask is not None:
            mask[mask] = track_mask[self.track_rows[mask]]
        return None if mask.all() else mask

    def warn_if_incomplete(
        self, context: QueryContext, build_command: str, *, excluded_count: int = 0
    ) -> None:
        """Warn about unindexed tracks, apart from `excluded_count` that cannot be indexed."""
        if (count := self.unindexed_count - excluded_count) > 0:
            tracks = format_count(count, "new or changed track")
            context.add_warning(f"the index lacks {tracks}; run `{build_command}`")
