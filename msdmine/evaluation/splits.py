"""Test masks of cross-validation splits."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from msdmine.classifiers.folds import assign_folds
from msdmine.core.ragged import Array

type Mask = NDArray[np.bool_]


def split_by_group(
    labels: Array, groups: NDArray[np.uint64], n_folds: int, seed: int
) -> list[Mask]:
    """Return the test masks of at most `n_folds` stratified folds that share no group."""
    folds = assign_folds(labels, groups, n_folds, seed)
    return [folds == fold for fold in np.unique(folds)]


def split_by_name(folds: Array, fold_names: Sequence[object]) -> list[Mask]:
    """Return a test mask for each fold index, or only for the fold named "test" if one exists."""
    test_folds = [fold for fold, name in enumerate(fold_names) if str(name).casefold() == "test"]
    return [folds == fold for fold in test_folds or range(len(fold_names))]


def count_shared_groups(groups: Array, splits: Sequence[tuple[Mask, Mask]]) -> int:
    """Count the groups that occur on both sides of any (training mask, test mask) pair."""
    shared = [np.intersect1d(groups[train], groups[test]) for train, test in splits]
    return len(np.unique(np.concatenate(shared)))
