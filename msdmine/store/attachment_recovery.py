"""Recovery from damaged attachment files, for `repair`."""

from collections.abc import Set

from msdmine.core.arrow import to_numpy
from msdmine.store.attached_columns import refresh_columns
from msdmine.store.attached_tables import refresh_plays, refresh_table
from msdmine.store.attached_vectors import refresh_vectors
from msdmine.store.attachment_migration import DISPLACED_KIND, reconstruct_attachment
from msdmine.store.attachments import Attachment, get_next_number, list_attachments
from msdmine.store.column_ownership import get_owner_column
from msdmine.store.manifest import STREAM_KIND, File
from msdmine.store.transaction import Transaction


def recover_attachments(transaction: Transaction, damaged_files: Set[File]) -> list[str]:
    """Remove every reference to `damaged_files` from attachments and their merged views.

    Labels keep their effective values, which the track table has. Returns what must be attached
    again: paths or URLs, or a description where format 1 recorded none.
    """
    lost: list[str] = []
    stale_views: set[tuple[str, str]] = set()
    for artifact in transaction.manifest.artifacts:
        kind, name = artifact.kind, artifact.name
        if damaged_files.isdisjoint(artifact.files.values()):
            continue
        if kind == DISPLACED_KIND:
            transaction.remove_artifact(kind, name)
        elif kind == STREAM_KIND and artifact.info["type"] == "vectors":
            transaction.remove_artifact(kind, name)
            stale_views.add(("vectors", name))
        elif kind in ("table", "plays"):
            stale_views.add((kind, name))
            if not list_attachments(transaction.manifest, kind, name):
                lost.append(f"{kind} {name}")

    stale_columns: list[str] = []
    for attachment in list_attachments(transaction.manifest):
        if damaged_files.isdisjoint(attachment.files.values()):
            continue
        lost += attachment.sources
        if attachment.content == "labels":
            _reconstruct_labels(transaction, attachment)
            stale_columns += attachment.names
        else:
            stale_views.add((attachment.content, attachment.names[0]))
            if not attachment.sources:
                lost.append(f"{attachment.content} {attachment.names[0]}")
        transaction.remove_attachment(attachment)

    if stale_columns:
        refresh_columns(transaction, stale_columns)
    for content, name in sorted(stale_views):
        {"table": refresh_table, "plays": refresh_plays, "vectors": refresh_vectors}[content](
            transaction, name
        )
    return list(dict.fromkeys(lost))


def _reconstruct_labels(transaction: Transaction, damaged: Attachment) -> None:
    """Add one attachment per column with the cells that `damaged` owns."""
    for name in damaged.names:
        owners = to_numpy(transaction.tracks[get_owner_column(name)].fill_null(-1))
        attachment = damaged.copy_with(
            number=get_next_number(transaction.manifest),
            names=(name,),
            needs_source=damaged.source is not None,
        )
        transaction.put_attachment(
            reconstruct_attachment(
                transaction.writer, attachment, transaction.tracks, owners == damaged.number
            )
        )
