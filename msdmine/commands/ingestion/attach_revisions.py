"""Revisions: what is new in a file that was attached before, and the merging of old ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.core.arrow import from_numpy, to_numpy
from msdmine.core.ragged import Array
from msdmine.sources.annotations.values import match_spellings
from msdmine.store.attachment_join import bind_paths
from msdmine.store.attachments import (
    Attachment,
    concatenate_rows,
    get_next_number,
    list_attachments,
    load_rows,
    mask_latest,
    save_rows,
)
from msdmine.store.catalog import assign_columns
from msdmine.store.manifest import Manifest
from msdmine.store.transaction import Transaction

# Per file. Older revisions are merged, which bounds the storage and the depth of `--undo`.
MAX_REVISIONS = 3


def list_revisions(manifest: Manifest, attachment: Attachment) -> list[Attachment]:
    """Return the stored revisions of the same table as `attachment`, oldest first."""

    def get_identity(item: Attachment) -> tuple[Any, ...]:
        name = None if item.content == "labels" else item.names
        return item.sources, item.member, item.by, item.fills_only, item.is_reconstructed, name

    attachments = list_attachments(manifest, attachment.content)
    return [item for item in attachments if get_identity(item) == get_identity(attachment)]


def put_revision(
    transaction: Transaction,
    attachment: Attachment,
    merge: Callable[[Transaction, Attachment, Sequence[Attachment]], Attachment],
) -> None:
    """Number and add a saved `attachment`, merging the oldest revisions above `MAX_REVISIONS`.

    `merge` saves the contents of two revisions as the attachment that it is given.
    """
    transaction.put_attachment(attachment.copy_with(number=get_next_number(transaction.manifest)))
    revisions = list_revisions(transaction.manifest, attachment)
    if len(revisions) > MAX_REVISIONS:
        older, newer = revisions[:2]
        merged = newer.copy_with(
            names=tuple(dict.fromkeys(older.names + newer.names)),
            first_sequence=older.first_sequence or older.sequence,
        )
        transaction.remove_attachment(older)
        transaction.put_attachment(merge(transaction, merged, [older, newer]))


def add_label_revision(
    transaction: Transaction,
    attachment: Attachment,
    table: pa.Table,
    revisions: Sequence[Attachment],
) -> tuple[pa.Table, pa.Table]:
    """Store the cells of `table` that differ from what the earlier `revisions` give.

    Unchanged cells keep their old sequence number, so they never override a later correction.
    Returns `table` with its final path bindings, and the rows that were stored.
    """
    changes = table
    if revisions:
        previous = concatenate_rows(transaction, _update_revisions(transaction, revisions, table))
        table, changes = _find_changes(table, previous, attachment.names)
    if len(changes):
        put_revision(transaction, save_rows(transaction.writer, attachment, changes), _merge_labels)
    return table, changes


def _update_revisions(
    transaction: Transaction, revisions: Sequence[Attachment], table: pa.Table
) -> list[Attachment]:
    """Copy the spellings and path suffixes of `table` to `revisions`, which keep their rank."""
    has_new_suffixes = False
    for revision in revisions:
        rows = load_rows(transaction, revision)
        columns = {
            name: match_spellings(rows[name], reference=table[name])
            for name in revision.names
            if name in table.column_names
        }
        if revision.unbound_rows:
            indices = pc.index_in(rows["_key"], table["_key"])
            suffixes = pc.coalesce(table["_suffix"].take(indices), rows["_suffix"])
            # The suffixes change when the library has moved. They are trusted if they reproduce
            # an existing binding.
            is_confirmed = to_numpy(pc.equal(table["_track_id"].take(indices), rows["_track_id"]))
            if is_confirmed.any() and not suffixes.equals(rows["_suffix"]):
                columns["_suffix"], has_new_suffixes = suffixes, True
        if not (updated := assign_columns(rows, columns)).equals(rows):
            transaction.put_attachment(save_rows(transaction.writer, revision, updated))
    if has_new_suffixes:
        bind_paths(transaction)
    numbers = {revision.number for revision in revisions}
    return [item for item in list_attachments(transaction.manifest) if item.number in numbers]


def _find_changes(
    table: pa.Table, previous: pa.Table, names: Sequence[str]
) -> tuple[pa.Table, pa.Table]:
    """Return `table` with its final path bindings, and its rows with only the changed cells."""
    previous_groups = _get_groups(previous)
    previous_cells = {
        name: pa.table({"group": previous_groups, "value": previous[name]}).filter(
            _mask_current_cells(previous, previous_groups, to_numpy(previous[name].is_valid()))
        )
        for name in names
        if name in previous.column_names
    }
    is_changed = np.zeros(len(table), bool)
    if "_track_id" in table.column_names:
        table, is_changed = _restore_bindings(table, previous, previous_cells)
    groups, columns = _get_groups(table), {}
    for name in names:
        mask = to_numpy(table[name].is_valid())
        if name in previous_cells:
            cells = pa.table({"group": groups, "value": table[name]})
            is_added, is_removed = _compare_cells(cells, previous_cells[name])
            changed = [cells.filter(is_added & mask), previous_cells[name].filter(is_removed)]
            changed_groups = pa.concat_tables(part.select(["group"]) for part in changed)["group"]
            mask = mask & to_numpy(pc.is_in(groups, changed_groups))
        columns[name] = _mask_cells(table[name], mask)
        is_changed |= mask
    return table, assign_columns(table, columns).filter(is_changed)


def _restore_bindings(
    table: pa.Table, previous: pa.Table, previous_cells: Mapping[str, pa.Table]
) -> tuple[pa.Table, Array]:
    """Give each path of `table` its previous track, and mask the rows whose binding is new.

    A row whose values were edited refers to the file that has its name now, if there is one.
    """
    newest_first = previous.select(["_key", "_track_id"])[::-1]
    bindings = newest_first.take(pc.index_in(table["_key"], newest_first["_key"]))
    groups, is_edited = _get_groups(bindings), np.zeros(len(table), bool)
    for name, old_cells in previous_cells.items():
        is_added, _ = _compare_cells(pa.table({"group": groups, "value": table[name]}), old_cells)
        had_value = to_numpy(pc.is_in(groups, old_cells["group"]))
        is_edited |= is_added & had_value & to_numpy(table[name].is_valid())
    is_edited = to_numpy(pc.is_in(table["_key"], table["_key"].filter(is_edited)))
    is_new_key = to_numpy(bindings["_key"].is_null())
    is_rebound = (is_edited | is_new_key) & to_numpy(table["_track_id"].is_valid())
    track_ids = pc.if_else(is_rebound, table["_track_id"], bindings["_track_id"])
    is_new = is_new_key | (is_rebound & ~to_numpy(pc.equal(track_ids, bindings["_track_id"])))
    return assign_columns(table, {"_track_id": track_ids}), is_new


def _compare_cells(first: pa.Table, second: pa.Table) -> tuple[Array, Array]:
    """Mask the (`group`, `value`) rows of each table that the other does not have."""
    groups, values = pa.concat_tables([first, second], promote_options="permissive").columns
    if pa.types.is_list(values.type):
        values = pc.binary_join(values, "\0")
    codes = (_encode_values(groups) << 32) | _encode_values(values)
    first_codes, second_codes = codes[: len(first)], codes[len(first) :]
    return ~np.isin(first_codes, second_codes), ~np.isin(second_codes, first_codes)


def _encode_values(column: pa.ChunkedArray) -> Array:
    """Return the int64 index of each value, null included, among the distinct values."""
    return to_numpy(pc.index_in(column, column.unique())).astype(np.int64)


def _mask_cells(column: pa.ChunkedArray, mask: Array) -> pa.ChunkedArray:
    """Return `column` with nulls outside `mask`."""
    return column.take(from_numpy(np.arange(len(column)), valid=mask))


def _get_groups(table: pa.Table) -> pa.ChunkedArray:
    """Identify what each row refers to: its bound track, or else its key."""
    if "_track_id" not in table.column_names:
        return table["_key"]
    return pc.coalesce(table["_track_id"], pc.binary_join_element_wise("", table["_key"], "/"))


def _mask_current_cells(table: pa.Table, groups: pa.ChunkedArray, is_given: Array) -> Array:
    """Mask the cells at `is_given` that no later revision overrides for their group."""
    sequences = np.where(is_given, to_numpy(table["_sequence"]), -1)
    return is_given & mask_latest(_encode_values(groups), sequences)


def _merge_labels(
    transaction: Transaction, merged: Attachment, revisions: Sequence[Attachment]
) -> Attachment:
    """Concatenate `revisions` without their overridden cells and superseded bindings."""
    table = concatenate_rows(transaction, revisions)
    groups, columns = _get_groups(table), {}
    is_retained = _mask_current_cells(table, table["_key"], np.ones(len(table), bool))
    for name in merged.names:
        mask = _mask_current_cells(table, groups, to_numpy(table[name].is_valid()))
        columns[name] = _mask_cells(table[name], mask)
        is_retained |= mask
    return save_rows(transaction.writer, merged, assign_columns(table, columns).filter(is_retained))
