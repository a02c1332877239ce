"""`attach`: label tables, vectors, play counts and the MSD's companion datasets."""

from typing import TYPE_CHECKING

from msdmine.commands.ingestion.attach_options import Options
from msdmine.core.formatting import format_count
from msdmine.errors import UsageError

if TYPE_CHECKING:
    from msdmine.runtime.context import QueryContext
    from msdmine.runtime.planner import Plan, Result
    from msdmine.runtime.step_context import StepContext


def plan(context: QueryContext, options: Options) -> Plan:
    from msdmine.commands.ingestion.attach_removal import select_attachments
    from msdmine.runtime.planner import Plan

    if not options.undo:
        file_count = len(set(options.files))
        work = f"Reading {format_count(file_count, 'annotation file')}"
        return Plan(work=work, counts={"files": file_count})
    attachments = select_attachments(context.snapshot.manifest, options.files, options.columns)
    work = f"Undoing {', '.join(options.columns or (item.artifact_name for item in attachments))}"
    return Plan(work=work, counts={"rows": sum(attachment.rows for attachment in attachments)})


def execute(context: StepContext, options: Options, plan: Plan) -> Result:
    from msdmine.commands.ingestion.attach_files import attach_files
    from msdmine.commands.ingestion.attach_removal import undo_attachments
    from msdmine.runtime.collection_streams import refresh_collection_streams

    context.snapshot.migrate_attachments()
    if options.undo:
        result = {"undone": undo_attachments(context, options.files, options.columns)}
    else:
        model_urls = _select_model_files(context, options)
        table_urls = [url for url in options.files if url not in model_urls]
        update = {"files": table_urls} | ({} if table_urls else {"as_": None})
        result = attach_files(context, options.model_copy(update=update))
    refresh_collection_streams(context)
    if not options.undo and model_urls:  # Last, because a model can read the attached vectors.
        from msdmine.commands.imported_models import attach_model

        result["models"] = [
            attach_model(context, url, options.as_, replace=options.replace) for url in model_urls
        ]
    return result


def _select_model_files(context: QueryContext, options: Options) -> list[str]:
    urls = [url for url in dict.fromkeys(options.files) if url.lower().endswith(".npz")]
    if urls:
        from msdmine.commands.imported_models import is_model_file

        urls = [url for url in urls if is_model_file(context, url)]
    if urls and options.as_ and len(set(options.files)) > 1:
        raise UsageError(f"--as {options.as_} names one model; attach the other files separately")
    return urls


def format_summary(result: Result) -> str:
    if "undone" in result:
        parts = [f"{row['as']} from {row['file'] or 'format 1'}" for row in result["undone"]]
        return f"removed {'; '.join(dict.fromkeys(parts))}"
    parts = [
        f"{row['as']}: {row['matched']:,} of {format_count(row['rows'], 'row')} matched "
        f"{format_count(row['tracks'], 'track')}"
        + (f", {format_count(row['ambiguous'], 'ambiguous name')}" if row["ambiguous"] else "")
        for row in result["attached"]
    ]
    parts += [
        f"{row['kind']} {row['name']} applied to {format_count(row['computed'], 'track')}"
        for row in result.get("models", ())
    ]
    if result["conflicts"]:
        parts.append(f"{format_count(result['conflicts'], 'conflicting cell')} left empty")
    return "; ".join(parts)
