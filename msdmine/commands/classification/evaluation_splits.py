"""The training and test sets of `evaluate classify`, and the protocol that describes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msdmine.commands.classification import training_data
from msdmine.core.formatting import format_count
from msdmine.errors import InputError, UsageError
from msdmine.evaluation.splits import Mask, count_shared_groups, split_by_group, split_by_name
from msdmine.runtime.context import QueryContext
from msdmine.runtime.labels import Labels
from msdmine.runtime.track_groups import Grouping

_MAX_NAMED_FOLDS = 100


class Split(NamedTuple):
    """One fold of one repetition. The masks are over the track table."""

    repeat: int
    fold: int
    train_mask: Mask
    test_mask: Mask


def read_fold_column(context: QueryContext, name: str) -> Labels:
    folds = Labels.from_column(context, name)
    if folds.has_tags or not 2 <= len(folds.classes) <= _MAX_NAMED_FOLDS:
        raise UsageError(
            f"--folds {name} needs a column with one value per track and 2 to "
            f"{_MAX_NAMED_FOLDS} distinct values"
        )
    return folds


def create_splits(
    context: QueryContext,
    labels: Labels,
    grouping: Grouping,
    folds: int | str,
    *,
    repeats: int,
    seed: int,
) -> list[Split]:
    """Split the labeled tracks into a number of `folds`, or by the column that `folds` names."""
    mask, (groups, recordings), splits = labels.labeled_mask, grouping.keys, []
    for repeat in range(repeats):
        if isinstance(folds, str):
            column = read_fold_column(context, folds).filter_tracks(mask)
            fold_masks = split_by_name(column.to_targets(), column.classes)
        else:
            fold_masks = split_by_group(labels.to_targets(), groups[mask], folds, seed + repeat)
        for fold, fold_mask in enumerate(fold_masks):
            test_mask = mask.copy()
            test_mask[mask] = fold_mask
            # A fold column may put copies of one recording on both sides.
            train_mask = mask & ~np.isin(recordings, recordings[test_mask])
            if len(labels.filter_tracks(train_mask).classes) < 2:
                raise InputError(
                    "a fold leaves fewer than two classes or values for training; add tracks "
                    f"with other values of {grouping.column}, or split by recording with "
                    "--group track_id"
                )
            splits.append(Split(repeat, fold, train_mask, test_mask))
    return splits


def check_class_coverage(
    context: QueryContext, labels: Labels, splits: Sequence[Split], label: str
) -> None:
    """Warn about classes that lie entirely in a test set, which every method scores 0 on."""
    tested, untrained = set(), set()
    for split in splits:
        classes = set(labels.filter_tracks(split.test_mask).classes)
        tested |= classes
        untrained |= classes - set(labels.filter_tracks(split.train_mask).classes)
    if untrained == tested:
        raise InputError(
            f"every tested value of {label} occurs in a single fold, so none can be predicted; "
            "choose other --folds, or split by recording with --group track_id"
        )
    if untrained:
        context.add_warning(
            f"{len(untrained):,} of {len(tested):,} classes, such as {min(map(str, untrained))}, "
            "cannot be predicted without tracks outside their test fold, which lowers the metrics"
        )


def describe_splits(
    context: QueryContext,
    labels: Labels,
    grouping: Grouping,
    splits: Sequence[Split],
    folds: int | str,
    *,
    has_split_inner_group: bool,
) -> list[str]:
    """Return the protocol's sentences about `splits`, and warn if they overestimate accuracy."""
    mask, repeats = labels.labeled_mask, splits[-1].repeat + 1
    fold_count, unit = len(splits) // repeats, training_data.get_split_unit(grouping, mask)
    caveats = training_data.describe_missing_groups(grouping, mask)
    if has_split_inner_group:
        caveats.append(
            f"To choose hyperparameters, a value of {unit} that could not be held out was split "
            "by recording within the training tracks."
        )
    if isinstance(folds, str):
        scheme = f"The {'folds' if fold_count > 1 else 'split'} in the column {folds}"
        caveats += _describe_overlap(context, mask, grouping, splits)
    elif caveats:
        scheme = f"{fold_count} folds, grouped by {unit}"
    else:
        scheme = f"{fold_count} folds that share no {unit}"
    seeds = f", with {repeats} seeds" if repeats > 1 else ""
    return [f"{scheme}{seeds}; hyperparameters chosen within the training tracks.", *caveats]


def _describe_overlap(
    context: QueryContext, mask: Mask, grouping: Grouping, splits: Sequence[Split]
) -> list[str]:
    sentences = []
    pairs = [(split.train_mask, split.test_mask) for split in splits]
    if shared_count := count_shared_groups(grouping.keys.groups, pairs):
        overlap = f"share {format_count(shared_count, 'value')} of {grouping.column}"
        sentences.append(f"The training and test sets {overlap}.")
        context.add_warning(f"the training and test sets {overlap}; accuracy will be overestimated")
    is_excluded = np.any(
        [mask & ~train_mask & ~test_mask for train_mask, test_mask in pairs], axis=0
    )
    if excluded_count := np.count_nonzero(is_excluded):
        copies = format_count(excluded_count, "copy", "copies")
        sentences.append(f"Training excluded {copies} of test recordings.")
    return sentences
