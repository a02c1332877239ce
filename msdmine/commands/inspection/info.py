"""`info`: describe a collection, or list its rejected files or its streams."""

from typing import Any, Self

import pyarrow.compute as pc
from pydantic import model_validator

from msdmine.commands.inspection.models import list_public_artifacts
from msdmine.commands.inspection.stream_reader import describe_streams, list_stored_streams
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import CommandOptions
from msdmine.store.catalog import format_source, list_public_columns
from msdmine.store.snapshot import Snapshot
from msdmine.store.source_index import read_source_index, table_to_entries


class Options(CommandOptions):
    rejects: bool = False
    """List the rejected files, each with its reason."""
    streams: bool = False
    """List the streams, each with its origin, its shape and the number of stale tracks."""

    @model_validator(mode="after")
    def _check_single_listing(self) -> Self:
        if self.rejects and self.streams:
            raise ValueError("give --rejects or --streams, not both")
        return self


def run(context: QueryContext, options: Options) -> dict[str, Any] | list[dict[str, Any]]:
    snapshot = context.snapshot
    if options.rejects:
        return _list_rejects(snapshot)
    if options.streams:
        return describe_streams(snapshot)
    manifest, tracks = snapshot.manifest, snapshot.tracks
    populated_columns = [
        name for name in list_public_columns(tracks) if tracks[name].null_count < len(tracks)
    ]
    return {
        "collection": snapshot.store.url,
        "snapshot": manifest.number,
        "created": manifest.created,
        "format": manifest.format,
        "kind": manifest.kind,
        "tracks": len(snapshot),
        "artists": pc.count_distinct(tracks["artist"]).as_py(),
        "hours": round((pc.sum(tracks["duration"]).as_py() or 0) / 3600, 2),
        "rejected": len(_list_rejects(snapshot)),
        "shards": len(snapshot.shards),
        "bytes": sum(file.size for file in {file for _, file in snapshot.iter_files()}),
        "recipe": manifest.recipe,
        "streams": list_stored_streams(snapshot),
        "columns": populated_columns,
        "models": [f"{a.kind} {a.name}" for a in list_public_artifacts(manifest)],
    }


def _list_rejects(snapshot: Snapshot) -> list[dict[str, Any]]:
    source_index = read_source_index(snapshot)
    entries = table_to_entries(source_index.filter(source_index["reason"].is_valid()))
    return [{"source": format_source(e.path, e.member), "reason": e.reason} for e in entries]
