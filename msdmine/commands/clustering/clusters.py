"""`clusters`: each cluster's name, size and typical tracks."""

import pyarrow as pa

from msdmine.runtime.artifacts.clustering import list_clusters, resolve_clustering, warn_if_outdated
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import CommandOptions, Name

_TERMINAL_COLUMNS = ("cluster", "name", "size", "separation", "typical")


class Options(CommandOptions):
    model: Name | None = None
    """The clustering, if there are several. Default: the one made without --name."""


def run(context: QueryContext, options: Options) -> pa.Table:
    artifact = resolve_clustering(context.snapshot, options.model)
    warn_if_outdated(context, artifact.name)
    table = list_clusters(context.snapshot, artifact)
    return table.replace_schema_metadata({"shown": "\n".join(_TERMINAL_COLUMNS)})
