"""Selecting labeled tracks and fitting on them, for `train` and `evaluate classify`."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from msdmine.classifiers.fitting import TrainingResult, fit_classifier
from msdmine.classifiers.parameters import ClassifierParameters, RegressorParameters
from msdmine.classifiers.registry import CLASSIFIERS, REGRESSORS
from msdmine.classifiers.regressor import RegressionResult, fit_regressor
from msdmine.commands.classification.classifier_options import TrainingOptions
from msdmine.core.formatting import format_count
from msdmine.errors import InputError, UsageError
from msdmine.models.frames import has_sound
from msdmine.runtime.artifacts.classifier import list_computed_streams
from msdmine.runtime.context import QueryContext
from msdmine.runtime.labels import Labels
from msdmine.runtime.step_context import StepContext
from msdmine.runtime.track_groups import Grouping

_DEFAULT_MAX_CLASSES = 256
_DEFAULT_MAX_TAGS = 50


def read_labels(context: QueryContext, options: TrainingOptions) -> Labels:
    """Return the labels of the tracks that pass `options.where`."""
    mask = context.evaluate_filter(options.where)
    context.require_tracks(mask)
    labels = Labels.from_column(context, options.label).filter_tracks(mask)
    if options.task != "regression":
        return labels
    if not labels.has_tags:
        with suppress(ValueError, TypeError):
            return labels.filter_finite()
    example = "a list" if labels.has_tags else repr(labels.classes[-1])
    raise UsageError(
        f"regression needs one number per track, but {options.label} has values such as {example}; "
        "choose another --label, or --task classification"
    )


def select_classes(labels: Labels, options: TrainingOptions) -> Labels:
    """Apply `max_classes` and `min_tracks`. Raise `InputError` unless two values remain."""
    default_max_classes = _DEFAULT_MAX_TAGS if labels.has_tags else _DEFAULT_MAX_CLASSES
    max_classes, selected = options.max_classes or default_max_classes, labels
    if options.task != "regression":
        selected = labels.filter_classes(max_classes, options.min_tracks)
    if len(selected.classes) >= 2:
        return selected
    if len(labels.classes) >= 2:
        raise InputError(
            f"fewer than two values of {options.label} have "
            f"{format_count(options.min_tracks, 'track')}; lower --min-tracks"
        )
    values = f"only the value {labels.classes[0]!r}" if labels.classes else "no value"
    raise InputError(
        f"{options.label} has {values} among the usable tracks, and two are needed; add labels "
        "with `msdmine attach`, or choose another column with --label, such as folder"
    )


def drop_silent_tracks(context: StepContext, labels: Labels) -> Labels:
    """Return the labels of the tracks that have sound, and warn about the others."""
    labeled_mask = labels.labeled_mask
    nonsilent_mask = labeled_mask.copy()
    dataset = context.get_dataset(labeled_mask)
    nonsilent_mask[labeled_mask] = dataset.gather(has_sound, title="Finding silent tracks")
    if silent_count := labeled_mask.sum() - nonsilent_mask.sum():
        context.add_warning(f"excluded {format_count(silent_count, 'silent track')} with a label")
    return labels.filter_tracks(nonsilent_mask)


def select_usable_labels(context: StepContext, labels: Labels, options: TrainingOptions) -> Labels:
    """Drop silent tracks, then apply `select_classes`, and warn about what is excluded."""
    labels = drop_silent_tracks(context, labels)
    selected = select_classes(labels, options)
    if rare_count := len(labels.classes) - len(selected.classes):
        context.add_warning(
            f"excluded {format_count(rare_count, 'rare value')} of {options.label}; "
            "--max-classes and --min-tracks set the limits"
        )
    return selected


def materialize_streams(context: StepContext, methods: Iterable[str]) -> None:
    """Compute and store the streams that `methods` read, for the tracks that lack them."""
    for method in methods:
        for stream in list_computed_streams(method):
            context.materialize_stream(stream)


def fit_labels(
    context: StepContext,
    labels: Labels,
    grouping: Grouping,
    method: str,
    parameters: ClassifierParameters | RegressorParameters,
    *,
    predict_out_of_fold: bool = False,
) -> TrainingResult | RegressionResult:
    """Fit `method` on the tracks that have a label."""
    mask = labels.labeled_mask
    dataset, groups = context.get_dataset(mask), grouping.keys.take(mask)
    digests = context.snapshot.content_digests[mask] if predict_out_of_fold else None
    if isinstance(parameters, RegressorParameters):
        values, spec = labels.to_values(), REGRESSORS[method]
        return fit_regressor(dataset, values, groups, spec, parameters, digests=digests)
    dataset = dataset.with_labels(labels.to_targets())
    return fit_classifier(
        dataset, groups, labels.classes, CLASSIFIERS[method], parameters, digests=digests
    )


def get_split_unit(grouping: Grouping, mask: NDArray[np.bool_]) -> str:
    """Return what a split of the tracks in `mask` keeps together: a column name or "recording"."""
    is_grouped = grouping.column != "track_id" and grouping.has_value[mask].any()
    return grouping.column if is_grouped else "recording"


def describe_missing_groups(grouping: Grouping, mask: NDArray[np.bool_]) -> list[str]:
    """Return a protocol sentence about the tracks in `mask` that have no group, if any."""
    if not (missing_count := np.count_nonzero(mask & ~grouping.has_value)):
        return []
    return [
        f"The {grouping.column} of {missing_count:,} of {format_count(mask.sum(), 'track')} is "
        "unknown, so it may occur on both sides of a split."
    ]


def describe_filter(where: str | None) -> list[str]:
    """Return a protocol sentence that names the `--where` filter, if there is one."""
    return [f"Only tracks that pass `{where}` were used."] if where else []
