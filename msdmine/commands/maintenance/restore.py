"""`restore`: commit an earlier snapshot again, under a new number."""

from pydantic import Field

from msdmine.commands.maintenance.integrity import verify_snapshot
from msdmine.commands.maintenance.recovery import repair_snapshot
from msdmine.core.formatting import format_count
from msdmine.errors import StoreError
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import CommandOptions
from msdmine.runtime.planner import Plan, Result
from msdmine.runtime.step_context import StepContext
from msdmine.store.runs import write_run
from msdmine.store.snapshot import read_snapshot


class Options(CommandOptions):
    positional = ("snapshot",)

    snapshot: int = Field(ge=0)
    """The snapshot to restore; `msdmine snapshots` lists them."""
    repair: bool = False
    """Repair the snapshot if it has damaged files, instead of failing."""
    remove_unreadable: bool = False
    """Like --repair, and remove the damaged tracks whose source files are missing or changed."""


def plan(context: QueryContext, options: Options) -> Plan:
    track_count = len(read_snapshot(context.snapshot.store, options.snapshot))
    work = f"Restoring snapshot {options.snapshot}"
    return Plan(work=work, counts={"tracks": track_count}, changes_tracks=True)


def execute(context: StepContext, options: Options, plan: Plan) -> Result:
    store = context.snapshot.store
    context.record.restoring = options.snapshot
    write_run(store, context.record)  # From now on, gc keeps that snapshot's files.
    earlier = read_snapshot(store, options.snapshot)
    report = verify_snapshot(context, earlier)
    allows_repair = options.repair or options.remove_unreadable
    if report.faults and not (allows_repair and report.is_repairable):
        example = store.get_url(next(iter(report.faults)).path)
        remedy = "add --repair, or " if report.is_repairable else ""
        raise StoreError(
            f"snapshot {options.snapshot} has "
            f"{format_count(len(report.faults), 'damaged or missing file')}, such as {example}; "
            f"{remedy}restore another snapshot"
        )
    context.snapshot.restore(earlier)
    result: Result = {"restored": options.snapshot}
    if report.faults:
        result |= repair_snapshot(context, report, remove_unreadable=options.remove_unreadable)
    return result | {"tracks": len(context.snapshot)}


def format_summary(result: Result) -> str:
    return f"restored snapshot {result['restored']}, with {format_count(result['tracks'], 'track')}"
