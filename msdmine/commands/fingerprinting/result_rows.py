"""The result rows of `identify` and `duplicates`."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from msdmine.runtime.output import Rows


def ensure_columns(rows: list[dict[str, Any]], columns: Sequence[str]) -> Rows:
    """Return `rows`, or an empty table that still has `columns` if there are none."""
    return rows or pa.Table.from_batches([], pa.schema([(name, pa.null()) for name in columns]))
