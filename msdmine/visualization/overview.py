"""Summary statistics of a snapshot."""

from typing import Any

import pyarrow.compute as pc

from msdmine.store.snapshot import Snapshot


def summarize_collection(snapshot: Snapshot) -> dict[str, Any]:
    return snapshot.get_cached("collection summary", lambda: _compute_summary(snapshot))


def _compute_summary(snapshot: Snapshot) -> dict[str, Any]:
    manifest, tracks = snapshot.manifest, snapshot.tracks
    return {
        "name": snapshot.store.url.rpartition("/")[2].removesuffix(".msdmine"),
        "snapshot": manifest.number,
        "created": manifest.created,
        "kind": manifest.kind,
        "tracks": len(snapshot),
        "artists": pc.count_distinct(tracks["artist"]).as_py(),
        "hours": (pc.sum(tracks["duration"]).as_py() or 0) / 3600,
    }
