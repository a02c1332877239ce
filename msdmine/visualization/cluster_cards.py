"""The summary card of each cluster."""

from typing import Any

from msdmine.runtime.artifacts.clustering import (
    CLUSTERING,
    ClusteringArtifact,
    list_clusters,
    warn_if_outdated,
)
from msdmine.runtime.context import TRACK_COLUMNS, QueryContext
from msdmine.store.snapshot import Snapshot
from msdmine.visualization.legend import format_equality_filter, get_cluster_color

_MEDIAN_FORMATS = {"tempo": "{:.0f} BPM", "year": "around {:.0f}"}


def build_cluster_cards(context: QueryContext) -> list[dict[str, Any]]:
    """Describe the default clustering, or else the first one, largest cluster first."""
    snapshot = context.snapshot
    if not (clusterings := CLUSTERING.list_all(snapshot)):
        return []
    artifact = CLUSTERING.find(snapshot, "default") or clusterings[0]
    warn_if_outdated(context, artifact.name)
    return snapshot.get_cached("cluster cards", lambda: _build_cards(snapshot, artifact))


def _build_cards(snapshot: Snapshot, artifact: ClusteringArtifact) -> list[dict[str, Any]]:
    column = artifact.info.column
    groups = snapshot.tracks.select([column, *_MEDIAN_FORMATS]).group_by(column, use_threads=False)
    medians = groups.aggregate([(name, "approximate_median") for name in _MEDIAN_FORMATS])
    traits = {row[column]: _format_medians(row) for row in medians.to_pylist()}
    return [
        {
            **{name: row[name] for name in ("cluster", "name", "size")},
            "colour": get_cluster_color(row["cluster"]),
            "where": format_equality_filter(column, row["cluster"]),
            "traits": traits[row["cluster"]],
            "typical": snapshot.get_records(
                snapshot.find_rows_by_id(row["typical_ids"]), TRACK_COLUMNS
            ),
        }
        for row in list_clusters(snapshot, artifact).to_pylist()
    ]


def _format_medians(row: dict[str, Any]) -> str:
    return " · ".join(
        template.format(median)
        for name, template in _MEDIAN_FORMATS.items()
        if (median := row[f"{name}_approximate_median"])
    )
