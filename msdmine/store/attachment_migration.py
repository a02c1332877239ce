"""Migration of attached columns from format 1.

Format 1 kept only the effective values in the track table, and the source files' values that they
replaced in one `displaced` artifact per column.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from msdmine.core.arrow import from_numpy, to_numpy
from msdmine.sources.columns import ADDED_COLUMNS, COLUMNS
from msdmine.store import catalog
from msdmine.store.attachments import Attachment, get_next_number, save_rows
from msdmine.store.column_ownership import get_file_column, get_owner_column, list_attached_columns
from msdmine.store.files import FileWriter
from msdmine.store.snapshot import Snapshot

DISPLACED_KIND = "displaced"


def migrate_attached_columns(
    snapshot: Snapshot, writer: FileWriter
) -> tuple[pa.Table, list[Attachment]]:
    """Return the track table with ownership columns, and one attachment per format 1 column.

    No effective value changes.
    """
    tracks, attachments = snapshot.tracks, list[Attachment]()
    for name in list_attached_columns(snapshot.manifest):
        if get_owner_column(name) in tracks.column_names:
            continue
        is_attached, file_values = to_numpy(tracks[name].is_valid()), tracks[name]
        if displaced := snapshot.find_artifact(DISPLACED_KIND, name):
            table = snapshot.load(displaced.files["values"])
            rows = snapshot.find_rows(to_numpy(table["key"]))
            values = {name: table["value"].filter(from_numpy(rows >= 0))}
            file_values = catalog.assign_rows(tracks, rows[rows >= 0], values)[name]
            has_value = is_attached | to_numpy(file_values.is_valid())
            is_attached = snapshot.rows_to_mask(rows[rows >= 0]) & has_value
        number = get_next_number(snapshot.manifest) + len(attachments)
        owners = from_numpy(np.full(len(tracks), number, np.int32), valid=is_attached)
        tracks = tracks.append_column(get_owner_column(name), owners)
        if name in COLUMNS and name not in ADDED_COLUMNS:
            tracks = tracks.append_column(get_file_column(name), file_values)
        attachment = Attachment(number=number, content="labels", names=(name,))
        attachments.append(reconstruct_attachment(writer, attachment, tracks, is_attached))
    return tracks, attachments


def reconstruct_attachment(
    writer: FileWriter, attachment: Attachment, tracks: pa.Table, mask: NDArray[np.bool_]
) -> Attachment:
    """Save the cells at `mask` of the attachment's one column as its rows, keyed by track id."""
    (name,) = attachment.names
    cells = pa.table({"_key": pc.utf8_upper(tracks["track_id"]), name: tracks[name]})
    attachment = attachment.copy_with(by="track_id", is_reconstructed=True)
    return save_rows(writer, attachment, cells.filter(from_numpy(mask)))
