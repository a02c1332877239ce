"""`evaluate similar`: the agreement of nearest neighbors with artists and labels."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from msdmine.commands.similarity.codebook_selection import (
    check_codebook_option,
    request_codebook,
    select_codebook,
)
from msdmine.core.dataset import hash_keys
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.core.streams import DerivedStream
from msdmine.engine.progress import StageProgress
from msdmine.errors import InputError
from msdmine.evaluation.neighbors import (
    NeighborQuality,
    compute_chance_precision,
    evaluate_neighbors,
)
from msdmine.evaluation.resampling import compare_means
from msdmine.models.frames import has_sound
from msdmine.runtime import output
from msdmine.runtime.artifacts.similarity_index import (
    DEFAULT_ASPECT,
    Aspect,
    Dimensions,
    list_aspect_streams,
)
from msdmine.runtime.context import QueryContext
from msdmine.runtime.grid import Grid, expand_grid
from msdmine.runtime.labels import encode_labels
from msdmine.runtime.missing_values import exclude_missing_values
from msdmine.runtime.options import CommaSeparated, Count, FilterOptions, Location, Name, Seed
from msdmine.runtime.planner import Plan, Result, StepRequest
from msdmine.runtime.step_context import StepContext
from msdmine.runtime.track_embedding import fit_track_embedder
from msdmine.runtime.track_groups import Grouping, group_tracks
from msdmine.search.embedding import DEFAULT_DIMENSIONS, compute_scores
from msdmine.search.feature_sets import get_feature_set

_GRID_OPTIONS = ("dimensions", "k", "model", "seed")


class Options(FilterOptions):
    method: Annotated[list[Aspect], CommaSeparated] = Field(default=[DEFAULT_ASPECT], min_length=1)
    """The aspects or streams to compare, as in `similar --by`."""
    label: str = "genre"
    """The column in which neighbors by other artists should agree."""
    k: Count = 10
    """The number of neighbors per track, for precision and hubness."""
    tracks: Annotated[int, Field(ge=2)] = 20_000
    """Evaluate at most this many tracks, sampled by artist."""
    model: Name | None = None
    """For the histogram method: the codebook, if there are several."""
    seed: Seed = 0
    """The random seed."""
    dimensions: Dimensions = DEFAULT_DIMENSIONS
    """The maximum length of a track's vector."""
    grid: Grid = []
    """Vary dimensions, k, model or seed, as in dimensions=32,128."""
    predictions: Location | None = None
    """Write each track's metrics to this file."""

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        check_codebook_option(self.model, self.method, "--method")
        return self


@dataclass(frozen=True)
class _Configuration:
    """One row of the result. `names` holds its method and its grid values as strings."""

    names: dict[str, str | None]
    aspect: str
    codebook_name: str | None
    options: Options

    @property
    def title(self) -> str:
        values = (f"{k}={v}" for k, v in self.names.items() if k != "method" and v is not None)
        return " ".join([self.aspect, *values])


@dataclass(frozen=True, kw_only=True)
class _EvaluationPlan(Plan):
    configurations: list[_Configuration]
    artists: Grouping
    mask: Array
    excluded_copy_count: int


def list_dependencies(context: QueryContext, options: Options) -> list[StepRequest]:
    names = dict.fromkeys(item.codebook_name for item in _list_configurations(context, options))
    return [request for name in names for request in request_codebook(name)]


