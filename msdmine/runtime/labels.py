"""A column of the track table as classes, tags or numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from msdmine.core.arrow import to_numpy
from msdmine.core.ragged import Array
from msdmine.errors import UsageError
from msdmine.runtime.context import QueryContext
from msdmine.store.catalog import hash_track_ids


@dataclass(frozen=True)
class Labels:
    """(track, class) pairs. Strings that differ only in case or whitespace are one class.

    Attributes
    ----------
    classes
        The sorted class values, each in its most frequent spelling.
    rows, class_indices : (n_pairs,)
        Each pair's row of the track table, in ascending order, and its class.
    """

    classes: tuple[Any, ...]
    rows: NDArray[np.int64]
    class_indices: NDArray[np.int64]
    n_tracks: int
    has_tags: bool

    @classmethod
    def from_column(cls, context: QueryContext, name: str) -> Self:
        column = context.get_column(name).combine_chunks()
        has_tags = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
        rows = to_numpy(pc.list_parent_indices(column)) if has_tags else np.arange(len(column))
        values = column.flatten() if has_tags else column
        if pa.types.is_nested(values.type):
            raise UsageError(
                f"column {name!r} has type {column.type}; choose a column of strings or numbers"
            )
        classes, indices = _encode_values(values)
        rows, indices = rows[indices >= 0], indices[indices >= 0]
        if has_tags:  # A track may have two spellings of one tag.
            rows, indices = np.divmod(np.unique(rows * len(classes) + indices), len(classes) or 1)
        return cls(classes, rows, indices, len(column), has_tags)

    @property
    def counts(self) -> NDArray[np.int64]:
        """The number of tracks in each class."""
        return np.bincount(self.class_indices, minlength=len(self.classes))

    @property
    def labeled_mask(self) -> NDArray[np.bool_]:
        """The (n_tracks,) mask of the tracks that have a label."""
        return np.bincount(self.rows, minlength=self.n_tracks) > 0

    def to_targets(self) -> Array:
        """Return (n_labeled,) class indices, or an (n_labeled, n_tags) mask."""
        if not self.has_tags:
            return self.class_indices
        labeled_rows, indices = np.unique(self.rows, return_inverse=True)
        mask = np.zeros((len(labeled_rows), len(self.classes)), bool)
        mask[indices, self.class_indices] = True
        return mask

    def to_values(self) -> NDArray[np.float64]:
        """Return the (n_labeled,) labels as numbers. Raise `ValueError` if one is not numeric."""
        return np.array(self.classes, np.float64)[self.class_indices]

    def filter_finite(self) -> Self:
        """Keep the numeric labels that are finite."""
        return self._filter_pairs(np.isfinite(self.to_values()))

    def to_quantile_bins(self, bin_count: int) -> Self:
        """Replace numeric labels by at most `bin_count` classes of about equal size."""
        _, indices, counts = np.unique(self.to_values(), return_inverse=True, return_counts=True)
        bins = ((np.cumsum(counts) - counts / 2) * bin_count // len(indices)).astype(np.int64)
        classes, class_indices = np.unique(bins[indices], return_inverse=True)
        return replace(self, classes=tuple(classes.tolist()), class_indices=class_indices)

    def compute_digests(self) -> NDArray[np.uint64]:
        """Return a hash of each track's label that is independent of other tracks; 0 for none."""
        hashes = hash_track_ids([str(_fold_value(value)) for value in self.classes])
        digests = np.zeros(self.n_tracks, np.uint64)
        np.add.at(digests, self.rows, hashes[self.class_indices])
        return digests

    def filter_tracks(self, mask: NDArray[np.bool_]) -> Self:
        """Keep the labels of the tracks in the (n_tracks,) `mask`, and the classes that remain."""
        return self._filter_pairs(mask[self.rows])

    def filter_classes(self, max_classes: int, min_tracks: int) -> Self:
        """Keep the `max_classes` most frequent classes that have at least `min_tracks` tracks."""
        counts, class_mask = self.counts, np.zeros(len(self.classes), bool)
        class_mask[np.argsort(-counts, kind="stable")[:max_classes]] = True
        return self._filter_pairs((class_mask & (counts >= min_tracks))[self.class_indices])

    def align_classes(self, classes: Sequence[Any]) -> Self:
        """Renumber the classes so that `classes` come first, even those that have no track."""
        merged = {_fold_value(value): value for value in classes}
        merged |= {key: v for v in self.classes if (key := _fold_value(v)) not in merged}
        new_indices = {key: index for index, key in enumerate(merged)}
        indices = np.array([new_indices[_fold_value(value)] for value in self.classes], np.int64)
        return replace(self, classes=(*merged.values(),), class_indices=indices[self.class_indices])

    def truncate_classes(self, class_count: int) -> Self:
        """Keep the first `class_count` classes, even those that have no track."""
        mask = self.class_indices < class_count
        rows, indices = self.rows[mask], self.class_indices[mask]
        return replace(self, classes=self.classes[:class_count], rows=rows, class_indices=indices)

    def _filter_pairs(self, mask: NDArray[np.bool_]) -> Self:
        is_used = np.bincount(self.class_indices[mask], minlength=len(self.classes)) > 0
        classes = tuple(self.classes[index] for index in np.flatnonzero(is_used))
        indices = (np.cumsum(is_used) - 1)[self.class_indices[mask]]
        return replace(self, classes=classes, rows=self.rows[mask], class_indices=indices)


def encode_labels(context: QueryContext, name: str) -> NDArray[np.int64]:
    """Return each track's class index in column `name`, or -1. A list counts as its first item."""
    column = context.get_column(name).combine_chunks()
    if not pa.types.is_list(column.type):
        return _encode_values(column)[1]
    first_items, indices = pc.list_slice(column, 0, 1), np.full(len(column), -1)
    indices[to_numpy(first_items.value_parent_indices())] = _encode_values(first_items.flatten())[1]
    return indices


def _encode_values(values: pa.Array) -> tuple[tuple[Any, ...], NDArray[np.int64]]:
    """Return the distinct values and each value's index, which is -1 for null, NaN or blank."""
    if pa.types.is_temporal(values.type) or pa.types.is_decimal(values.type):
        values = values.cast(pa.string())
    encoded = values.dictionary_encode()
    spellings = encoded.dictionary.to_pylist()
    indices = to_numpy(encoded.indices.fill_null(len(spellings)))
    counts = np.bincount(indices, minlength=len(spellings))
    keys = list(map(_fold_value, spellings))
    preferred_spellings: dict[Any, Any] = {}
    for index in sorted(range(len(spellings)), key=lambda i: (-counts[i], spellings[i])):
        if keys[index] != "" and keys[index] == keys[index]:  # NaN differs from itself.
            preferred_spellings.setdefault(keys[index], spellings[index])
    class_indices = {key: index for index, key in enumerate(sorted(preferred_spellings))}
    classes = tuple(_normalize_whitespace(preferred_spellings[key]) for key in class_indices)
    return classes, np.array([*(class_indices.get(key, -1) for key in keys), -1])[indices]


def _normalize_whitespace(value: Any) -> Any:
    return " ".join(value.split()) if isinstance(value, str) else value


def _fold_value(value: Any) -> Any:
    return _normalize_whitespace(value).casefold() if isinstance(value, str) else value
