"""Recovery of a transaction from damaged files, for `repair` and `restore --repair`."""

from collections.abc import Set

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from msdmine.commands.maintenance.integrity import SnapshotReport
from msdmine.core.arrow import from_numpy, to_numpy
from msdmine.core.formatting import format_count
from msdmine.errors import StoreError
from msdmine.runtime.planner import Result
from msdmine.runtime.source_reader import reread_tracks
from msdmine.runtime.step_context import StepContext
from msdmine.store.attachment_recovery import recover_attachments
from msdmine.store.manifest import SHARD_LIST_ROLES, TRACK_TABLE_ROLES, File, Shard
from msdmine.store.source_index import read_source_index, rebuild_source_index, write_source_index
from msdmine.store.transaction import Transaction


def repair_snapshot(
    context: StepContext, report: SnapshotReport, *, remove_unreadable: bool
) -> Result:
    """Remove every reference to the faulty files in `report` from the transaction.

    Tables are rewritten from their other copy, frames are read again from their sources, and
    computed streams and artifacts are dropped, so that their steps rebuild them.
    """
    transaction, faulty_files = context.snapshot, report.faults.keys()
    if not report.is_repairable:
        raise StoreError(
            "both copies of the track table are damaged; `msdmine restore` an earlier snapshot"
        )
    if report.has_fault(*TRACK_TABLE_ROLES):
        transaction.reload_tracks(from_parquet=report.has_fault("catalog"))
    if report.has_fault(*SHARD_LIST_ROLES):
        _rewrite_shard_list(transaction, is_lost=report.is_lost(SHARD_LIST_ROLES))
    if report.has_fault("sources"):
        rebuild_source_index(transaction)
        context.add_warning("the record of removed tracks is lost; the next ingest adds them again")
    lost_attachments = recover_attachments(transaction, faulty_files)
    for source in lost_attachments:
        context.add_warning(f"the stored copy of {source} is lost; attach it again")
    dropped_artifacts = _drop_artifacts(context, faulty_files)
    transaction.set_shards(_drop_computed_streams(s, faulty_files) for s in transaction.shards)

    rows = _find_rows_without_frames(transaction, faulty_files)
    unreadable_rows = reread_tracks(context, rows) if len(rows) else rows
    if len(unreadable_rows):
        if not remove_unreadable:
            raise _make_unreadable_error(transaction, unreadable_rows)
        _remove_tracks(transaction, unreadable_rows)
    return {
        "faults": len(faulty_files),
        "reread": len(rows) - len(unreadable_rows),
        "removed": len(unreadable_rows),
        "forgotten": dropped_artifacts,
        "attach_again": lost_attachments,
    }


def _rewrite_shard_list(transaction: Transaction, *, is_lost: bool) -> None:
    """Replace a lost list with shards that have no streams, so that every track is read again."""
    if is_lost:
        row_counts = np.bincount(to_numpy(transaction.tracks["_shard"]))
        shards = tuple(Shard(rows=row_count, streams={}) for row_count in row_counts.tolist())
    else:
        shards = transaction.shards
    files = transaction.writer.save_shard_list(shards)
    transaction.update(files=transaction.manifest.files | files)


def _drop_artifacts(context: StepContext, faulty_files: Set[File]) -> list[str]:
    names = []
    for artifact in context.snapshot.manifest.artifacts:
        if faulty_files.isdisjoint(artifact.files.values()):
            continue
        context.snapshot.remove_artifact(artifact.kind, artifact.name)
        names.append(f"{artifact.kind} {artifact.name}")
        options = artifact.provenance.options if artifact.provenance else {}
        listed = ", ".join(f"{name}={value}" for name, value in options.items())
        suffix = f" with its options ({listed})" if listed else ""
        context.add_warning(f"{names[-1]} was damaged and has been dropped; build it again{suffix}")
    return names


def _drop_computed_streams(shard: Shard, faulty_files: Set[File]) -> Shard:
    streams = {
        name: stream
        for name, stream in shard.streams.items()
        if not (stream.key and stream.file in faulty_files)
    }
    return Shard(rows=shard.rows, streams=streams)


def _find_rows_without_frames(
    transaction: Transaction, faulty_files: Set[File]
) -> NDArray[np.int64]:
    is_faulty = [
        not shard.streams or any(stream.file in faulty_files for stream in shard.streams.values())
        for shard in transaction.shards
    ]
    return np.flatnonzero(np.array(is_faulty, bool)[to_numpy(transaction.tracks["_shard"])])


def _make_unreadable_error(transaction: Transaction, rows: NDArray[np.int64]) -> StoreError:
    (example,) = transaction.get_records(rows[:1], ["track_id", "source"])
    return StoreError(
        f"{format_count(len(rows), 'damaged track')} cannot be read again, such as "
        f"{example['track_id']} from {example['source']}; if the source files have moved or "
        "changed, run `msdmine ingest` first, which keeps their labels; otherwise put them back, "
        "or add --remove-unreadable"
    )


def _remove_tracks(transaction: Transaction, rows: NDArray[np.int64]) -> None:
    """Remove the tracks from the source index too, so that ingest adds a file that returns."""
    index = read_source_index(transaction)
    track_ids = transaction.tracks["track_id"].take(from_numpy(rows))
    write_source_index(transaction, index.filter(pc.invert(pc.is_in(index["track_id"], track_ids))))
    transaction.remove_tracks(transaction.rows_to_mask(rows))
