"""Recognizes the files that msdmine writes in a collection by their paths."""

import re

RESERVED_DIRECTORIES = ("data", "snapshots", "receipts", "runs")
RUN_ID_PATTERN = r"[0-9]{8}T[0-9]{6}-[0-9a-f]{8}"

# A name from `FileWriter.save`, or the temporary file of an interrupted write.
_DATA_FILE = (
    rf"data/{RUN_ID_PATTERN}/"
    r"(\w*-[0-9a-f]{32}\.(stream|arrow|parquet|json|model)|\.[0-9a-f]{32}\.partial)"
)
_RECORD = rf"(snapshots/[0-9]{{8}}|receipts/[0-9a-f]{{32}}|runs/{RUN_ID_PATTERN})\.json"


def is_data_file(path: str) -> bool:
    """Return whether `path`, relative to a collection, is a data file that a run wrote."""
    return re.fullmatch(_DATA_FILE, path) is not None


def is_collection_file(url: str) -> bool:
    """Return whether the absolute `url` has the form of a file of any collection."""
    return re.search(rf"/({_DATA_FILE}|{_RECORD})$", url) is not None
