"""`snapshots`: list the snapshots that can be queried and restored."""

from typing import Any

from msdmine.errors import StoreError
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import CommandOptions
from msdmine.store.manifest import list_snapshot_numbers, read_manifests


class Options(CommandOptions):
    pass


def run(context: QueryContext, options: Options) -> list[dict[str, Any]]:
    store, rows = context.snapshot.store, []
    for number, manifest in read_manifests(store, list_snapshot_numbers(store)).items():
        if isinstance(manifest, StoreError):
            context.add_warning(f"snapshot {number} is unreadable; run `msdmine verify`")
        elif number > 0:
            rows.append(
                {
                    "snapshot": number,
                    "created": manifest.created,
                    "command": manifest.command,
                    "tracks": manifest.track_count,
                    "models": len(manifest.artifacts),
                    "run": manifest.run,
                }
            )
    return rows
