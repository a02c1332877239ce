"""`gc`: delete old snapshots and unreferenced files."""

from msdmine.core.formatting import format_count
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import CommandOptions, Count
from msdmine.runtime.planner import Plan, Result
from msdmine.runtime.step_context import StepContext
from msdmine.store.garbage_collection import collect_garbage
from msdmine.store.manifest import list_snapshot_numbers


class Options(CommandOptions):
    keep: Count = 7
    """The number of latest snapshots to keep."""


def plan(context: QueryContext, options: Options) -> Plan:
    expired = list_snapshot_numbers(context.snapshot.store)[: -options.keep]
    count = sum(number > 0 for number in expired)
    work = f"Deleting {format_count(count, 'old snapshot')} and unreferenced files"
    return Plan(work=work, counts={"snapshots": count})


def execute(context: StepContext, options: Options, plan: Plan) -> Result:
    deleted = collect_garbage(context.snapshot.store, options.keep)
    for number in deleted.unreadable_snapshots:
        context.add_warning(
            f"no data file was deleted, because snapshot {number} is unreadable and may reference "
            "any of them; run `msdmine repair`, or expire that snapshot with a lower --keep"
        )
    return {
        "snapshots": deleted.snapshot_count,
        "files": deleted.file_count,
        "bytes": deleted.byte_count,
    }


def format_summary(result: Result) -> str:
    snapshots = format_count(result["snapshots"], "snapshot")
    files = format_count(result["files"], "file")
    return f"deleted {snapshots} and {files} ({result['bytes'] / 1e6:,.1f} MB)"
