"""`evaluate cluster`: the separation of clusters, and their agreement with a label."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa

from msdmine.commands.clustering.cluster_inputs import (
    load_audible_vectors,
    measure_agreement,
    request_index,
)
from msdmine.commands.clustering.named_options import DEFAULT_NAME
from msdmine.core.arrow import from_numpy
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.errors import InputError, UsageError
from msdmine.models.clustering import ClusterSummary, find_clusters
from msdmine.runtime import output
from msdmine.runtime.artifacts.clustering import (
    CLUSTERING,
    ClusteringArtifact,
    get_aspect,
    read_cluster_ids,
    resolve_clustering,
    warn_if_outdated,
)
from msdmine.runtime.artifacts.similarity_index import DEFAULT_ASPECT, Aspect
from msdmine.runtime.context import QueryContext
from msdmine.runtime.labels import encode_labels
from msdmine.runtime.options import CommaSeparated, Count, FilterOptions, Location, Name, Seed
from msdmine.runtime.planner import Plan, Result, StepRequest
from msdmine.runtime.step_context import StepContext
from msdmine.runtime.track_groups import group_tracks


class Options(FilterOptions):
    label: str = "genre"
    """The column that clusters should agree with. They are found without it."""
    model: Name | None = None
    """The stored clustering to evaluate, if there are several."""
    by: Aspect | None = None
    """The aspect or stream to cluster and measure by. Default: the stored clustering's."""
    clusters: Annotated[list[Count], CommaSeparated] = []
    """Evaluate new clusterings with these numbers of clusters instead, such as 5,10,20."""
    seed: Seed = 0
    """The random seed of new clusterings."""
    predictions: Location | None = None
    """Write each track's cluster and silhouette to this file."""


@dataclass(frozen=True, kw_only=True)
class _EvaluationPlan(Plan):
    """`cluster_counts` has one item per new clustering; `None` means a count chosen from data."""

    stored: ClusteringArtifact | None
    aspect: str
    cluster_counts: list[int | None]
    mask: Array


def list_dependencies(context: QueryContext, options: Options) -> list[StepRequest]:
    return [request_index(_select_clustering(context, options)[1])]


def plan(context: QueryContext, options: Options) -> _EvaluationPlan:
    if options.predictions:
        output.get_encoder(options.predictions)
    snapshot, mask = context.snapshot, context.evaluate_filter(options.where)
    context.require_tracks(mask)
    context.get_column(options.label)
    stored, aspect = _select_clustering(context, options)
    if stored:
        mask = mask & (read_cluster_ids(snapshot, stored) >= 0)
        if not mask.any():
            raise InputError(f"no selected track is in clustering {stored.name}; change --where")
        if options.seed and not options.clusters:
            raise UsageError(
                f"--seed {options.seed} has no effect on the stored clustering {stored.name}; "
                "add --clusters to evaluate new ones"
            )
    return _EvaluationPlan(
        work=f"Evaluating the clusters of {format_count(mask.sum(), 'track')}",
        counts={"tracks": int(mask.sum())},
        stored=stored,
        aspect=aspect,
        cluster_counts=[*options.clusters] if stored or options.clusters else [None],
        mask=mask,
    )


def execute(context: StepContext, options: Options, plan: _EvaluationPlan) -> Result:
    snapshot = context.snapshot
    rows, vectors = load_audible_vectors(context, plan.mask, plan.aspect)
    labels = encode_labels(context, options.label)[rows]
    assignments = []
    if plan.stored:
        warn_if_outdated(context, plan.stored.name)
        assignments.append(read_cluster_ids(snapshot, plan.stored)[rows])
    for count in plan.cluster_counts:
        assignments.append(1 + find_clusters(vectors, snapshot.keys[rows], count, options.seed))
    metrics, track_columns = [], []
    for ids in assignments:
        summary = ClusterSummary.from_labels(vectors, ids)
        silhouettes = summary.compute_silhouettes(vectors, ids)
        metrics.append(
            {"clusters": len(summary.ids), "separation": round(float(silhouettes.mean()), 4)}
            | measure_agreement(ids, labels)
        )
        track_columns.append((len(summary.ids), ids, silhouettes))
    if options.predictions:
        table = _build_track_table(context, rows, track_columns)
        output.write_rows(options.predictions, table, snapshot.store.options)
    n_labeled = int(np.count_nonzero(labels >= 0))
    return {
        "clusterings": metrics,
        "tracks": len(rows),
        "label": options.label,
        "labelled": n_labeled,
        "where": options.where,
        "protocol": _describe_protocol(context, options, plan, rows, n_labeled),
    }


def _select_clustering(
    context: QueryContext, options: Options
) -> tuple[ClusteringArtifact | None, str]:
    """Return the stored clustering to evaluate, if any, and the aspect of the vectors."""
    snapshot = context.snapshot
    names = [
        artifact.name
        for artifact in snapshot.list_artifacts(CLUSTERING.kind)
        if options.by in (None, get_aspect(snapshot, artifact.name))
    ]
    if not options.model and (options.clusters or not names):
        return None, options.by or DEFAULT_ASPECT
    only_name = names[0] if len(names) == 1 else None
    if not (options.model or only_name or DEFAULT_NAME in names):
        raise UsageError(f"choose a clustering with --model: {', '.join(names)}")
    stored = resolve_clustering(snapshot, options.model or only_name)
    return stored, options.by or get_aspect(snapshot, stored.name)


def _describe_protocol(
    context: QueryContext, options: Options, plan: _EvaluationPlan, rows: Array, n_labeled: int
) -> str:
    subjects = [f"the stored clustering {plan.stored.name}"] if plan.stored else []
    if plan.cluster_counts:
        subjects.append(format_count(len(plan.cluster_counts), "new clustering"))
    selection = format_count(len(rows), "track")
    if options.where:
        selection += f" that pass `{options.where}`"
    sentences = [
        f"{selection}, in {' and '.join(subjects)}",
        "Clusters are fitted without labels, and no track is held out",
        f"Agreement with `{options.label}` covers {format_count(n_labeled, 'labeled track')}",
    ]
    if plan.aspect != DEFAULT_ASPECT:
        sentences.append(f"Tracks are compared by {plan.aspect}")
    recordings = group_tracks(context).keys.recordings[rows]
    if n_copies := len(rows) - len(np.unique(recordings)):
        copies = format_count(n_copies, "extra copy", "extra copies")
        sentences.append(f"Every copy of a recording counts as a track ({copies} included)")
    if len(plan.cluster_counts) > 1:
        sentences.append("All rows use the same tracks, so the best row is optimistic")
    return ". ".join(sentences) + "."


def _build_track_table(
    context: QueryContext, rows: Array, track_columns: list[tuple[int, Array, Array]]
) -> pa.Table:
    track_ids = context.snapshot.tracks["track_id"].take(from_numpy(rows))
    return pa.concat_tables(
        pa.table(
            {
                "clusters": np.full(len(rows), n_clusters),
                "track_id": track_ids,
                "cluster": ids,
                "silhouette": silhouettes,
            }
        )
        for n_clusters, ids, silhouettes in track_columns
    )
