"""Detection of damaged and missing files, for `verify`, `repair` and `restore`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched

from msdmine.io.object_store import ObjectStore
from msdmine.runtime.context import QueryContext
from msdmine.store.checkpoints import read_checkpoints
from msdmine.store.files import DamagedFileError, Fault, check_file
from msdmine.store.manifest import (
    TRACK_TABLE_ROLES,
    DamagedManifestError,
    File,
    get_manifest_path,
    list_snapshot_numbers,
    read_manifests,
)
from msdmine.store.runs import get_run_path, read_runs
from msdmine.store.snapshot import Snapshot

_FILES_PER_TASK = 16


@dataclass(frozen=True)
class SnapshotReport:
    """The owner of each file of a snapshot, and the fault of each file that has one."""

    owners: Mapping[File, str]
    faults: Mapping[File, Fault]

    def has_fault(self, *owners: str) -> bool:
        """Return whether a file of one of `owners` has a fault."""
        return any(self.owners[file] in owners for file in self.faults)

    def is_lost(self, roles: Sequence[str]) -> bool:
        """Return whether the table that is stored under `roles` has no intact copy."""
        copies = [file for file, owner in self.owners.items() if owner in roles]
        return bool(copies) and all(file in self.faults for file in copies)

    @property
    def is_repairable(self) -> bool:
        return not self.is_lost(TRACK_TABLE_ROLES)


def list_file_owners(snapshot: Snapshot) -> dict[File, str]:
    """Map each file of `snapshot` to its owner. A lost shard list omits the streams."""
    with suppress(DamagedFileError):
        return {file: owner for owner, file in snapshot.iter_files()}
    return {file: owner for owner, file in snapshot.manifest.iter_files()}


def verify_snapshot(context: QueryContext, snapshot: Snapshot) -> SnapshotReport:
    """Check every file of `snapshot` against its checksum, on the executor."""
    owners = list_file_owners(snapshot)
    return SnapshotReport(owners, _find_faults(context, list(owners)))


def find_damaged_checkpoints(context: QueryContext) -> dict[File, str]:
    """Map each damaged file of an interrupted run to the key of its checkpoint.

    A missing file is no fault: a resumed run ignores its checkpoint.
    """
    checkpoints = read_checkpoints(context.snapshot.store).items()
    keys = {file: key for key, value in checkpoints if value for file in value.list_files()}
    faults = _find_faults(context, list(keys))
    return {file: keys[file] for file, fault in faults.items() if fault == "damaged"}


def find_damaged_records(store: ObjectStore) -> dict[str, str]:
    """Map the path of each damaged manifest and run record to a description of it."""
    records = {}
    for number, manifest in read_manifests(store, list_snapshot_numbers(store)).items():
        if isinstance(manifest, DamagedManifestError):
            records[get_manifest_path(number)] = f"snapshot {number}"
        elif isinstance(manifest, Exception):
            raise manifest
    runs = (record.run for record in read_runs(store) if record.state == "damaged")
    return records | {get_run_path(run_id): f"run {run_id}" for run_id in runs}


def _find_faults(context: QueryContext, files: Sequence[File]) -> dict[File, Fault]:
    groups = list(batched(files, _FILES_PER_TASK, strict=False))
    check, weights = partial(_check_files, context.snapshot.store), list(map(len, groups))
    results = context.executor.map(check, groups, "Verifying", weights=weights, unit="files")
    return {file: fault for faults in results for file, fault in faults.items()}


def _check_files(store: ObjectStore, files: Sequence[File]) -> dict[File, Fault]:
    return {file: fault for file in files if (fault := check_file(store, file))}
