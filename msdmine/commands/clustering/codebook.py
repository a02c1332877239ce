"""`codebook`: k-means codewords of frames, and each track's histogram of them."""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from msdmine.commands.clustering.named_options import DEFAULT_NAME, NamedBuildOptions
from msdmine.core.dataset import sample_keys
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.core.streams import ModelStream
from msdmine.errors import InputError, UsageError
from msdmine.features.streams import MFCC, TIMBRE
from msdmine.models.codebook import Codebook, fit_codebook
from msdmine.models.frames import FrameView
from msdmine.runtime.artifacts.base import BuildPlan
from msdmine.runtime.artifacts.codebook import (
    CODEBOOK,
    CodebookArtifact,
    CodebookInfo,
)
from msdmine.runtime.context import QueryContext
from msdmine.runtime.histograms import get_histogram_stream
from msdmine.runtime.input_streams import (
    get_stream_keys,
    list_computed_inputs,
    resolve_frame_view,
    resolve_input_stream,
    to_fit_inputs,
)
from msdmine.runtime.missing_values import exclude_missing_values
from msdmine.runtime.options import Count, FitOptions, Name
from msdmine.runtime.planner import Result
from msdmine.runtime.refit_policy import Action, RefitPolicy, TrackChange
from msdmine.runtime.skip_conditions import skip_if_filter_fails, skip_if_silent
from msdmine.runtime.step_context import StepContext

_ALGORITHM_VERSION = "1"
_POLICY = RefitPolicy(max_removed=0.5, max_drift=0.05)
_DRIFT_SAMPLE_SIZE = 256  # In tracks.


class Options(NamedBuildOptions, FitOptions):
    name: Name = DEFAULT_NAME
    """The name of the codebook. A collection can have several."""
    words: Count = 512
    """The number of codewords. A small collection gets fewer."""
    iterations: Count = 1
    """The maximum number of k-means iterations over all frames, after fitting on a sample."""


type _Plan = BuildPlan[Options, CodebookInfo]


def find_skip_reason(context: QueryContext, options: Options) -> str | None:
    merged = CODEBOOK.merge_options(context, options.name, options)
    if "features" not in options.model_fields_set:
        try:
            _resolve_view(context, merged)
        except (InputError, UsageError) as error:
            return str(error)  # A stream that the stored codebook reads is gone.
    for name in merged.features:
        if resolve_input_stream(context.snapshot, name).is_per_track:
            return f"--features {name} has one vector per track, and a codebook needs frames"
    return skip_if_silent(context, options) or skip_if_filter_fails(context, merged.where)


def plan(context: QueryContext, options: Options) -> _Plan:
    snapshot = context.snapshot
    merged = CODEBOOK.merge_options(context, options.name, options)
    if options.coefficients and {TIMBRE.name, MFCC.name}.isdisjoint(merged.features):
        raise UsageError(
            f"--coefficients {options.coefficients} has no effect on --features "
            f"{','.join(merged.features)}; it selects columns of timbre"
        )
    streams = list_computed_inputs(snapshot, _resolve_view(context, merged).features)
    mask = context.evaluate_filter(merged.where)
    context.require_tracks(mask)
    build_plan = CODEBOOK.plan_build(
        context,
        merged.name,
        merged,
        policy=_POLICY,
        algorithm=_ALGORITHM_VERSION,
        inputs={"tracks": snapshot.compute_content_digest(mask)},
        fit_inputs=to_fit_inputs(get_stream_keys(streams)),
        measure_change=partial(_measure_change, context, merged, mask),
        counts={"tracks": int(mask.sum())},
    )
    if build_plan.action is Action.FRESH:
        stream = get_histogram_stream(snapshot, build_plan.get_previous())
        if snapshot.find_stale_shards(stream.name, stream.key):
            return build_plan.require_update("some tracks have no histogram")
    return build_plan


def execute(context: StepContext, options: Options, plan: _Plan) -> Result:
    if plan.action is Action.FRESH:
        artifact = plan.get_previous()
    elif plan.action is Action.REFIT:
        artifact = _fit_artifact(context, plan)
    else:
        drift, previous = _measure_drift(context, plan), plan.get_previous()
        if reason := _POLICY.check_drift(drift):
            return execute(context, options, plan.with_action(Action.REFIT, reason))
        info = previous.info.model_copy(update={"drift": round(drift, 4)})
        artifact = plan.save_artifact(context.snapshot, files=previous.files, info=info)
    stream = get_histogram_stream(context.snapshot, artifact)
    return {
        "name": artifact.name,
        "words": artifact.info.words,
        "fitted": plan.action is Action.REFIT,
        "reason": plan.refit_reason,
        "drift": artifact.info.drift,
        "counted": context.materialize_stream(stream, title="Computing histograms"),
    }


