"""The vectors in the tables that `attach` reads: finding, matching and storing them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from msdmine.commands.ingestion.attach_options import Options
from msdmine.core.arrow import from_indices, to_numpy
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.errors import InputError, UsageError
from msdmine.runtime.collection_streams import check_stream_name
from msdmine.runtime.step_context import StepContext
from msdmine.sources.annotations import vectors
from msdmine.sources.annotations.contents import LabelTable
from msdmine.sources.annotations.matching import Match, TrackMatcher
from msdmine.sources.annotations.patterns import is_key_name
from msdmine.sources.annotations.values import fold_text
from msdmine.store.attached_vectors import refresh_vectors
from msdmine.store.attachment_join import build_path_index, format_ambiguity
from msdmine.store.attachments import (
    Attachment,
    get_next_number,
    list_attachments,
    load_rows,
    save_rows,
)
from msdmine.store.manifest import STREAM_KIND

_MAX_REVISIONS = 3


class VectorCollector:
    """Takes the vectors out of the tables of one `attach` command.

    Attributes
    ----------
    reports
        One entry of the result's `attached` list per file and stream.
    """

    def __init__(self, context: StepContext, options: Options, sequence: int) -> None:
        self.reports: list[dict[str, Any]] = []
        self._context, self._options, self._sequence = context, options, sequence
        snapshot = context.snapshot
        self._matcher = TrackMatcher(snapshot.tracks, partial(build_path_index, snapshot))
        self._pending: dict[str, list[tuple[Attachment, pa.Table]]] = {}

    def extract_vectors(self, labels: LabelTable, source: str) -> LabelTable | None:
        """Save the vectors in `labels`. Return its other columns, or `None` if none is requested.

        A column of float lists is a stream. So are several numeric columns under one `--as`.
        """
        table, options = labels.table, self._options
        names_by_folded = {fold_text(name): name for name in table.column_names}
        requested = [names_by_folded.get(fold_text(name), "") for name in options.columns]
        if options.lists or not labels.has_header or "" in requested:
            return labels
        if labels.optional_columns and not requested:
            return labels
        candidates = requested or table.column_names
        list_columns = [name for name in candidates if vectors.is_vector_type(table[name].type)]
        if not (list_columns or (options.as_ and len(candidates) > (1 if requested else 2))):
            return labels
        key_column = names_by_folded.get(fold_text(options.key or ""), labels.key_column)
        if options.key and fold_text(options.key) not in names_by_folded:
            return labels
        match = self._matcher.match_table(table, key_column)
        other_columns = requested or [
            name
            for name in candidates
            if name != match.column
            and not (name.startswith(("_", "Unnamed: ")) or is_key_name(name))
        ]
        template = Attachment(
            source=source,
            member=labels.member,
            content="vectors",
            names=(),
            sequence=self._sequence,
            key_column=match.column,
            by=match.by,
            replace=options.replace,
        )
        if not list_columns:
            if len(other_columns) < 2:
                return labels
            matrix = vectors.convert_numeric_columns([table[name] for name in other_columns])
            if matrix is None:
                return labels
            is_numbered = all(map(str.isdigit, other_columns))
            columns = () if is_numbered else tuple(other_columns)
            attachment = template.copy_with(names=(options.as_,), vector_columns=columns)
            self._add_vectors(attachment, match, table[match.column], matrix)
            return None
        if options.as_ and len(list_columns) > 1:
            raise UsageError(
                f"--as names one stream, but there are vectors in {', '.join(list_columns)}; "
                "choose with --columns"
            )
        for name in list_columns:
            matrix = vectors.convert_lists(name, table[name], table[match.column])
            attachment = template.copy_with(names=(options.as_ or name,))
            self._add_vectors(attachment, match, table[match.column], matrix)
        if set(other_columns) <= set(list_columns):
            return None
        if requested:
            raise UsageError("--columns names both vectors and labels; attach them separately")
        return None if options.as_ else replace(labels, table=table.drop_columns(list_columns))

    def store_vectors(self) -> None:
        """Record the extracted vectors as attachments, and join them with the tracks."""
        transaction = self._context.snapshot
        for name, tables in self._pending.items():
            self._store_stream(name, tables)
            refresh_vectors(transaction, name)
            artifact = transaction.find_artifact(STREAM_KIND, name)
            assert artifact is not None
            missing_count = len(transaction) - artifact.info["tracks"]
            for report in self.reports:
                if report["as"] == name:
                    report["missing"] = missing_count
            if missing_count:
                self._context.add_warning(
                    f"{name!r} has no vector for {missing_count:,} of "
                    f"{format_count(len(transaction), 'track')}"
                )

    def _add_vectors(
        self, attachment: Attachment, match: Match, raw_keys: pa.ChunkedArray, matrix: Array
    ) -> None:
        transaction, (name,) = self._context.snapshot, attachment.names
        check_stream_name(transaction, name, "vectors")
        is_present = vectors.mask_present_vectors(name, matrix, raw_keys)
        is_present &= to_numpy(pc.not_equal(match.keys, "").fill_null(False))
        digests = np.fromiter(map(xxhash.xxh3_64_intdigest, matrix), np.uint64, len(matrix))
        columns = {"_key": match.keys, "_digest": digests}
        if match.suffixes is not None:
            tracks = np.full(len(matrix), -1)
            tracks[match.rows] = match.tracks
            track_ids = transaction.tracks["track_id"].take(from_indices(tracks))
            columns |= {"_suffix": match.suffixes, "_track_id": track_ids}
        if len(match.ambiguous_rows):
            example = raw_keys[match.ambiguous_rows[0]].as_py()
            self._context.add_warning(
                format_ambiguity(len(match.ambiguous_rows), example, attachment.source)
            )
            is_present[match.ambiguous_rows] = False
        table = pa.table(columns).filter(is_present)
        _check_unique_keys(name, table, raw_keys.filter(is_present))
        file = transaction.writer.save("attachment vectors", matrix[is_present])
        attachment = attachment.copy_with(files={"vectors": file})
        self._pending.setdefault(name, []).append((attachment, table))
        is_matched = is_present[match.rows]
        self.reports.append(
            {
                "file": attachment.source,
                "as": name,
                "by": match.by,
                "features": matrix.shape[1],
                "rows": len(matrix),
                "matched": len(np.unique(match.rows[is_matched])),
                "tracks": len(np.unique(match.tracks[is_matched])),
                "ambiguous": len(match.ambiguous_rows),
            }
        )

    def _store_stream(self, name: str, tables: list[tuple[Attachment, pa.Table]]) -> None:
        transaction = self._context.snapshot
        stored = list_attachments(transaction.manifest, "vectors", name)
        changed = [pair for pair in tables if not self._is_stored(*pair, stored)]
        if self._options.replace:
            if not changed and len(stored) == len(tables):
                return
            for attachment in stored:
                transaction.remove_attachment(attachment)
            stored, changed = [], tables
        attachments = [*stored, *(attachment for attachment, _ in changed)]
        widths = [transaction.load(item.files["vectors"]).shape[1] for item in attachments]
        for attachment, width in zip(attachments, widths, strict=True):
            if width != widths[0]:
                raise InputError(
                    f"{attachment.source} has vectors of length {width}, but those of {name!r} "
                    f"have length {widths[0]}; use --replace, or another name with --as"
                )
        for attachment, table in changed:
            revisions = _list_revisions(attachment, stored)
            for revision in reversed(revisions):
                table = _inherit_bindings(table, load_rows(transaction, revision))
            numbered = attachment.copy_with(number=get_next_number(transaction.manifest))
            transaction.put_attachment(save_rows(transaction.writer, numbered, table))
            for revision in revisions[: 1 - _MAX_REVISIONS]:
                keys = load_rows(transaction, revision)["_key"]
                if pc.all(pc.is_in(keys, table["_key"])).as_py():  # Entirely overridden.
                    transaction.remove_attachment(revision)

    def _is_stored(self, attachment: Attachment, table: pa.Table, stored: list[Attachment]) -> bool:
        """Whether the latest revision of the same file has the same keys and vectors."""
        return any(
            revision.files["vectors"].checksum == attachment.files["vectors"].checksum
            and revision.vector_columns == attachment.vector_columns
            and load_rows(self._context.snapshot, revision)["_key"].equals(table["_key"])
            for revision in _list_revisions(attachment, stored)[-1:]
        )


def _list_revisions(attachment: Attachment, stored: list[Attachment]) -> list[Attachment]:
    identity = attachment.source, attachment.member, attachment.by
    return [item for item in stored if (item.source, item.member, item.by) == identity]


def _inherit_bindings(table: pa.Table, earlier: pa.Table) -> pa.Table:
    """Give the paths that no longer match a file the tracks that they had in `earlier`."""
    if "_track_id" not in table.column_names:
        return table
    inherited = earlier["_track_id"].take(pc.index_in(table["_key"], earlier["_key"]))
    inherited = pc.if_else(pc.is_in(inherited, table["_track_id"]), None, inherited)
    track_ids = pc.coalesce(table["_track_id"], inherited)
    return table.set_column(table.column_names.index("_track_id"), "_track_id", track_ids)


def _check_unique_keys(name: str, table: pa.Table, raw_keys: pa.ChunkedArray) -> None:
    first_rows = to_numpy(pc.index_in(table["_key"], table["_key"]))
    digests = to_numpy(table["_digest"])
    if len(rows := np.flatnonzero(digests != digests[first_rows])):
        raise InputError(
            f"{name!r} has several different vectors for {raw_keys[rows[0]].as_py()!r}; expected "
            "one vector per track"
        )
