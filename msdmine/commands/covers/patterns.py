"""`patterns`: the most frequent harmonic patterns of a collection, and where they occur."""

from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from msdmine.core.dataset import Batch
from msdmine.core.hashing import compute_cache_key
from msdmine.core.ragged import Array
from msdmine.core.streams import ModelStream, TimeBase
from msdmine.errors import UsageError
from msdmine.runtime import output
from msdmine.runtime.artifacts.base import ArtifactInfo, ArtifactType, BuildPlan, TypedArtifact
from msdmine.runtime.context import TRACK_COLUMNS, QueryContext
from msdmine.runtime.options import BuildOptions, Count, FilterOptions, Location, Seed
from msdmine.runtime.planner import Result
from msdmine.runtime.refit_policy import Action, RefitPolicy, TrackChange
from msdmine.runtime.skip_conditions import skip_if_filter_fails, skip_if_silent
from msdmine.runtime.step_context import StepContext
from msdmine.search.patterns import (
    FRAMES_PER_BAR,
    OCCURRENCE_STREAM,
    PatternModel,
    PatternOccurrences,
    PatternSummary,
)
from msdmine.store.manifest import File
from msdmine.store.snapshot import Snapshot
from msdmine.visualization.pattern_plot import IMAGE_SUFFIXES, draw_patterns

_NAME = "default"
_ALGORITHM = "1"
_POLICY = RefitPolicy(max_turnover=0.2)
_MAX_EXAMPLES = 10
_NOTE_NAMES = ("C", "C#", "D", "Eb", "E", "F", "F#", "G", "Ab", "A", "Bb", "B")
_DEGREE_NAMES = ("1", "b2", "2", "b3", "3", "4", "b5", "5", "b6", "6", "b7", "7")


class Options(BuildOptions, FilterOptions):
    transient_fields = BuildOptions.transient_fields | {"k", "examples", "pattern", "output"}

    size: Count = 100
    """The number of patterns to fit."""
    bars: Annotated[int, Field(ge=1, le=16)] = 2
    """The length of a pattern in bars."""
    k: Count = 12
    """The number of patterns to list or draw, the most frequent first."""
    examples: Annotated[int, Field(ge=1, le=_MAX_EXAMPLES)] = 3
    """The number of tracks to list for each pattern, the closest first."""
    pattern: Annotated[int, Field(ge=0)] | None = None
    """List only this pattern, with every track in which it occurs."""
    seed: Seed = 0
    """The random seed."""
    output: Location | None = None
    """Draw the patterns (.png, .svg, .pdf), or write the examples (.csv, .parquet, .json, .m3u)."""

    @property
    def output_name(self) -> str:
        return _NAME

    @property
    def has_image_output(self) -> bool:
        return output.get_suffix(self.output or "") in IMAGE_SUFFIXES

    @model_validator(mode="after")
    def _check_pattern(self) -> Self:
        if self.pattern is not None and self.model_fields_set & {"k", "examples"}:
            raise ValueError("--pattern lists every track of one pattern; omit -k and --examples")
        return self


class PatternInfo(ArtifactInfo):
    patterns: int
    fitted_on: int
    """The number of tracks that the model's sample was drawn from."""
    settings: str
    """A digest of the options."""


_PATTERNS = ArtifactType("patterns", PatternInfo, "msdmine patterns")

type _Plan = BuildPlan[Options, PatternInfo]


def find_skip_reason(context: QueryContext, options: Options) -> str | None:
    where = _PATTERNS.merge_options(context, _NAME, options).where
    return skip_if_silent(context, options) or skip_if_filter_fails(context, where)


def plan(context: QueryContext, options: Options) -> _Plan:
    if options.output and not options.has_image_output:
        try:
            output.get_encoder(options.output)
        except UsageError as error:
            raise UsageError(f"{error}, {', '.join(IMAGE_SUFFIXES)}") from None
    snapshot, options = context.snapshot, _PATTERNS.merge_options(context, _NAME, options)
    mask = context.evaluate_filter(options.where)
    context.require_tracks(mask)
    n_tracks = int(mask.sum())

    def measure_change(previous: TypedArtifact[PatternInfo]) -> TrackChange:
        """Count only growth: a refit renumbers the patterns."""
        fitted_count = previous.info.fitted_on
        return TrackChange(fitted_count, added_count=max(n_tracks - fitted_count, 0))

    plan = _PATTERNS.plan_build(
        context,
        _NAME,
        options,
        policy=_POLICY,
        algorithm=_ALGORITHM,
        inputs={"tracks": snapshot.compute_content_digest(mask)},
        measure_change=measure_change,
        counts={"tracks": n_tracks},
    )
    if plan.action is Action.FRESH:
        stream = _create_occurrence_stream(snapshot, plan.get_previous().files["model"])
        if snapshot.find_stale_shards(stream.name, stream.key):
            return plan.require_update("some tracks lack pattern assignments")
    return plan


