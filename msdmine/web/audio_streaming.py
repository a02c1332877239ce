"""The audio file that the server streams for a track."""

import mimetypes
import os
import shutil
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

from msdmine.commands.inspection import listen
from msdmine.errors import InputError
from msdmine.io.locations import is_local
from msdmine.runtime.context import QueryContext
from msdmine.runtime.queries import Query
from msdmine.runtime.source_files import SourceReference, get_query_source, open_source_reference
from msdmine.sources.digests import compute_file_digest
from msdmine.sources.excerpts import parse_span
from msdmine.store.catalog import format_source
from msdmine.web.temp_file_cache import TempFileCache

AudioForm = Literal["original", "wav", "beat-chroma"]


def get_audio_file(
    context: QueryContext, query: Query, form: AudioForm, cache: TempFileCache
) -> tuple[Path, str]:
    """Return a local path and its media type. For an MSD song, `original` is the resynthesis."""
    if form == "original" and query.batch.has_audio:
        reference = get_query_source(context, query.row, query.path)
        if parse_span(reference.member) is None:  # A cue sheet's track has no file of its own.
            source = format_source(reference.path, reference.member)
            media_type = mimetypes.guess_type(source)[0] or ""
            if not media_type.startswith(("audio/", "video/")):
                media_type = "application/octet-stream"
            return _get_source_file(context, reference, cache), media_type
    key = query.argument if query.row is None else context.snapshot.tracks["_content"][query.row]
    path = cache.get_or_create(f"{form} {key}", partial(_write_wav, context, query, form))
    return path, "audio/wav"


def _write_wav(context: QueryContext, query: Query, form: AudioForm, path: Path) -> None:
    samples, _ = listen.render_audio(context, query, beat_chroma=form == "beat-chroma")
    path.write_bytes(listen.encode_wav(samples))


def _copy_source(context: QueryContext, reference: SourceReference, path: Path) -> None:
    with (
        open_source_reference(reference, context.source_options) as source,
        path.open("wb") as copy,
    ):
        shutil.copyfileobj(source, copy)


def _get_source_file(
    context: QueryContext, reference: SourceReference, cache: TempFileCache
) -> Path:
    """Verify the digest, so that another file at the same path is never served."""
    if reference.member is None and is_local(os.fsdecode(reference.path)):
        with open_source_reference(reference, {}):  # Raises `InputError` for a missing file.
            path = Path(os.fsdecode(reference.path))
    else:
        path = cache.get_or_create(repr(reference), partial(_copy_source, context, reference))
    stat = path.stat()
    if reference.file_digest not in (None, _compute_digest(path, stat.st_ino, stat.st_ctime_ns)):
        source = format_source(reference.path, reference.member)
        raise InputError(f"{source} has changed since it was ingested; run `msdmine ingest`")
    return path


@lru_cache(maxsize=256)
def _compute_digest(path: Path, *_cache_key: int) -> int:
    with path.open("rb") as file:
        return compute_file_digest(file)
