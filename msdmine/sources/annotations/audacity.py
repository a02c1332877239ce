"""Reader for Audacity label files: tab-separated onset, offset and label."""

import math
from typing import Any

from msdmine.errors import InputError


def read_audacity_labels(data: bytes, name: str) -> list[dict[str, Any]]:
    """Return rows of `onset` and `offset` in seconds and `label`. `name` is for error messages."""
    rows = []
    for line_number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
        fields = line.split(maxsplit=2)
        if not fields or fields[0] == "\\":  # A backslash starts a label's frequency range.
            continue
        try:
            onset, offset = map(float, fields[:2])
        except ValueError:
            onset = offset = math.nan
        if not 0 <= onset <= offset < math.inf:
            raise InputError(
                f"line {line_number} of {name} is {line[:60]!r}; "
                "expected an onset and a later offset in seconds, then a label"
            )
        rows.append({"onset": onset, "offset": offset, "label": "".join(fields[2:]).strip()})
    return rows