def execute(context: StepContext, options: Options, plan: _Plan) -> Result:
    snapshot, options = context.snapshot, plan.options
    artifact = (
        plan.get_previous() if plan.action is Action.FRESH else _build_artifact(context, plan)
    )
    model, summary = (snapshot.load(artifact.files[role]) for role in ("model", "census"))
    if options.pattern is None:
        patterns = np.argsort(-summary.occurrences, kind="stable")[: options.k].tolist()
        occurrences = summary.examples.select_closest(options.examples)
    elif options.pattern < len(model.chroma):
        patterns = [options.pattern]
        dataset = context.get_dataset(context.evaluate_filter(options.where))
        parts = dataset.map(partial(_read_occurrences, options.pattern), title="Finding tracks")
        occurrences = PatternOccurrences.from_parts(parts).select_closest(len(snapshot))
    else:
        raise UsageError(f"--pattern is {options.pattern}, but the last is {len(model.chroma) - 1}")
    pattern_rows = [_build_pattern_row(model, summary, pattern) for pattern in patterns]
    examples = [row for p in patterns for row in _build_example_rows(snapshot, occurrences, p)]
    if options.output and options.has_image_output:
        suffix = output.get_suffix(options.output)
        image = draw_patterns(model.chroma[patterns], pattern_rows, examples, _DEGREE_NAMES, suffix)
        output.write_file(options.output, image, snapshot.store.options)
    elif options.output:
        output.save_rows(context, options.output, examples)
    n_patches = int(summary.occurrences.sum())
    return {"patches": n_patches, "patterns": pattern_rows, "examples": examples}


def _build_artifact(context: StepContext, plan: _Plan) -> TypedArtifact[PatternInfo]:
    """Fit the model if `plan` requires it, assign the patches of stale shards, and count all."""
    snapshot, options = context.snapshot, plan.options
    mask = context.evaluate_filter(options.where)
    if plan.action is Action.REFIT:
        model = PatternModel.fit(
            context.get_dataset(mask),
            n_patterns=options.size,
            n_bars=options.bars,
            seed=options.seed,
        )
        model_file = context.writer.save("patterns model", model)
        settings = compute_cache_key(options.get_fit_values())
        info = PatternInfo(patterns=len(model.chroma), fitted_on=int(mask.sum()), settings=settings)
    else:
        model_file, info = plan.get_previous().files["model"], plan.get_previous().info
    stream = _create_occurrence_stream(snapshot, model_file)
    context.materialize_stream(stream, title="Assigning patches")
    dataset = context.get_dataset(mask)  # Batches refer to the streams that exist at this point.
    summary = snapshot.load(model_file).summarize_occurrences(dataset, n_examples=_MAX_EXAMPLES)
    return plan.save_artifact(snapshot, files={"model": model_file, "census": summary}, info=info)


def _create_occurrence_stream(snapshot: Snapshot, model_file: File) -> ModelStream:
    return ModelStream(
        name=OCCURRENCE_STREAM,
        time_base=TimeBase.EVENT,
        model_checksum=model_file.checksum,
        compute_batch=snapshot.load(model_file).assign_patches,
    )


def _read_occurrences(pattern: int, batch: Batch) -> PatternOccurrences:
    occurrences = PatternOccurrences.from_batch(batch)
    return occurrences.select_rows(occurrences.patterns == pattern)


def _build_pattern_row(model: PatternModel, summary: PatternSummary, pattern: int) -> Result:
    half_bars = model.chroma[pattern].reshape(-1, FRAMES_PER_BAR // 2, 12).mean(axis=1)
    chords = list(map(_format_chord, half_bars))
    return {
        "pattern": pattern,
        "occurrences": int(summary.occurrences[pattern]),
        "share": float(summary.occurrences[pattern] / summary.occurrences.sum()),
        "tracks": int(summary.tracks[pattern]),
        "notes": " | ".join(map(" ".join, zip(chords[::2], chords[1::2], strict=True))),
    }


def _format_chord(chroma: Array) -> str:
    """Name up to three scale degrees that are well above the median of (12,) `chroma`."""
    heights = chroma - np.median(chroma)
    degrees = np.sort(np.argsort(-heights)[:3])
    return "+".join(_DEGREE_NAMES[d] for d in degrees if heights[d] >= heights.max() / 4)


def _build_example_rows(
    snapshot: Snapshot, occurrences: PatternOccurrences, pattern: int
) -> list[dict[str, Any]]:
    examples = occurrences.select_rows(occurrences.patterns == pattern)
    rows = snapshot.find_rows(examples.keys)
    return [
        {
            "pattern": pattern,
            **track,
            "score": 1 - float(examples.errors[i]),
            "start_s": round(float(examples.starts_s[i]), 2),
            "root": _NOTE_NAMES[examples.roots[i]],
            "occurrences": int(examples.counts[i]),
        }
        for i, track in enumerate(snapshot.get_records(rows, TRACK_COLUMNS))
    ]
