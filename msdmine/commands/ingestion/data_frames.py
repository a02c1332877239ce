"""pandas objects as arguments of `attach`. They are read as in-memory Parquet files."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from msdmine.errors import InputError
from msdmine.io.locations import get_filesystem
from msdmine.store.codecs import encode_parquet

_MAX_NAMED_COLUMNS = 4
_lock = threading.RLock()  # The in-memory file system is shared by all threads.


@contextmanager
def replace_data_frames(items: Sequence[Any], name: str | None) -> Iterator[list[Any]]:
    """Yield `items` with a URL, valid in the block, for each DataFrame or Series.

    The URL is made of the column names and the `--as` `name`, so attaching a frame with the same
    columns again is a new revision of the same table.
    """
    with ExitStack() as stack:
        replaced: list[Any] = []
        for item in items:
            if is_pandas_object(item):
                table = _to_table(item)
                words = ",".join([*table.column_names[:_MAX_NAMED_COLUMNS], *filter(None, [name])])
                url = f"memory://DataFrame({quote(words, safe=', ')})"
                url += f"-{len(replaced)}" if url in replaced else ""
                item = stack.enter_context(_write_temporarily(url, table))
            replaced.append(item)
        yield replaced


def is_pandas_object(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


@contextmanager
def _write_temporarily(url: str, table: pa.Table) -> Iterator[str]:
    filesystem = get_filesystem(url, {})
    with _lock:
        filesystem.pipe_file(url, encode_parquet(table).to_pybytes())
        try:
            yield url
        finally:
            filesystem.rm_file(url)


def _to_table(value: Any) -> pa.Table:
    """The index becomes a column, unless it is unnamed row numbers."""
    frame = value.to_frame() if value.ndim == 1 else value
    if frame.empty:
        raise InputError(f"cannot attach an empty DataFrame of shape {frame.shape}")
    frame = frame.rename(columns=str)
    index_names = frame.index.names
    if index_names == [None] and frame.index.dtype.kind not in "iu":
        frame, index_names = frame.rename_axis("id"), ["id"]
    new_levels = [name for name in index_names if name is not None and name not in frame.columns]
    try:
        frame = frame.reset_index(new_levels) if new_levels else frame
        return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    except (ValueError, pa.ArrowException) as error:
        raise InputError(
            f"cannot attach the DataFrame: {'; '.join(map(str, error.args))}"
        ) from None
