"""Removal of copies of one recording from a ranked list."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from msdmine.core.ragged import Array

type RecordingKeys = tuple[Hashable, ...]
"""The keys of one track. Two tracks that share a key are copies of one recording."""

type RecordingKeyReader = Callable[[Array], Sequence[RecordingKeys]]

RETRY_WIDTH_FACTOR = 4  # How much deeper to rank when removing copies leaves too few entries.


def select_distinct_recordings(
    ranked_keys: Iterable[RecordingKeys], excluded_keys: Iterable[Hashable] = ()
) -> list[int]:
    """Return the positions that share no key with an earlier selection or with `excluded_keys`."""
    seen_keys, positions = set(excluded_keys), []
    for position, keys in enumerate(ranked_keys):
        if seen_keys.isdisjoint(keys):
            seen_keys.update(keys)
            positions.append(position)
    return positions
