"""Storage of the tables that do not become columns: lyrics, similar tracks, mismatches, plays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.commands.ingestion.attach_removal import revert_if_unchanged
from msdmine.commands.ingestion.attach_revisions import list_revisions, put_revision
from msdmine.core.arrow import to_numpy
from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.runtime.artifacts.plays import map_tracks_to_items
from msdmine.sources.annotations.contents import FactTable
from msdmine.sources.annotations.matching import build_no_match_error
from msdmine.sources.annotations.plays import Plays
from msdmine.store import attached_tables
from msdmine.store.attachments import Attachment, concatenate_rows, list_attachments, save_rows
from msdmine.store.snapshot import Snapshot
from msdmine.store.transaction import Transaction


def match_facts(snapshot: Snapshot, facts: FactTable, name: str) -> dict[str, Any]:
    """Report how many of the table's tracks the collection has."""
    track_ids = facts.table["track_id"].unique().cast(pa.string())
    match_count = int(to_numpy(pc.is_in(track_ids, snapshot.tracks["track_id"])).sum())
    if facts.name == "lyrics" and not match_count:
        raise build_no_match_error(snapshot.tracks, track_ids, "it")
    return _build_report(name, "track_id", len(track_ids), match_count, match_count)


def store_facts(transaction: Transaction, tables: Sequence[tuple[Attachment, pa.Table]]) -> None:
    """Store the tables that one command gives to one name. A track's new rows replace its old."""
    (name,), replace = tables[0][0].names, tables[0][0].replace
    attached_tables.migrate_table(transaction, "table", name)
    artifacts, stored = transaction.manifest.artifacts, transaction.find_artifact("table", name)
    schemas = [table.schema for _, table in tables]
    if stored and not replace:
        schemas.append(transaction.load(stored.files["table"]).schema)
    if any(schema.names != schemas[0].names for schema in schemas):
        raise InputError(f"the table {name!r} has other columns; choose another name with --as")
    with revert_if_unchanged(transaction):
        if replace:
            _remove_attachments(transaction, "table", name)
        for attachment, table in tables:
            changes = _select_changed_tracks(transaction, attachment, table)
            if len(changes):
                saved = save_rows(transaction.writer, attachment, changes)
                put_revision(transaction, saved, _merge_facts)
    if transaction.manifest.artifacts != artifacts:
        attached_tables.refresh_table(transaction, name)


def match_plays(snapshot: Snapshot, blocks: Sequence[pa.Table], name: str) -> dict[str, Any]:
    """Report how many rows have an item that is a track. The other rows are stored too."""
    row_count, match_count, track_count = sum(map(len, blocks)), 0, 0
    if row_count and len(snapshot):
        chunks = [chunk for block in blocks for chunk in block["item"].chunks]
        items, counts = pa.chunked_array(chunks).value_counts().flatten()
        item_indices = map_tracks_to_items(snapshot, items.cast(pa.string()))
        item_indices = item_indices[item_indices >= 0]
        match_count = int(to_numpy(counts)[np.unique(item_indices)].sum())
        track_count = len(item_indices)
    return _build_report(name, "item", row_count, match_count, track_count)


def store_plays(transaction: Transaction, attachment: Attachment, plays: Plays) -> None:
    """Store the plays of one command, unless its files' earlier revisions contain them."""
    (name,) = attachment.names
    attached_tables.migrate_table(transaction, "plays", name)
    artifacts, stored = transaction.manifest.artifacts, transaction.find_artifact("plays", name)
    with revert_if_unchanged(transaction):
        if attachment.replace:
            _remove_attachments(transaction, "plays", name)
        if revisions := list_revisions(transaction.manifest, attachment):
            earlier = attached_tables.merge_plays(transaction, revisions)
            if attached_tables.merge_if_new(plays, earlier) is None:
                return
        attachment = _save_plays(transaction, attachment, plays)
        put_revision(transaction, attachment, _merge_plays)
    if transaction.manifest.artifacts == artifacts:
        return
    if stored is None or attachment.replace:
        attached_tables.put_plays(transaction, name, plays, attachment.files)
        return
    earlier = attached_tables.read_plays(transaction, stored.files)
    if merged := attached_tables.merge_if_new(plays, earlier):
        files = attached_tables.save_plays(transaction.writer, merged)
        attached_tables.put_plays(transaction, name, merged, files)


def _remove_attachments(transaction: Transaction, content: str, name: str) -> None:
    for attachment in list_attachments(transaction.manifest, content, name):
        transaction.remove_attachment(attachment)


def _select_changed_tracks(snapshot: Snapshot, attachment: Attachment, table: pa.Table) -> pa.Table:
    """Keep the rows of the tracks for which the file's earlier revisions have other rows."""
    if not (revisions := list_revisions(snapshot.manifest, attachment)):
        return table
    previous = attached_tables.select_latest_rows(concatenate_rows(snapshot, revisions))
    _, previous_digests = _hash_tracks(previous.drop_columns("_sequence"))
    groups, digests = _hash_tracks(table)
    return table.filter(~np.isin(digests, previous_digests)[groups])


def _hash_tracks(table: pa.Table) -> tuple[Array, Array]:
    """Return each row's track index, and an order-independent digest of each track's rows."""
    from pandas.util import hash_pandas_object

    groups = attached_tables.encode_tracks(table)
    digests = np.zeros(groups.max(initial=-1) + 1, np.uint64)
    np.add.at(digests, groups, hash_pandas_object(table.to_pandas(), index=False).to_numpy())
    return groups, digests


def _merge_facts(
    transaction: Transaction, merged: Attachment, revisions: Sequence[Attachment]
) -> Attachment:
    table = attached_tables.select_latest_rows(concatenate_rows(transaction, revisions))
    return save_rows(transaction.writer, merged, table)


def _merge_plays(
    transaction: Transaction, merged: Attachment, revisions: Sequence[Attachment]
) -> Attachment:
    return _save_plays(transaction, merged, attached_tables.merge_plays(transaction, revisions))


def _save_plays(transaction: Transaction, attachment: Attachment, plays: Plays) -> Attachment:
    files = attached_tables.save_plays(transaction.writer, plays)
    return attachment.copy_with(files=files, rows=len(plays.histories.items))


def _build_report(name: str, by: str, rows: int, matched: int, tracks: int) -> dict[str, Any]:
    return {
        "as": name,
        "by": by,
        "rows": rows,
        "matched": matched,
        "tracks": tracks,
        "ambiguous": 0,
    }
