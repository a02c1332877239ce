"""`export`: write a collection's tables, arrays or models as files for other tools."""

from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from msdmine.commands.inspection import arrays, frame_export, tracks
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.errors import UsageError
from msdmine.runtime import output
from msdmine.runtime.context import QueryContext
from msdmine.runtime.model_archive import encode_archive
from msdmine.runtime.options import CommaSeparatedStrings, FilterOptions, Location
from msdmine.store.codecs import describe_value

_ROW_BATCH_SIZE = 32768
_USED_OPTIONS = {
    "tracks": ("where", "columns"),
    "frames": ("where", "columns", "stream"),
    "histograms": ("where", "columns", "model"),
    "vectors": ("where", "columns", "model"),
    "model": ("model",),
}


class Options(FilterOptions):
    positional = ("what",)

    what: Literal["tracks", "frames", "histograms", "vectors", "model"]
    """The data to write."""
    output: Location
    """A .parquet or .csv file; for frames also a directory, which gets one Parquet file per shard;
    for tracks also .json or .m3u; for a model .npz or .json."""
    model: str | None = None
    """The codebook, the pLSA model whose topic weights are the vectors, or the model to write."""
    stream: str | None = None
    """The stream whose frames to write. Default: timbre or MFCCs."""
    columns: CommaSeparatedStrings = []
    """The track table columns to write. Default: all for tracks, and track_id for arrays."""

    @model_validator(mode="after")
    def _check_options_are_used(self) -> Self:
        for name in ("where", "columns", "stream", "model"):
            if getattr(self, name) not in (None, []) and name not in _USED_OPTIONS[self.what]:
                subjects = ", ".join(what for what, used in _USED_OPTIONS.items() if name in used)
                raise ValueError(f"--{name} does not apply to {self.what}; only to {subjects}")
        return self


def run(context: QueryContext, options: Options) -> dict[str, Any]:
    storage_options = context.snapshot.store.options
    if options.what == "model":
        data = _encode_model(context, options.model, options.output)
        output.write_file(options.output, data, storage_options)
        row_count = None
    elif options.what == "tracks":
        table = tracks.run(context, tracks.Options(where=options.where, columns=options.columns))
        row_count = output.save_rows(context, options.output, table.replace_schema_metadata())
    else:
        row_count = _write_arrays(context, options)
    return {"output": options.output, "rows": row_count}


def format_summary(result: dict[str, Any]) -> str:
    rows = "" if result["rows"] is None else f"{format_count(result['rows'], 'row')} to "
    return f"wrote {rows}{result['output']}"


def _write_arrays(context: QueryContext, options: Options) -> int:
    """Write the arrays in parts, each row preceded by its track's id and `options.columns`."""
    names = dict.fromkeys(["track_id", *options.columns])
    track_table = pa.table({name: context.get_column(name) for name in names})
    mask = context.evaluate_filter(options.where)
    context.require_tracks(mask)
    rows = np.flatnonzero(mask)
    if options.what != "frames":
        tables = _iter_matrix_tables(context, rows, track_table, options)
    elif frame_export.is_directory_output(options.output):
        return frame_export.write_frame_parts(
            context, options.stream, rows, track_table, options.output
        )
    else:
        tables = frame_export.iter_frame_tables(context, options.stream, rows, track_table)
    return output.write_tables(options.output, tables, context.snapshot.store.options)


def _iter_matrix_tables(
    context: QueryContext, rows: Array, track_table: pa.Table, options: Options
) -> Iterator[pa.Table]:
    read_rows = arrays.get_histograms if options.what == "histograms" else arrays.get_vectors
    for chunk in np.split(rows, range(_ROW_BATCH_SIZE, len(rows), _ROW_BATCH_SIZE)):
        columns = frame_export.split_columns(read_rows(context, options.model, chunk), "x")
        yield frame_export.append_columns(track_table.take(chunk), columns, options.what)


def _encode_model(context: QueryContext, name: str | None, url: str) -> output.Bytes:
    model = arrays.load_model(context, name)
    if isinstance(model, pa.Table):
        return output.get_encoder(url)(model)
    if output.get_suffix(url) == ".json":
        named_arrays: dict[str, Any] = {}
        description = describe_value(model, named_arrays)
        return output.to_json({"model": description, "arrays": named_arrays}).encode()
    if output.get_suffix(url) != ".npz":
        raise UsageError(f"output {url} must end in .npz or .json for a model")
    return encode_archive(context.snapshot, arrays.resolve_model(context, name), model)
