"""Storage of matched label tables as attachments, and the update of their columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.commands.ingestion.attach_labels import MatchedLabels
from msdmine.commands.ingestion.attach_options import Options
from msdmine.commands.ingestion.attach_removal import detach_columns, revert_if_unchanged
from msdmine.commands.ingestion.attach_revisions import add_label_revision, list_revisions
from msdmine.core.arrow import to_numpy
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.runtime.step_context import StepContext
from msdmine.sources.annotations import values
from msdmine.store.attached_columns import Conflict, get_column_type, join_rows, refresh_columns
from msdmine.store.attachment_join import format_ambiguity
from msdmine.store.attachments import Attachment, concatenate_rows, list_attachments
from msdmine.store.catalog import assign_columns
from msdmine.store.column_ownership import get_file_column_types, get_file_values, get_owner_column
from msdmine.store.transaction import Transaction

_MAX_CONFLICT_WARNINGS = 3
_MIN_MATCHED_ROW_FRACTION = 0.5
_MIN_MATCHED_TRACK_FRACTION = 0.9  # From here, the collection is taken for a subset of the table.


def store_labels(
    context: StepContext, inputs: Sequence[MatchedLabels], options: Options, sequence: int
) -> tuple[list[dict[str, Any]], list[Conflict]]:
    """Store the label tables of one command. Returns a report per table, and their conflicts."""
    transaction = context.snapshot
    names = list(dict.fromkeys(name for item in inputs for name in item.attachment.names))
    tables = []
    with revert_if_unchanged(transaction):
        if options.replace:
            detach_columns(transaction, names)
        parsed_tables = [item.keys for item in inputs]
        for name in names:
            with _translate_type_errors(name):
                for index, column in _parse_column(context, name, inputs, as_lists=options.lists):
                    parsed_tables[index] = assign_columns(parsed_tables[index], {name: column})
        for item, table in zip(inputs, parsed_tables, strict=True):
            tables.append(_store_table(context, item, table, sequence))
    conflicts = refresh_columns(transaction, names)

    numbers = {
        revision.number
        for item in inputs
        for revision in list_revisions(transaction.manifest, item.attachment)
    }
    conflicts = [conflict for conflict in conflicts if conflict.attachment_number in numbers]
    for track_id, column_name, conflicting_values, _ in conflicts[:_MAX_CONFLICT_WARNINGS]:
        context.add_warning(
            f"{column_name!r} of {track_id} is left empty: its rows give "
            f"{' and '.join(map(repr, conflicting_values))} (--lists keeps all values)"
        )
    pairs = zip(inputs, tables, strict=True)
    return [_report_matches(context, item, table, numbers) for item, table in pairs], conflicts


@contextmanager
def _translate_type_errors(name: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise InputError(
            f"the values do not fit the type of the column {name!r} ({error}); "
            "choose another column with --as, or give --replace"
        ) from error


def _parse_column(
    context: StepContext, name: str, inputs: Sequence[MatchedLabels], *, as_lists: bool
) -> Iterator[tuple[int, pa.Array]]:
    """Parse the column `name` of all `inputs` together. Yields (input index, values)."""
    transaction = context.snapshot
    parts = {index: item for index, item in enumerate(inputs) if name in item.attachment.names}
    cells = [
        cell if is_data else None
        for item in parts.values()
        for cell, is_data in zip(item.cells[name].to_pylist(), item.is_data.tolist(), strict=True)
    ]
    attachments = list_attachments(transaction.manifest, "labels", name)
    stored_type = get_column_type(transaction, name, attachments)
    if as_lists or any(isinstance(cell, list) for cell in cells):
        column = values.parse_list_cells(cells)
    elif stored_type == pa.string():
        column = values.parse_cells(name, cells, stored_type)
    else:
        matched = (item.cells[name].take(item.match.rows).unique() for item in parts.values())
        matched_cells = [cell for distinct in matched for cell in distinct.to_pylist()]
        if discarded := values.find_discardable_texts(cells, matched_cells):
            cells = [None if cell in discarded else cell for cell in cells]
            context.add_warning(
                f"{name!r} is numeric, so text such as {min(discarded)!r} is ignored in the rows "
                "that match no track"
            )
        column = values.parse_cells(name, cells, get_file_column_types(transaction).get(name))
        if example := values.find_non_numeric(column):
            context.add_warning(
                f"{name!r} is stored as text, because {example!r} is not a plain number; "
                "correct the file and attach it with --replace"
            )
    schemas = [pa.schema({name: data_type}) for data_type in (stored_type, column.type)]
    # Raises if the new and the stored values have no common type.
    column.cast(pa.unify_schemas(schemas, promote_options="permissive").field(name).type)
    for index, item in parts.items():
        yield index, column[: len(item.cells)]
        column = column[len(item.cells) :]


def _store_table(
    context: StepContext, item: MatchedLabels, table: pa.Table, sequence: int
) -> pa.Table:
    """Store what is new in one parsed `table`. Returns its usable rows, with path bindings."""
    transaction, attachment = context.snapshot, item.attachment.copy_with(sequence=sequence)
    revisions = list_revisions(transaction.manifest, attachment)
    is_usable = item.is_data.copy()
    ambiguous_rows = item.match.ambiguous_rows
    if len(ambiguous_rows) and revisions:
        bound_keys = concatenate_rows(transaction, revisions).select(["_key", "_track_id"])
        is_bound = pc.is_in(table["_key"].take(ambiguous_rows), bound_keys.drop_null()["_key"])
        ambiguous_rows = ambiguous_rows[~to_numpy(is_bound)]
    if len(ambiguous_rows):
        example = table["_key"][ambiguous_rows[0]].as_py()
        context.add_warning(format_ambiguity(len(ambiguous_rows), example, attachment.source))
    is_usable[ambiguous_rows] = False
    table = table.filter(is_usable)

    _restore_damaged_revision(transaction, attachment, table)
    revisions = list_revisions(transaction.manifest, attachment)
    table, changes = add_label_revision(transaction, attachment, table, revisions)
    if attachment.fills_only:
        _check_no_replacement(transaction, attachment, changes, revisions)
    return table


def _restore_damaged_revision(
    transaction: Transaction, attachment: Attachment, table: pa.Table
) -> None:
    """Store `table` at the rank of a revision that `repair` removed, beneath later corrections."""
    reconstructions = [
        item
        for item in list_attachments(transaction.manifest, "labels")
        if item.needs_source
        and (item.source, item.member) == (attachment.source, attachment.member)
    ]
    if reconstructions:
        sequence = min(item.first_sequence or item.sequence for item in reconstructions)
        revisions = list_revisions(transaction.manifest, attachment)
        earlier = [revision for revision in revisions if revision.sequence < sequence]
        add_label_revision(transaction, attachment.copy_with(sequence=sequence), table, earlier)
    for item in reconstructions:
        transaction.put_attachment(item.copy_with(needs_source=False))


def _check_no_replacement(
    transaction: Transaction,
    attachment: Attachment,
    changes: pa.Table,
    revisions: Sequence[Attachment],
) -> None:
    """Raise `InputError` if `changes` differ from values that `revisions` did not give."""
    tracks = transaction.tracks
    rows, track_rows = join_rows(changes, attachment.by, tracks)
    for name in attachment.names:
        is_file_column = name in get_file_column_types(transaction)
        if name not in tracks.column_names or (attachment.replace and not is_file_column):
            continue
        old_values = get_file_values(tracks, name) if attachment.replace else tracks[name]
        is_compared = to_numpy(old_values.is_valid())[track_rows]
        is_compared &= to_numpy(changes[name].is_valid())[rows]
        if revisions:
            owners = to_numpy(tracks[get_owner_column(name)].fill_null(-1))[track_rows]
            is_compared &= ~np.isin(owners, [revision.number for revision in revisions])
        pairs = zip(
            old_values.take(track_rows[is_compared]).to_pylist(),
            changes[name].take(rows[is_compared]).to_pylist(),
            strict=True,
        )
        replaced = [
            (old, new)
            for old, new in pairs
            if values.fold_text(str(old)) != values.fold_text(str(new))
        ]
        if replaced:
            raise InputError(
                f"{attachment.source} has no header, and as {name!r} it would replace "
                f"{format_count(len(replaced), 'existing value')}, such as {replaced[0][0]!r} with "
                f"{replaced[0][1]!r}; name its column with --as (`--as {name}` replaces them)"
            )


def _warn_if_few_match(
    context: StepContext, item: MatchedLabels, table: pa.Table, rows: Array, track_rows: Array
) -> None:
    """Warn if both `table` and the collection have many rows outside the matched pairs."""
    tracks, by = context.snapshot.tracks, item.attachment.by
    is_row_matched = np.bincount(rows, minlength=len(table)) > 0
    is_track_matched = np.bincount(track_rows, minlength=len(tracks)) > 0
    row_count, track_count = int(is_row_matched.sum()), int(is_track_matched.sum())
    if row_count >= _MIN_MATCHED_ROW_FRACTION * len(
        table
    ) or track_count >= _MIN_MATCHED_TRACK_FRACTION * len(tracks):
        return
    key = table["_key"][int(is_row_matched.argmin())].as_py()
    index = pc.index(item.keys["_key"], key).as_py()
    track_key = tracks[by][int(is_track_matched.argmin())].as_py()
    context.add_warning(
        f"{item.attachment.source}: only {row_count:,} of {format_count(len(table), 'row')} "
        f"matched {track_count:,} of {format_count(len(tracks), 'track')}; an unmatched row has "
        f"{item.raw_keys[index].as_py()!r} in {item.match.column!r}, and an unmatched track has "
        f"{track_key!r} in {by!r}"
    )


def _report_matches(
    context: StepContext, item: MatchedLabels, table: pa.Table, attachment_numbers: set[int]
) -> dict[str, Any]:
    transaction, attachment = context.snapshot, item.attachment
    rows, track_rows = join_rows(table, attachment.by, transaction.tracks)
    _warn_if_few_match(context, item, table, rows, track_rows)
    for name in () if attachment.fills_only else attachment.names:
        owners = to_numpy(transaction.tracks[get_owner_column(name)].fill_null(-1))[track_rows]
        is_overridden = ~np.isin(owners, list(attachment_numbers))
        if is_overridden.any() and not pa.types.is_nested(table[name].type):
            effective = transaction.tracks[name].take(track_rows[is_overridden])
            given = table[name].take(rows[is_overridden]).cast(effective.type)
            if count := to_numpy(pc.not_equal(effective, given)).sum():
                context.log_progress(
                    f"{format_count(count, 'unchanged value')} of {name!r} in {attachment.source} "
                    "did not override a later correction (--replace discards corrections)"
                )
    return {
        "as": ", ".join(attachment.names),
        "by": attachment.by,
        "rows": len(item.keys),
        "matched": len(np.unique(rows)),
        "tracks": len(np.unique(track_rows)),
        "ambiguous": int(item.is_data.sum()) - len(table),
    }