def plan(context: QueryContext, options: Options) -> _EvaluationPlan:
    if options.predictions:
        output.get_encoder(options.predictions)
    filter_mask = context.evaluate_filter(options.where)
    context.require_tracks(filter_mask)
    context.get_column(options.label)
    for aspect in options.method:
        list_aspect_streams(context.snapshot, aspect)  # Validates the name.
    artists = group_tracks(context)
    # A copy of the query would be a trivial hit, so each recording keeps its lowest track key.
    rows = np.flatnonzero(filter_mask)
    rows = rows[np.argsort(context.snapshot.keys[rows])]
    rows = np.sort(rows[np.unique(artists.keys.recordings[rows], return_index=True)[1]])
    # Whole artists are sampled, because a sample of tracks would contain few same-artist pairs.
    order = np.argsort(hash_keys(artists.keys.groups[rows], options.seed), kind="stable")
    sampled_rows = rows[order[: options.tracks]]
    return _EvaluationPlan(
        work=f"Evaluating the neighbors of {format_count(len(sampled_rows), 'track')}",
        counts={"tracks": len(sampled_rows)},
        configurations=_list_configurations(context, options),
        artists=artists,
        mask=context.snapshot.rows_to_mask(sampled_rows),
        excluded_copy_count=int(filter_mask.sum()) - len(rows),
    )


def execute(context: StepContext, options: Options, plan: _EvaluationPlan) -> Result:
    labels = encode_labels(context, options.label)
    methods, tables = [], []
    plan = replace(plan, mask=_select_tracks_with_values(context, plan))
    progress = StageProgress(context.log_progress, len(plan.configurations))
    # Each track's "map" and "precision" under each configuration.
    scores = np.full((2, len(plan.configurations), plan.mask.sum()), np.nan)
    for index, configuration in enumerate(plan.configurations):
        progress.start_stage(configuration.title)
        rows, quality = _evaluate_configuration(context, plan, configuration, labels)
        columns = np.searchsorted(np.flatnonzero(plan.mask), rows)
        scores[:, index, columns] = quality.artist_precision, quality.label_precision
        methods.append(configuration.names | _summarize_quality(quality))
        tables.append(_build_track_table(context, configuration.names, rows, quality))
    if options.predictions:
        table = pa.concat_tables(tables)
        output.write_rows(options.predictions, table, context.snapshot.store.options)
    return {
        "methods": methods,
        "comparisons": [
            {"metric": metric} | row
            for metric, values in zip(("map", "precision"), scores, strict=True)
            for row in compare_means(
                [configuration.title for configuration in plan.configurations],
                values,
                plan.artists.keys.groups[plan.mask],
            )
        ],
        "tracks": len(rows),
        "tracks_with_artist_mates": int(np.isfinite(quality.artist_precision).sum()),
        "copies_excluded": plan.excluded_copy_count,
        "label": options.label,
        "precision_chance": _round_metric(compute_chance_precision(labels[rows])),
        "where": options.where,
        "protocol": _describe_protocol(context, options, plan, rows),
    }


def _list_configurations(context: QueryContext, options: Options) -> list[_Configuration]:
    grid = expand_grid(
        options, options.grid, allowed_options=_GRID_OPTIONS, command="evaluate similar"
    )
    configurations: dict[tuple[str | None, ...], _Configuration] = {}
    for aspect, (values, variant) in product(options.method, grid):
        codebook_name = select_codebook(context, aspect, variant.model)
        names: dict[str, str | None] = {"method": aspect, **values}
        if "model" in names and codebook_name is None:
            names["model"] = None  # This method runs once for all codebooks.
        configuration = _Configuration(names, aspect, codebook_name, variant)
        configurations.setdefault((*names.values(),), configuration)
    return list(configurations.values())


def _select_tracks_with_values(context: StepContext, plan: _EvaluationPlan) -> Array:
    """Compute the streams of all methods, and return a mask of the tracks that all can rank."""
    mask = plan.mask
    for aspect, codebook_name in dict.fromkeys(
        (item.aspect, item.codebook_name) for item in plan.configurations
    ):
        for stream in get_feature_set(aspect).streams:
            # For a small sample, deriving a stream in memory is cheaper than storing it.
            if not isinstance(stream, DerivedStream) or plan.mask.mean() > 0.5:
                context.materialize_stream(stream)
        streams = list_aspect_streams(context.snapshot, aspect, codebook_name)
        mask = exclude_missing_values(context, streams, mask)
    if len({item.aspect for item in plan.configurations}) > 1:
        # A per-track stream can rank a silent track, which other methods leave out.
        mask = mask.copy()
        mask[mask] = context.get_dataset(mask).gather(has_sound, title="Finding silent tracks")
    return mask


