"""Attachments: the stored form of the tables that `attach` has read.

Each `attach` command takes the next sequence number and stores, for each file, one revision with
what is new in that file. Where revisions disagree, the higher sequence number wins.

The `rows` file of a label attachment holds the value columns, where null means "not given", and:

- `_key`: the normalized id, name or path that identifies the row's tracks;
- `_suffix`, for paths: the part of `_key` that a track's path must end with;
- `_track_id`, for paths: the track that the row is bound to, or null until one matches;
- `_sequence`, only after revisions were merged: the sequence number of each row.

The `rows` file of a table attachment (lyrics, similar tracks, mismatches) is that table, and its
`tracks` file lists the distinct track ids. A plays attachment has the files of a `plays` artifact.
`store.attached_vectors` describes a vector attachment.
"""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from msdmine.core.arrow import from_numpy, to_numpy
from msdmine.core.hashing import compute_cache_key
from msdmine.core.ragged import Array
from msdmine.io.locations import from_printable
from msdmine.store.files import FileWriter
from msdmine.store.manifest import Artifact, File, Manifest, Record
from msdmine.store.snapshot import Snapshot

ATTACHMENT_KIND = "attachment"


class Attachment(Record):
    """One revision of one attached table. Every field but `files` is in the artifact's `info`."""

    number: int = 0
    """Unique among the attachments of a snapshot."""
    sequence: int = 0
    """The `attach` command that stored it; 0 for values migrated from format 1."""
    first_sequence: int | None = None
    """After revisions were merged: the sequence number of the oldest."""
    source: str | None = None
    """The printable absolute path or URL of the file; None for values migrated from format 1."""
    other_sources: tuple[str, ...] = ()
    """Further files of plays from the same command, whose counts were summed with this file's."""
    member: str | None = None
    """The table's name inside a zip archive."""
    content: Literal["labels", "table", "plays", "vectors"]
    names: tuple[str, ...]
    """The label columns, or the `table`, `plays` or `stream` artifact that it contributes to."""
    key_column: str | None = None
    """The column of the file that `_key` was read from."""
    by: str = "track_id"
    """The column of the track table that `_key` is matched with."""
    rows: int = 0
    unbound_rows: int = 0
    """Rows whose path has not matched a track yet."""
    has_header: bool = True
    fills_only: bool = False
    """The column name was guessed, so the values never replace those of another owner."""
    is_reconstructed: bool = False
    """Copied from the track table by migration or `repair`. A null cell stands for a conflict."""
    needs_source: bool = False
    """It replaces a damaged revision, whose unmatched and overridden rows only `source` has."""
    replace: bool = False
    """Attached with --replace."""
    vector_columns: tuple[str, ...] = ()
    """For vectors from a wide table: the name of each component."""
    files: dict[str, File] = {}

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source, *self.other_sources) if self.source else ()

    @property
    def artifact_name(self) -> str:
        file_name = (self.member or self.source or self.names[0]).rstrip("/").rpartition("/")[2]
        return f"{file_name}#{self.number}"

    def to_artifact(self) -> Artifact:
        info = self.model_dump(mode="json", exclude={"files"}, exclude_defaults=True)
        return Artifact(
            kind=ATTACHMENT_KIND,
            name=self.artifact_name,
            key=compute_cache_key(self.files),
            files=self.files,
            info={"as": ", ".join(self.names)} | info,
        )

    def copy_with(self, **fields: Any) -> Attachment:
        return self.model_copy(update=fields)


def list_attachments(
    manifest: Manifest, content: str | None = None, name: str | None = None
) -> list[Attachment]:
    """Return the attachments, oldest first: all, or those with that `content` and `name`."""
    attachments = (
        Attachment.model_validate(artifact.info | {"files": artifact.files})
        for artifact in manifest.artifacts
        if artifact.kind == ATTACHMENT_KIND
    )
    selected = (
        attachment
        for attachment in attachments
        if content in (None, attachment.content) and name in (None, *attachment.names)
    )
    return sorted(selected, key=lambda item: (item.sequence, item.number))


def list_attached_sources(manifest: Manifest) -> list[str]:
    """Return the absolute path or URL of every file or directory that is attached."""
    sources = {source for attachment in list_attachments(manifest) for source in attachment.sources}
    return sorted(map(from_printable, sources))


def get_next_sequence(manifest: Manifest) -> int:
    return max((attachment.sequence for attachment in list_attachments(manifest)), default=0) + 1


def get_next_number(manifest: Manifest) -> int:
    return max((attachment.number for attachment in list_attachments(manifest)), default=0) + 1


def load_rows(snapshot: Snapshot, attachment: Attachment) -> pa.Table:
    """Return the `rows` file of a label or table attachment, with its `_sequence` column."""
    table = snapshot.load(attachment.files["rows"])
    if "_sequence" in table.column_names:
        return table
    sequences = np.full(len(table), attachment.sequence, np.int32)
    return table.append_column("_sequence", from_numpy(sequences))


def concatenate_rows(snapshot: Snapshot, attachments: Iterable[Attachment]) -> pa.Table:
    """Return the rows of one or more attachments in order, with the union of their columns."""
    tables = [load_rows(snapshot, attachment) for attachment in attachments]
    return pa.concat_tables(tables, promote_options="permissive")


def mask_latest(groups: Array, sequences: Array) -> NDArray[np.bool_]:
    """Mask the elements with the highest sequence number in their group (an index from 0)."""
    latest = np.full(groups.max(initial=-1) + 1, np.iinfo(sequences.dtype).min, sequences.dtype)
    np.maximum.at(latest, groups, sequences)
    return sequences == latest[groups]


def save_rows(writer: FileWriter, attachment: Attachment, table: pa.Table) -> Attachment:
    """Save `table` as the `rows` file, and return `attachment` updated to describe it."""
    # Without a constant `_sequence`, equal tables have equal checksums whenever they are attached.
    has_sequences = "_sequence" in table.column_names
    if has_sequences and (to_numpy(table["_sequence"]) == attachment.sequence).all():
        table = table.drop_columns("_sequence")
    files = attachment.files | {"rows": writer.save("attachment rows", table)}
    if attachment.content == "table":
        track_ids = table["track_id"].unique().cast(pa.string())
        files["tracks"] = writer.save("attachment tracks", pa.table({"track_id": track_ids}))
    return attachment.copy_with(
        files=files,
        rows=len(table),
        unbound_rows=table["_track_id"].null_count if attachment.by == "source" else 0,
    )
