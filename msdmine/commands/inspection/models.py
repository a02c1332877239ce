"""`models`: list the stored models, indexes and attached tables."""

from typing import Any

from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import CommandOptions
from msdmine.store.attachment_migration import DISPLACED_KIND
from msdmine.store.manifest import Artifact, Manifest


class Options(CommandOptions):
    pass


def run(context: QueryContext, options: Options) -> list[dict[str, Any]]:
    return list(map(_describe_artifact, list_public_artifacts(context.snapshot.manifest)))


def list_public_artifacts(manifest: Manifest) -> list[Artifact]:
    return [artifact for artifact in manifest.artifacts if artifact.kind != DISPLACED_KIND]


def _describe_artifact(artifact: Artifact) -> dict[str, Any]:
    """Attached tables and format 1 artifacts have no provenance, so those fields are null."""
    provenance = artifact.provenance
    return {
        "name": artifact.name,
        "kind": artifact.kind,
        "bytes": sum(file.size for file in artifact.files.values()),
        "details": {k: v for k, v in artifact.info.items() if isinstance(v, str | int | float)},
        "options": provenance.options if provenance else None,
        "msdmine_version": provenance.version if provenance else None,
        "provenance": provenance
        and {
            "options": provenance.resolved_options,
            "seed": provenance.resolved_options.get("seed"),
            "versions": provenance.versions,
            "imported_from": provenance.imported_from,
        },
    }
