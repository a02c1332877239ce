"""`verify`: check a snapshot's files, and the collection's manifests and run records."""

from typing import Any

from msdmine.commands.maintenance.integrity import (
    SnapshotReport,
    find_damaged_checkpoints,
    find_damaged_records,
    verify_snapshot,
)
from msdmine.core.formatting import format_count
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import CommandOptions
from msdmine.store.attachments import ATTACHMENT_KIND
from msdmine.store.manifest import SHARD_LIST_ROLES

_REMOVAL_REMEDY = "`msdmine repair` removes it"


class Options(CommandOptions):
    pass


def run(context: QueryContext, options: Options) -> dict[str, Any]:
    store, report = context.snapshot.store, verify_snapshot(context, context.snapshot)
    rows = []

    def add_fault(path: str, owner: str, fault: str, remedy: str) -> None:
        url = store.get_url(path)
        rows.append({"file": url, "of": owner, "fault": fault, "remedy": remedy})
        context.fail_query(url, f"{fault}; {remedy}")

    for file, fault in report.faults.items():
        owner = report.owners[file]
        add_fault(file.path, owner, fault, _get_remedy(owner, report))
    for path, owner in find_damaged_records(store).items():
        add_fault(path, owner, "damaged", _REMOVAL_REMEDY)
    for file in find_damaged_checkpoints(context):
        add_fault(file.path, "checkpoint", "damaged", _REMOVAL_REMEDY)
    byte_count = sum(file.size for file in report.owners)
    return {"files": len(report.owners), "bytes": byte_count, "faults": rows}


def format_summary(result: dict[str, Any]) -> str:
    files = f"{format_count(result['files'], 'file')} ({result['bytes'] / 1e6:,.1f} MB)"
    return f"{files} verified, {len(result['faults']):,} damaged or missing"


def _get_remedy(owner: str, report: SnapshotReport) -> str:
    if not report.is_repairable:
        return "`msdmine restore` an earlier snapshot, then run the job again"
    if owner in SHARD_LIST_ROLES and report.is_lost(SHARD_LIST_ROLES):
        return "`msdmine repair` reads every track again and keeps the labels"
    if owner.startswith(f"{ATTACHMENT_KIND} "):
        return "run `msdmine repair`, which names the file to attach again"
    if " " not in owner:  # A role in the manifest, not a stream or an artifact.
        return "`msdmine repair` rewrites it"
    return "run `msdmine repair`, then the job again, to rebuild it"