def check_model(info: CodebookInfo, algorithm: str) -> None:
    if algorithm != _ALGORITHM_VERSION:
        raise InputError(
            f"it has version {algorithm!r} of the codebook algorithm, and this msdmine has "
            f"{_ALGORITHM_VERSION!r}; fit and export it with this release"
        )


def get_output_stream(context: QueryContext, artifact: CodebookArtifact) -> ModelStream:
    return get_histogram_stream(context.snapshot, artifact)


def apply_model(context: StepContext, artifact: CodebookArtifact) -> int:
    """Store the histograms of an attached codebook; see `commands.imported_models`."""
    stream = get_output_stream(context, artifact)
    return context.materialize_stream(stream, title="Computing histograms")


def format_summary(result: Result) -> str:
    if result["fitted"]:
        status = f"fitted ({result['reason']})"
    else:
        status = f"reused (drift {result['drift']:.1%})"
    histograms = format_count(result["counted"], "histogram")
    return f"{format_count(result['words'], 'word')} {status}; {histograms} computed"


def _resolve_view(context: QueryContext, options: Options) -> FrameView:
    remedy = "a codebook quantizes frames; use `msdmine cluster --by` or `msdmine index --by`"
    return resolve_frame_view(context.snapshot, options.get_frame_view(), remedy=remedy)


def _measure_change(
    context: QueryContext, options: Options, mask: Array, previous: CodebookArtifact
) -> TrackChange:
    fitted_digests = context.snapshot.load(previous.files["contents"])
    change = TrackChange.from_digests(fitted_digests, context.snapshot.content_digests[mask])
    if previous.info.words < options.words and mask.sum() >= 2 * len(fitted_digests):
        reason = f"{format_count(mask.sum(), 'track')} may support more words"
        return replace(change, refit_reason=reason)
    return change


def _measure_drift(context: StepContext, plan: _Plan) -> float:
    """Estimate, from a sample of the tracks added since the fit, how far distortion has risen."""
    snapshot, files = context.snapshot, plan.get_previous().files
    mask = context.evaluate_filter(plan.options.where)
    is_new = mask & ~np.isin(snapshot.content_digests, snapshot.load(files["contents"]))
    new_fraction = float(is_new.sum() / mask.sum())
    if not new_fraction:
        return 0.0
    for stream in list_computed_inputs(snapshot, plan.options.features):
        context.materialize_stream(stream)
    codebook: Codebook = snapshot.load(files["model"])
    is_sampled = sample_keys(snapshot.keys[is_new], _DRIFT_SAMPLE_SIZE, plan.options.seed)
    sample = context.get_dataset(snapshot.rows_to_mask(np.flatnonzero(is_new)[is_sampled]))
    statistics = sample.reduce(codebook.summarize_cells, add, title="Measuring drift")
    return new_fraction * codebook.compute_excess_distortion(statistics)


def _fit_artifact(context: StepContext, plan: _Plan) -> CodebookArtifact:
    options = plan.options
    mask = context.evaluate_filter(options.where)
    streams = list_computed_inputs(context.snapshot, options.features)
    codebook = fit_codebook(
        context.get_dataset(exclude_missing_values(context, streams, mask)),
        _resolve_view(context, options),
        options.words,
        seed=options.seed,
        max_iterations=options.iterations,
    )
    # A smaller codebook is the normal result for a small collection with the default size.
    if len(codebook) < options.words and "words" in plan.provenance.options:
        context.add_warning(
            f"the frames support only {format_count(len(codebook), 'word')}, "
            f"not --words {options.words}"
        )
    files = {"model": codebook, "contents": np.sort(context.snapshot.content_digests[mask])}
    info = CodebookInfo(
        words=len(codebook),
        features=",".join(options.features),
        fitted_tracks=int(mask.sum()),
        fit_key=plan.fit_key,
        distortion=round(codebook.history[-1], 4),
        drift=0.0,
    )
    return plan.save_artifact(context.snapshot, files=files, info=info)
