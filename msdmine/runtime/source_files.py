"""Reopening the source files of stored tracks."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import Any, BinaryIO, NamedTuple, cast

from msdmine.core.ragged import Array
from msdmine.core.stream_validation import name_failed_source
from msdmine.engine import sandbox
from msdmine.errors import BadFileError, InputError
from msdmine.runtime.context import QueryContext
from msdmine.runtime.query_files import DECODE_TIMEOUT_S
from msdmine.sources import archives, digests, reading
from msdmine.sources.excerpts import Excerpt, parse_span
from msdmine.sources.formats import is_archive
from msdmine.store.catalog import format_source

_FILES_PER_BATCH = 16


class SourceReference(NamedTuple):
    """A recording's path, its name within an archive, and its byte digest at the last ingest."""

    path: bytes
    member: bytes | None = None
    file_digest: int | None = None


def get_source_references(
    context: QueryContext, rows: Array | Sequence[int]
) -> list[SourceReference]:
    context.require_audio()
    records = context.snapshot.get_records(rows, ["_path", "_member", "_file_digest"])
    return [SourceReference(*record.values()) for record in records]


def get_query_source(context: QueryContext, row: int | None, path: str) -> SourceReference:
    """Return the source of a query: the track in `row`, or else the file at `path`."""
    if row is None:
        return SourceReference(os.fsencode(path))
    return get_source_references(context, [row])[0]


def map_source_files[T](
    function: Callable[[BinaryIO], T],
    source_options: Mapping[str, Any],
    references: Sequence[SourceReference],
    transform_batch: Callable[[Sequence[T]], Sequence[T]] | None = None,
) -> list[T]:
    """Return `function(file)` for each reference, computed in the decoder subprocess.

    `transform_batch` replaces the results there, a few files at a time.
    """
    try:
        return sandbox.run_in_sandbox(
            _map_in_sandbox, function, dict(source_options), references, transform_batch or list
        )
    except sandbox.SandboxCrashError as error:
        raise BadFileError(f"{error.item}: {error.reason}") from None


@contextmanager
def open_source_reference(
    reference: SourceReference, source_options: Mapping[str, Any]
) -> Iterator[BinaryIO]:
    for _, file in _iter_open_files([reference], source_options):
        yield file


def _map_in_sandbox[T](
    function: Callable[[BinaryIO], T],
    source_options: Mapping[str, Any],
    references: Sequence[SourceReference],
    transform_batch: Callable[[Sequence[T]], Sequence[T]],
) -> list[T]:
    results: dict[SourceReference, T] = {}
    pairs = _iter_results(function, source_options, references)
    for batch in batched(pairs, _FILES_PER_BATCH, strict=False):
        batch_references, values = zip(*batch, strict=True)
        results.update(zip(batch_references, transform_batch(values), strict=True))
    return [results[reference] for reference in references]


def _iter_results[T](
    function: Callable[[BinaryIO], T],
    source_options: Mapping[str, Any],
    references: Sequence[SourceReference],
) -> Iterator[tuple[SourceReference, T]]:
    for reference, file in _iter_open_files(references, source_options):
        source = format_source(reference.path, reference.member)
        if reference.file_digest not in (None, digests.compute_file_digest(file)):
            raise InputError(
                f"{source} has changed since it was ingested; run `msdmine ingest`, and if its "
                "source_status is rejected, restore the file or run `msdmine remove` on the track"
            )
        with sandbox.monitor_item(source, DECODE_TIMEOUT_S), name_failed_source(source):
            result = function(file)
        yield reference, result


def _iter_open_files(
    references: Sequence[SourceReference], source_options: Mapping[str, Any]
) -> Iterator[tuple[SourceReference, BinaryIO]]:
    """Open each reference in turn, reading an archive once for all of its members."""
    by_path: dict[str, dict[bytes | None, SourceReference]] = defaultdict(dict)
    for reference in references:
        by_path[os.fsdecode(reference.path)][reference.member] = reference
    for path, by_member in by_path.items():
        try:
            with reading.open_source(path, source_options) as file:
                if None in by_member:
                    yield by_member.pop(None), file
                if by_member:
                    file.seek(0)
                    iter_members = _iter_open_members if is_archive(path) else _iter_excerpts
                    yield from iter_members(file, path, by_member)
        except reading.UnavailableError as error:
            raise InputError(
                f"{format_source(os.fsencode(path), None)}: {error}; `msdmine ingest` finds moved "
                "files, and with --prune removes the tracks of deleted ones"
            ) from None


def _iter_open_members(
    archive: BinaryIO, path: str, by_member: dict[bytes | None, SourceReference]
) -> Iterator[tuple[SourceReference, BinaryIO]]:
    for name, open_member in archives.iter_members(archive, path):
        if (reference := by_member.pop(os.fsencode(name), None)) is not None:
            with open_member() as file:
                yield reference, file
        if not by_member:
            return
    raise reading.UnavailableError("the archive no longer contains an ingested member")


def _iter_excerpts(
    file: BinaryIO, path: str, by_member: dict[bytes | None, SourceReference]
) -> Iterator[tuple[SourceReference, BinaryIO]]:
    file_digest = digests.compute_file_digest(file)
    for member, reference in by_member.items():
        if span := parse_span(member):
            yield reference, cast(BinaryIO, Excerpt(file, span, file_digest))
