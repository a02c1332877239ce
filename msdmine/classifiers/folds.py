"""Seeded, stratified samples and folds that keep each group, such as an artist, together.

`labels` is (n_tracks,) class indices or an (n_tracks, n_tags) mask.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from msdmine.core.dataset import hash_keys
from msdmine.core.ragged import Array


class TrackGroups(NamedTuple):
    """(n_tracks,) keys of the tracks that must stay on one side of a split.

    Attributes
    ----------
    groups
        Equal for the tracks of one artist, or of one value of another grouping column.
    recordings
        Equal for copies of one recording. A recording lies within one group.
    """

    groups: NDArray[np.uint64]
    recordings: NDArray[np.uint64]

    def take(self, tracks: Array) -> Self:
        """Select tracks by indices or mask."""
        return type(self)(self.groups[tracks], self.recordings[tracks])


def get_strata(labels: Array) -> Array:
    """Return each track's class index, or the index of its rarest tag."""
    if labels.ndim == 1:
        return labels
    rarest_first = np.argsort(labels.sum(axis=0), kind="stable")
    return rarest_first[labels[:, rarest_first].argmax(axis=1)]


def sample_balanced(labels: Array, priorities: Array, size: int) -> NDArray[np.bool_]:
    """Return the mask of at most `size` tracks, taken round-robin from the classes.

    Within a class, the tracks with the lowest `priorities` come first.
    """
    strata = get_strata(labels)
    order = np.lexsort([priorities, strata])
    ranks = np.empty(len(strata), np.int64)
    ranks[order] = np.arange(len(strata)) - np.searchsorted(strata[order], strata[order])
    mask = np.zeros(len(labels), bool)
    mask[np.lexsort([priorities, ranks])[:size]] = True
    return mask


def assign_folds(labels: Array, groups: NDArray[np.uint64], n_folds: int, seed: int) -> Array:
    """Return each track's fold index, which is the same for all tracks of a group.

    Groups are visited in a seeded order, roughly the largest first, and each joins the fold with
    the smallest fraction of its classes. The result does not depend on the order of the tracks.
    """
    group_keys, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    strata = get_strata(labels)
    class_sizes = np.bincount(strata)
    strata_by_group = np.split(
        strata[np.argsort(group_indices, kind="stable")], np.cumsum(sizes)[:-1]
    )
    class_counts = np.zeros((n_folds, len(class_sizes)))
    fold_sizes = np.zeros(n_folds)
    folds = np.empty(len(group_keys), np.int64)
    for group in np.lexsort([hash_keys(group_keys, seed), -np.log2(sizes).astype(int) // 2]):
        classes = strata_by_group[group]
        costs = (class_counts[:, classes] / class_sizes[classes] ** 2).sum(axis=1)
        fold = folds[group] = np.lexsort([fold_sizes, costs.round(15)])[0]
        np.add.at(class_counts[fold], classes, 1)
        fold_sizes[fold] += len(classes)
    return folds[group_indices]
