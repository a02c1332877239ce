"""`evaluate classify`: compare methods by cross-validation, or score a stored model."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field

from msdmine.classifiers.regressor import RegressionResult
from msdmine.commands.classification import evaluation_splits, stored_model, tasks, training_data
from msdmine.commands.classification.classifier_options import (
    COMMON_OPTIONS,
    METHOD_OPTIONS,
    MethodName,
    TrainingOptions,
    format_flags,
    list_plugin_parameters,
    uses_option,
)
from msdmine.commands.classification.evaluation_report import (
    Candidate,
    ClassificationReport,
    EvaluationReport,
    Predictions,
    predict_classes,
)
from msdmine.commands.classification.evaluation_splits import Split
from msdmine.commands.classification.input_selection import (
    bind_parameters,
    select_tracks_with_values,
)
from msdmine.commands.classification.regression_report import RegressionReport
from msdmine.core.formatting import format_count
from msdmine.engine.progress import StageProgress
from msdmine.errors import UsageError
from msdmine.evaluation.resampling import compare_with_best
from msdmine.runtime import output
from msdmine.runtime.artifacts.classifier import CLASSIFIER, ClassifierArtifact
from msdmine.runtime.context import QueryContext
from msdmine.runtime.grid import Grid, expand_grid
from msdmine.runtime.labels import Labels
from msdmine.runtime.options import CommandOptions, CommaSeparated, Count, Location, Name
from msdmine.runtime.planner import Plan, Result
from msdmine.runtime.step_context import StepContext
from msdmine.runtime.track_groups import Grouping, group_tracks

HIDDEN_FIELDS = ("confusion", "method_parameters")
"""The result's keys that the terminal omits without --json."""

_REGRESSION_STRATA = 5


class Options(TrainingOptions):
    method: Annotated[list[MethodName], CommaSeparated] = Field(default=["fusion"], min_length=1)
    """The methods to compare: built-in ones or plug-ins. For regression, kernel-ridge."""
    model: Name | None = None
    """Score this stored model on the labeled tracks, instead of cross-validating methods."""
    grid: Grid = []
    """Try each value of an option, as in components=16,64 or features=timbre,timbre+chroma."""
    folds: Annotated[int | str, Field(union_mode="left_to_right")] = 5
    """The number of folds, or a column of fold names. If one is "test", only it is tested."""
    repeats: Count = 1
    """Repeat the evaluation with this many consecutive seeds, and pool the predictions."""
    predictions: Location | None = None
    """Write each track's held-out prediction to this file."""


@dataclass(frozen=True, kw_only=True)
class EvaluationPlan(Plan):
    """`options` has its task and methods resolved. `model` is the stored model of `--model`."""

    options: Options
    labels: Labels
    candidates: Sequence[Candidate] = ()
    model: ClassifierArtifact | None = None

    def resolve_options(self, options: CommandOptions) -> list[CommandOptions]:
        return [self.options]


def plan(context: QueryContext, options: Options) -> EvaluationPlan:
    if options.predictions:
        output.get_encoder(options.predictions)
    model = None
    candidates: list[Candidate] = []
    if options.model:
        model = CLASSIFIER.resolve(context.snapshot, options.model)
        options = stored_model.resolve_options(options, model)
        labels = stored_model.read_labels(context, options, model)
    else:
        options, candidates = _list_candidates(context, options)
        labels = _read_fold_labels(context, options)
    track_count = int(labels.labeled_mask.sum())
    return EvaluationPlan(
        work=f"Evaluating predictions of {options.label} on {format_count(track_count, 'track')}",
        counts={"labeled_tracks": track_count, "candidates": len(candidates) or 1},
        options=options,
        labels=labels,
        candidates=candidates,
        model=model,
    )


def execute(context: StepContext, options: Options, plan: EvaluationPlan) -> Result:
    options, grouping = plan.options, group_tracks(context, options.group)
    if plan.model:
        reports = [stored_model.score_model(context, plan.model, plan.labels, grouping)]
        counts, protocol = stored_model.describe_overlap(
            context, plan.model, reports[0].labels, grouping
        )
        details = {"model": plan.model.name} | counts
    else:
        reports, protocol = _cross_validate(context, plan, grouping)
        parameters = {c.title: c.parameters.model_dump(mode="json") for c in plan.candidates}
        details = {"method_parameters": parameters}
    grid_names = list(dict.fromkeys(name for c in plan.candidates for name in c.grid_point))
    if options.predictions:
        tables = (report.to_table(context.snapshot.tracks, grid_names) for report in reports)
        store_options = context.snapshot.store.options
        output.write_rows(options.predictions, pa.concat_tables(tables), store_options)

    is_error = reports[0].is_error
    best = (min if is_error else max)(reports, key=lambda report: report.estimate.value)
    estimates = [*(report.estimate for report in reports), *best.list_baselines()]
    protocol += training_data.describe_filter(options.where)
    if len(reports) > 1:
        protocol.append(
            f"The best of {len(reports)} candidates was chosen on the test folds, so its "
            "score is optimistic."
        )
    if len(estimates) > 1:
        unit = training_data.get_split_unit(grouping, best.labels.labeled_mask)
        protocol.append(
            f"The comparisons are paired tests that resample the test tracks by {unit}."
        )
    return {
        "methods": [report.to_row(grid_names) for report in reports],
        "comparisons": compare_with_best(estimates, is_error=is_error),
        "label": options.label,
        "where": options.where,
        "method": best.candidate.title,
        **details,
        **best.summarize_metrics(),
        "protocol": " ".join(protocol),
    }


