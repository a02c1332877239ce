"""The checks that stop an ingest whose input points to a wrong setup."""

from collections.abc import Mapping

import pyarrow as pa

from msdmine.commands.ingestion.change_detection import SourceDiff
from msdmine.core.formatting import format_count
from msdmine.errors import InputError
from msdmine.io.locations import to_printable
from msdmine.sources.playlists import STREAM_REASON
from msdmine.store.catalog import format_source
from msdmine.store.snapshot import Snapshot

# If a run reads fewer files, unchanged files fill the sample. One bad download as a night's only
# new file is then a reject, not a failed job.
_MIN_REJECT_SAMPLE = 10
_MAX_UNCHECKED_PRUNES = 3
_MAX_EXAMPLES = 5


def check_single_kind(snapshot: Snapshot, examples: Mapping[str | None, str]) -> None:
    """Reject a mixture of MSD songs and audio. `examples` has one path per kind of file."""
    paths = {snapshot.manifest.kind: "already in the collection"} | dict(examples)
    if "msd" in paths and "audio" in paths:
        raise InputError(
            f"MSD songs ({to_printable(paths['msd'])}) and audio ({to_printable(paths['audio'])}) "
            "cannot share a collection, because MSD timbre is not MFCC; use two collections, or "
            "--exclude one kind"
        )


def check_reject_share(diff: SourceDiff, results: pa.Table, max_rejects: float) -> None:
    """Raise `InputError` if too many of the files read are rejected.

    Rejects that the index already records are ignored, so accepting them once is enough.
    """
    known = diff.index.filter(diff.index["reason"].is_valid()).select(["path", "member", "reason"])
    known_rejects = {tuple(entry.values()) for entry in known.to_pylist()}
    rejects = results.filter(results["reason"].is_valid()).select(["_path", "_member", "reason"])
    records = (tuple(reject.values()) for reject in rejects.to_pylist())
    new_rejects = [record for record in records if record not in known_rejects]
    total_count = len(results) + int(diff.is_unchanged.sum())
    if len(new_rejects) < total_count:  # Stream URLs beside readable files are no wrong setup.
        new_rejects = [record for record in new_rejects if record[2] != STREAM_REASON]
    read_count = len(results) - len(rejects) + len(new_rejects)
    if len(new_rejects) > max_rejects * max(read_count, min(total_count, _MIN_REJECT_SAMPLE)):
        examples = "".join(
            f"\n  {format_source(path, member)}: {reason}"
            for path, member, reason in new_rejects[:_MAX_EXAMPLES]
        )
        raise InputError(
            f"rejected {len(new_rejects):,} of the {format_count(read_count, 'file')} read, more "
            f"than --max-rejects {max_rejects:g} allows, so nothing was changed; fix or delete "
            f"them, or run once with --max-rejects 1 to record them as rejects:{examples}"
        )


def is_over_prune_limit(prune_count: int, track_count: int, max_prune: float) -> bool:
    """Unless `max_prune` is 0, a few tracks are allowed, so a small collection can be pruned."""
    is_few = prune_count <= _MAX_UNCHECKED_PRUNES and max_prune > 0
    return not is_few and prune_count / max(track_count, 1) > max_prune


def check_prune_share(prune_count: int, track_count: int, max_prune: float) -> None:
    if is_over_prune_limit(prune_count, track_count, max_prune):
        raise InputError(
            f"--prune would remove {prune_count:,} of {format_count(track_count, 'track')}, more "
            f"than --max-prune {max_prune:g} allows, so nothing was changed; check that the "
            "sources are complete, or run once with --max-prune 1"
        )
