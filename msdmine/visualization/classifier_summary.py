"""The report's section on each label: class balance, accuracy and EM convergence."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msdmine.runtime.artifacts.classifier import CLASSIFIER
from msdmine.runtime.context import QueryContext
from msdmine.runtime.labels import Labels
from msdmine.visualization.legend import get_category_color, get_legend, select_color_columns

_MAX_BALANCE_BARS = 30
_MAX_MATRIX_CLASSES = 40


def summarize_classifiers(
    context: QueryContext, evaluations: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Return a section for each classifier, and for `genre` and evaluated labels without one.

    `evaluations` are results of `evaluate classify`, oldest first. The latest one of a label
    replaces the estimate from training, unless it scored a stored model, which may be in sample.
    """
    snapshot = context.snapshot
    results = {
        result["label"]: _mark_unrecorded_filter(result)
        for result in evaluations
        if "model" not in result
    }
    untrained_labels = dict.fromkeys([*results, *({"genre"} & {*select_color_columns(snapshot)})])
    sections = []
    for artifact in CLASSIFIER.list_all(snapshot):
        label, task = artifact.info.label, artifact.info.task
        title = f"The {artifact.name} {'regressor' if task == 'regression' else 'classifier'}"
        untrained_labels.pop(label, None)
        scores = results.get(label, {})
        if not scores or scores.get("task", "classification") != task:
            scores = dict(artifact.info)
        sections.append(_build_section(context, title, label, scores, artifact.info.convergence))
    return sections + [
        _build_section(context, label.capitalize(), label, results.get(label, {}), {})
        for label in untrained_labels
    ]


def _mark_unrecorded_filter(result: Mapping[str, Any]) -> Mapping[str, Any]:
    """A protocol names its filter, except in format 1 run records, which have no `where`."""
    if "where" in result:
        return result
    return {**result, "protocol": f"{result['protocol']} Whether it had a filter was not recorded."}


def _build_section(
    context: QueryContext,
    title: str,
    label: str,
    scores: Mapping[str, Any],
    convergence: Mapping[str, Sequence[float]],
) -> dict[str, Any]:
    colors = {}
    if label in select_color_columns(context.snapshot):
        colors = {entry["label"]: entry["colour"] for entry in get_legend(context, label).entries}
    curves = [
        {
            "label": name,
            "color": colors.get(name) or get_category_color(index),
            "values": [value - log_likelihoods[0] for value in log_likelihoods],
        }
        for index, (name, log_likelihoods) in enumerate(convergence.items())
        if len(log_likelihoods) > 1
    ]
    has_matrix = bool(scores.get("confusion")) and len(scores["confusion"]) <= _MAX_MATRIX_CLASSES
    section = {"title": title, "scores": scores, "has_matrix": has_matrix, "curves": curves}
    if label in context.snapshot.tracks.column_names and scores.get("task") != "regression":
        section |= _describe_balance(Labels.from_column(context, label), colors)
    return section


def _describe_balance(labels: Labels, colors: Mapping[str, str]) -> dict[str, Any]:
    counts = labels.counts
    largest_classes = [
        (str(labels.classes[index]), int(counts[index]))
        for index in np.argsort(-counts)[:_MAX_BALANCE_BARS]
    ]
    return {
        "labeled_count": int(labels.labeled_mask.sum()),
        "class_count": len(labels.classes),
        "balance": [
            {"label": name, "count": count, "color": colors.get(name)}
            for name, count in largest_classes
        ],
    }
