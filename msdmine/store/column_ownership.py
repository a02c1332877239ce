"""Who owns each cell of the track table: the source file, an attached table or a step.

A step owns whole columns; `Manifest.added_columns` maps each to its owner. An attached table owns
single cells. Public columns hold the effective values, and an attached column `NAME` has up to two
internal companions:

- `_owner.NAME`: the number of the attachment that gives each cell, or null;
- `_file.NAME`: the source files' values, if `NAME` is a column that the files provide.
"""

from collections.abc import Iterable

import pyarrow as pa

from msdmine.errors import UsageError
from msdmine.sources.columns import ADDED_COLUMNS, COLUMNS
from msdmine.store import catalog
from msdmine.store.manifest import Manifest
from msdmine.store.snapshot import Snapshot

ATTACH_OWNER = "attach"


def get_owner_column(name: str) -> str:
    return f"_owner.{name}"


def get_file_column(name: str) -> str:
    return f"_file.{name}"


def get_file_values(tracks: pa.Table, name: str) -> pa.ChunkedArray:
    """Return the source files' values of the column `name`, ignoring attached values."""
    file_column = get_file_column(name)
    return tracks[file_column if file_column in tracks.column_names else name]


def get_file_column_types(snapshot: Snapshot) -> dict[str, pa.DataType]:
    """Return the types of the columns that the source files provide in this collection.

    A column that was attached or computed before files provided one of its name keeps its owner.
    """
    owned_names = snapshot.manifest.added_columns.keys() & ADDED_COLUMNS
    shadowed = {n for n in owned_names if get_file_column(n) not in snapshot.tracks.column_names}
    return {name: data_type for name, data_type in COLUMNS.items() if name not in shadowed}


def list_attached_columns(manifest: Manifest) -> list[str]:
    return [name for name, owner in manifest.added_columns.items() if owner == ATTACH_OWNER]


def list_step_columns(manifest: Manifest, owner: str | None = None) -> list[str]:
    """Return the columns recorded for exactly `owner`, or by default those of every step."""
    return [
        name
        for name, stored_owner in manifest.added_columns.items()
        if stored_owner != ATTACH_OWNER and owner in (None, stored_owner)
    ]


def check_step_columns(
    manifest: Manifest, names: Iterable[str], *, owner: str, name_option: str | None = "--name"
) -> None:
    """Raise `UsageError` unless `owner` may write the columns `names`. Reads no file.

    Parameters
    ----------
    owner
        The step, then a space and the model's name if it has one: `train genre`, `index`.
    name_option
        The option that changes the column names, for the error message; None if there is none.
    """
    # Format 1 recorded only the step, which any of its models satisfies.
    accepted_owners = (None, owner, owner.partition(" ")[0])
    for name in names:
        stored_owner = manifest.added_columns.get(name)
        remedies = [f"choose another name with {name_option}"] if name_option else []
        if name in COLUMNS and not (name in ADDED_COLUMNS and stored_owner):
            reason = "it holds values from the source files"
        elif (
            name in catalog.COLUMN_SPECS.keys() - COLUMNS
            or name.startswith("_")
            or not name.strip()
        ):
            reason = "the name is reserved"
        elif stored_owner == ATTACH_OWNER:
            reason = "it holds attached values"
            remedies.append(
                f"remove them with `msdmine attach --undo --columns {name}` "
                "and attach them under another name with --as"
            )
        elif stored_owner not in accepted_owners:
            reason = f"`{stored_owner}` owns it"
        else:
            continue
        message = f"`{owner}` cannot write the column {name!r}: {reason}"
        raise UsageError("; ".join(filter(None, [message, ", or ".join(remedies)])))


def merge_file_values(tracks: pa.Table, file_values: pa.Table) -> pa.Table:
    """Return `tracks` with the aligned `file_values`, keeping the cells of attached tables."""
    import pyarrow.compute as pc

    columns = {}
    for name in file_values.column_names:
        columns[name] = file_values[name]
        if get_file_column(name) in tracks.column_names:
            values = columns[get_file_column(name)] = file_values[name].cast(COLUMNS[name])
            is_attached = tracks[get_owner_column(name)].is_valid()
            columns[name] = pc.if_else(is_attached, tracks[name], values)
    return catalog.assign_columns(tracks, columns)
