"""`evaluate classify --model`: score a stored model, and count the test tracks that it has seen."""

import time
from typing import Any

import numpy as np

from msdmine.classifiers.parameters import ClassifierParameters
from msdmine.commands.classification import training_data
from msdmine.commands.classification.classifier_options import TrainingOptions, format_flags
from msdmine.commands.classification.evaluation_report import (
    Candidate,
    ClassificationReport,
    EvaluationReport,
    Predictions,
    predict_classes,
)
from msdmine.commands.classification.regression_report import RegressionReport
from msdmine.core.formatting import format_count
from msdmine.errors import InputError, UsageError
from msdmine.runtime.artifacts.classifier import (
    CLASSIFIER,
    OUT_OF_FOLD_FILE,
    ClassifierArtifact,
    Predictor,
)
from msdmine.runtime.context import QueryContext
from msdmine.runtime.labels import Labels
from msdmine.runtime.missing_values import exclude_missing_values
from msdmine.runtime.step_context import StepContext
from msdmine.runtime.track_groups import Grouping

_ALLOWED_OPTIONS = {"model", "label", "where", "group", "predictions"}


def resolve_options[O: TrainingOptions](options: O, artifact: ClassifierArtifact) -> O:
    """Take the task, and by default the label, from the model. Refuse options that fit one."""
    changed = options.model_dump(exclude_defaults=True).keys() - _ALLOWED_OPTIONS
    if unused := sorted(changed - ({"task"} if options.task == artifact.info.task else set())):
        raise UsageError(f"--model scores a stored model, and does not use {format_flags(unused)}")
    label = options.label if "label" in options.model_fields_set else artifact.info.label
    return options.model_copy(update={"label": label, "task": artifact.info.task})


def read_labels(
    context: QueryContext, options: TrainingOptions, artifact: ClassifierArtifact
) -> Labels:
    """Return the test labels. Raise `InputError` unless the model can predict some of them."""
    labels, info = training_data.read_labels(context, options), artifact.info
    if not labels.classes:
        raise InputError(f"no selected track has a {options.label}; add labels, or change --where")
    if info.task == "regression":
        return labels
    if labels.has_tags != info.has_tags:
        expected = "a list of tags" if info.has_tags else "one class"
        raise InputError(
            f"model {artifact.name} predicts {expected} per track, unlike {options.label}; "
            "choose another --label"
        )
    if not labels.align_classes(info.classes).counts[: len(info.classes)].any():
        raise InputError(
            f"no value of {options.label} is a class of model {artifact.name}, such as "
            f"{info.classes[0]!r}; choose another --label"
        )
    return labels


def score_model(
    context: StepContext, artifact: ClassifierArtifact, labels: Labels, grouping: Grouping
) -> EvaluationReport:
    """Predict the labeled tracks with the full model, also those that it was trained on."""
    info, start_time = artifact.info, time.perf_counter()
    predictor = Predictor.from_artifact(context, artifact)
    labels = labels.filter_tracks(
        exclude_missing_values(context, predictor.streams, labels.labeled_mask)
    )
    labels = training_data.drop_silent_tracks(context, labels)
    if info.task == "classification":
        labels = _align_labels(context, labels, artifact)
    if not labels.labeled_mask.any():
        raise InputError("every selected track with a label is silent; change --where")
    training_data.materialize_streams(context, [info.method])
    mask, title = labels.labeled_mask, f"Testing {artifact.name}"
    report_type: type[EvaluationReport]
    if info.task == "regression":
        values = context.get_dataset(mask).gather(predictor.predict_values, title=title)
        median = info.baseline["value"]
        assert median is not None
        predictions = Predictions.from_values(np.flatnonzero(mask), values, median)
        report_type = RegressionReport
    else:
        predictions = predict_classes(
            context, predictor.predict_proba, info.classes, labels, mask, title=title
        )
        report_type = ClassificationReport
    stored = context.snapshot.find_artifact(CLASSIFIER.kind, artifact.name)
    balance = (
        stored.provenance.options.get("balance", True) if stored and stored.provenance else True
    )
    candidate = Candidate(info.method, ClassifierParameters(balance=balance))
    seconds = time.perf_counter() - start_time
    return report_type(candidate, labels, grouping.keys.groups, predictions, seconds)


def describe_overlap(
    context: QueryContext, artifact: ClassifierArtifact, labels: Labels, grouping: Grouping
) -> tuple[dict[str, Any], list[str]]:
    """Return the counts of test tracks that overlap the training set, and protocol sentences.

    `trained_tracks` counts training tracks and their copies, and `trained_group_tracks` all tracks
    that share a group with one. Both are `None` if the model has no record of its training tracks.
    """
    snapshot, mask, (groups, recordings) = context.snapshot, labels.labeled_mask, grouping.keys
    tracks = format_count(mask.sum(), "test track")
    sentences = [f"The stored model {artifact.name} was scored on {tracks}, without refitting."]
    if "examples" not in artifact.files:
        context.add_warning(f"model {artifact.name} may have been trained on the test tracks")
        sentences.append("It has no record of its training tracks, so any overlap is unknown.")
        return {"trained_tracks": None, "trained_group_tracks": None}, sentences
    examples = snapshot.load(artifact.files["examples"])
    # The examples include the silent tracks and rare classes that the fit excluded.
    is_fitted = np.ones(len(examples["tracks"]), bool)
    if OUT_OF_FOLD_FILE in artifact.files:
        fitted_digests = snapshot.load(artifact.files[OUT_OF_FOLD_FILE]).digests
        is_fitted = np.isin(examples["tracks"], fitted_digests)
    digests = examples["tracks"][is_fitted]
    is_training = np.isin(snapshot.content_digests, digests)
    training_groups = groups[is_training]
    if "groups" in examples:  # A group's key is a digest of its value, in any collection.
        training_groups = np.union1d(training_groups, examples["groups"][is_fitted])
    track_count = int((mask & np.isin(recordings, recordings[is_training])).sum())
    group_count = int((mask & np.isin(groups, training_groups)).sum())
    unit = training_data.get_split_unit(grouping, mask)
    overlap = f"was trained on {track_count:,} of the {tracks}"
    if unit != "recording":
        overlap += f", and on the {unit} of {group_count:,}"
    sentences.append(f"It {overlap}.")
    if group_count:
        context.add_warning(f"model {artifact.name} {overlap}; its score will be optimistic")
    if absent_count := np.count_nonzero(~np.isin(digests, snapshot.content_digests)):
        sentences.append(
            f"These counts are lower bounds: this collection lacks {absent_count:,} of its "
            f"{format_count(len(digests), 'training track')}, whose re-encoded copies and "
            "respelled names are not recognized."
        )
    sentences += training_data.describe_missing_groups(grouping, mask)
    return {"trained_tracks": track_count, "trained_group_tracks": group_count}, sentences


def _align_labels(context: QueryContext, labels: Labels, artifact: ClassifierArtifact) -> Labels:
    classes = artifact.info.classes
    aligned = labels.align_classes(classes)
    if unknown := aligned.classes[len(classes) :]:
        effect = "they are ignored" if labels.has_tags else "their tracks count as errors"
        context.add_warning(
            f"model {artifact.name} cannot predict {format_count(len(unknown), 'value')} of the "
            f"label, such as {unknown[0]}; {effect}"
        )
    return aligned.truncate_classes(len(classes)) if labels.has_tags else aligned