def _evaluate_configuration(
    context: StepContext, plan: _EvaluationPlan, configuration: _Configuration, labels: Array
) -> tuple[Array, NeighborQuality]:
    """Fit on the sampled tracks as `index` would. Return the audible rows and their metrics."""
    options = configuration.options
    embedder = fit_track_embedder(
        context,
        configuration.aspect,
        list_aspect_streams(context.snapshot, configuration.aspect, configuration.codebook_name),
        codebook_name=configuration.codebook_name,
        mask=plan.mask,
        seed=options.seed,
        dimensions=options.dimensions,
    )
    vectors, bias = embedder.embed_tracks(context, plan.mask)
    is_audible = vectors.any(axis=1)
    if is_audible.sum() < 2:
        raise InputError("only 1 recording has sound, and evaluation needs 2; add tracks")
    rows, vectors, bias = (a[is_audible] for a in (np.flatnonzero(plan.mask), vectors, bias))
    artists = np.unique(plan.artists.keys.groups[rows], return_inverse=True)[1]

    def score_queries(queries: slice) -> Array:
        return compute_scores(vectors[queries] @ vectors.T, bias)

    return rows, evaluate_neighbors(score_queries, artists, labels[rows], options.k)


def _describe_protocol(
    context: QueryContext, options: Options, plan: _EvaluationPlan, rows: Array
) -> str:
    selection = format_count(len(rows), "track")
    if options.where:
        selection += f" that pass `{options.where}`"
    n_recordings = context.evaluate_filter(options.where).sum() - plan.excluded_copy_count
    if options.tracks < n_recordings:
        selection += f", sampled by artist from {n_recordings:,}"
    sentences = [
        f"{selection}, each as a query against the others, by exact scores",
        "The model is fitted on these tracks, without their artists or labels",
    ]
    if plan.excluded_copy_count:
        copies = format_count(plan.excluded_copy_count, "extra copy", "extra copies")
        sentences.append(f"Each recording counts once ({copies} excluded)")
    if context.snapshot.find_artifact("index", "duplicates") is None:
        sentences.append(
            "Without `index --for duplicates`, a re-encoded copy can count as a same-artist hit"
        )
    if n_unknown := np.count_nonzero(~plan.artists.has_value[rows]):
        sentences.append(
            f"The artist of {format_count(n_unknown, 'track')} is unknown, so precision may "
            "include neighbors by the same artist"
        )
    if options.grid:
        sentences.append("All grid rows use the same tracks, so the best row is optimistic")
    return ". ".join(sentences) + "."


def _summarize_quality(quality: NeighborQuality) -> Result:
    def compute_mean(values: Array) -> float | None:
        defined = values[np.isfinite(values)]
        return _round_metric(defined.mean()) if len(defined) else None

    return {
        "map": compute_mean(quality.artist_precision),
        "precision": compute_mean(quality.label_precision),
        "orphans": _round_metric(quality.hubness.orphan_fraction),
        "hubness": _round_metric(quality.hubness.skewness),
        "largest_hub": quality.hubness.max_occurrence,
    }


def _build_track_table(
    context: QueryContext, names: dict[str, str | None], rows: Array, quality: NeighborQuality
) -> pa.Table:
    return pa.table(
        {name: pa.array([value] * len(rows), pa.string()) for name, value in names.items()}
        | {
            "track_id": context.snapshot.tracks["track_id"].take(rows),
            "average_precision": pa.array(quality.artist_precision, from_pandas=True),
            "precision": pa.array(quality.label_precision, from_pandas=True),
        }
    )


def _round_metric(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), 4)