def _read_fold_labels(context: QueryContext, options: Options) -> Labels:
    labels = training_data.read_labels(context, options)
    if isinstance(options.folds, str):
        fold_column = evaluation_splits.read_fold_column(context, options.folds)
        labels = labels.filter_tracks(fold_column.labeled_mask)
    elif options.folds < 2:
        raise UsageError(f"--folds is {options.folds}; give 2 or more, or a column name")
    training_data.select_classes(labels, options)
    return labels


def _cross_validate(
    context: StepContext, plan: EvaluationPlan, grouping: Grouping
) -> tuple[list[EvaluationReport], list[str]]:
    """Return each candidate's report, and the protocol's sentences about the splits."""
    options, is_regression = plan.options, plan.options.task == "regression"
    all_parameters = [candidate.parameters for candidate in plan.candidates]
    labels = select_tracks_with_values(context, plan.labels, all_parameters)
    labels = training_data.select_usable_labels(context, labels, options)
    strata = labels.to_quantile_bins(_REGRESSION_STRATA) if is_regression else labels
    splits = evaluation_splits.create_splits(
        context, strata, grouping, options.folds, repeats=options.repeats, seed=options.seed
    )
    if not is_regression:
        evaluation_splits.check_class_coverage(context, labels, splits, options.label)
    training_data.materialize_streams(context, [candidate.method for candidate in plan.candidates])
    report_type = RegressionReport if is_regression else ClassificationReport
    reports: list[EvaluationReport] = []
    has_split_inner_group = False
    progress = StageProgress(context.log_progress, len(plan.candidates) * len(splits))
    for candidate in plan.candidates:
        start_time, parts = time.perf_counter(), []
        for split in splits:
            repeat = f", repeat {split.repeat + 1}" if options.repeats > 1 else ""
            progress.start_stage(f"{candidate.title}{repeat}, fold {split.fold + 1}")
            part, split_group_count = _evaluate_split(context, labels, grouping, candidate, split)
            parts.append(part)
            has_split_inner_group |= split_group_count > 0
        predictions, seconds = Predictions.from_parts(parts), time.perf_counter() - start_time
        reports.append(report_type(candidate, labels, grouping.keys.groups, predictions, seconds))
    return reports, evaluation_splits.describe_splits(
        context,
        labels,
        grouping,
        splits,
        options.folds,
        has_split_inner_group=has_split_inner_group,
    )


def _list_candidates(context: QueryContext, options: Options) -> tuple[Options, list[Candidate]]:
    """Resolve the task, and cross the methods with the grid.

    A method runs once for all values of an option that it does not use.
    """
    plugin_parameters = [name for m in options.method for name in list_plugin_parameters(m)]
    allowed_options = ("method", *METHOD_OPTIONS, *COMMON_OPTIONS, *plugin_parameters)
    points = list(
        expand_grid(
            options, options.grid, allowed_options=allowed_options, command="evaluate classify"
        )
    )
    given_methods = [method for _, variant in points for method in variant.method]
    task = tasks.find_requested_task(options.task, given_methods)
    if task == "classification" and options.task is None:
        tasks.warn_if_numeric(context, options.label)
    task = task or tasks.infer_task(context, options.label)
    candidates: list[Candidate] = []
    for point, variant in points:
        for method in (tasks.resolve_method(name, task) for name in variant.method):
            names = list_plugin_parameters(method)
            varied = {k: v for k, v in point.items() if uses_option(method, k) or k in names}
            parameters = bind_parameters(context, method, variant.get_method_parameters(method))
            candidate = Candidate(method, parameters, varied)
            if candidate not in candidates:
                candidates.append(candidate)
    methods = list(dict.fromkeys(candidate.method for candidate in candidates))
    options.check_parameter_names(*methods)
    if unused := points[-1][1].list_unused_options(*methods):
        context.add_warning(f"--method {','.join(methods)} does not use {format_flags(unused)}")
    candidates.sort(key=lambda candidate: methods.index(candidate.method))
    return options.model_copy(update={"task": task, "method": methods}), candidates


def _evaluate_split(
    context: StepContext, labels: Labels, grouping: Grouping, candidate: Candidate, split: Split
) -> tuple[Predictions, int]:
    """Fit on the training tracks and predict the test tracks. Also return `split_group_count`."""
    parameters = candidate.parameters
    parameters = parameters.model_copy(update={"seed": parameters.seed + split.repeat})
    training_labels = labels.filter_tracks(split.train_mask)
    result = training_data.fit_labels(
        context, training_labels, grouping, candidate.method, parameters
    )
    title = f"Testing {candidate.method}, fold {split.fold + 1}"
    if isinstance(result, RegressionResult):
        values = context.get_dataset(split.test_mask).gather(result.regressor.predict, title=title)
        median = float(np.median(training_labels.to_values()))
        predictions = Predictions.from_values(np.flatnonzero(split.test_mask), values, median)
    else:  # A rare class may be missing from this fold's classifier.
        model = result.classifier
        predictions = predict_classes(
            context, model.predict_proba, model.classes, labels, split.test_mask, title=title
        )
    repeats, folds = predictions.repeats + split.repeat, predictions.folds + split.fold
    groups = grouping.keys.groups[training_labels.labeled_mask]
    split_group_count = result.training_set.count_split_groups(groups)
    return predictions._replace(repeats=repeats, folds=folds), split_group_count
