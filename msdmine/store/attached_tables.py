"""The `table` and `plays` artifacts: merged views of the attachments with the same name."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.core.arrow import to_numpy
from msdmine.core.hashing import compute_cache_key
from msdmine.core.ragged import Array
from msdmine.sources.annotations.plays import Plays
from msdmine.store.attachments import (
    Attachment,
    concatenate_rows,
    get_next_number,
    list_attachments,
    mask_latest,
    save_rows,
)
from msdmine.store.files import FileWriter
from msdmine.store.manifest import File
from msdmine.store.snapshot import Snapshot
from msdmine.store.transaction import Transaction


def refresh_table(transaction: Transaction, name: str) -> None:
    """Rebuild the table `name`: the latest rows of each track that the collection has."""
    attachments = list_attachments(transaction.manifest, "table", name)
    if not attachments:
        transaction.remove_artifact("table", name)
        return
    table = concatenate_rows(transaction, attachments)
    table = table.filter(pc.is_in(table["track_id"], transaction.tracks["track_id"]))
    if len(attachments) > 1:
        table = select_latest_rows(table)
    file = transaction.writer.save("table", table.drop_columns("_sequence"))
    info = {"rows": len(table)}
    transaction.put_artifact("table", name, key=file.checksum, files={"table": file}, info=info)


def select_latest_rows(table: pa.Table) -> pa.Table:
    """Keep each track's rows with its highest `_sequence`."""
    return table.filter(mask_latest(encode_tracks(table), to_numpy(table["_sequence"])))


def encode_tracks(table: pa.Table) -> Array:
    """Return the index of each row's `track_id` among the distinct ones."""
    return to_numpy(pc.index_in(table["track_id"], table["track_id"].unique().cast(pa.string())))


def refresh_plays(transaction: Transaction, name: str) -> None:
    """Rebuild the plays `name`: the largest count of each (user, item) pair."""
    attachments = list_attachments(transaction.manifest, "plays", name)
    if not attachments:
        transaction.remove_artifact("plays", name)
        return
    plays = merge_plays(transaction, attachments)
    files = attachments[0].files if len(attachments) == 1 else save_plays(transaction.writer, plays)
    put_plays(transaction, name, plays, files)


def put_plays(transaction: Transaction, name: str, plays: Plays, files: Mapping[str, File]) -> None:
    """Set the artifact of the plays `name` to `files`, which contain `plays`."""
    info = {
        "users": len(plays.users),
        "items": len(plays.items),
        "rows": len(plays.histories.items),
    }
    transaction.put_artifact("plays", name, key=compute_cache_key(files), files=files, info=info)


def read_plays(snapshot: Snapshot, files: Mapping[str, File]) -> Plays:
    """Load the `files` of a plays artifact or attachment."""
    users, items = (snapshot.load(files[role])[0].chunk(0) for role in ("users", "items"))
    return Plays(users, items, snapshot.load(files["model"]))


def save_plays(writer: FileWriter, plays: Plays) -> dict[str, File]:
    return {
        "model": writer.save("plays model", plays.histories),
        "users": writer.save("users", pa.table({"user": plays.users}), memory_mapped=True),
        "items": writer.save("items", pa.table({"item": plays.items}), memory_mapped=True),
    }


def merge_plays(snapshot: Snapshot, attachments: Sequence[Attachment]) -> Plays:
    parts = (read_plays(snapshot, attachment.files) for attachment in attachments)
    return reduce(lambda earlier, later: later.merge_into(earlier), parts)


def merge_if_new(plays: Plays, earlier: Plays) -> Plays | None:
    """Return `plays` merged into `earlier`, or None if that raises no count."""
    merged = plays.merge_into(earlier)
    return None if np.array_equal(merged.histories.counts, earlier.histories.counts) else merged


def migrate_table(transaction: Transaction, content: str, name: str) -> None:
    """Make a `table` or `plays` artifact of format 1 the first attachment of its name."""
    artifact = transaction.find_artifact(content, name)
    if artifact is None or list_attachments(transaction.manifest, content, name):
        return
    attachment = Attachment(
        number=get_next_number(transaction.manifest),
        content="table" if content == "table" else "plays",
        names=(name,),
        rows=artifact.info["rows"],
        files=artifact.files,
    )
    if content == "table":
        table = transaction.load(artifact.files["table"])
        attachment = save_rows(transaction.writer, attachment, table)
    transaction.put_attachment(attachment)
