"""The report that is stored in a collection, and the marker of the snapshot that it describes."""

from msdmine.io.object_store import ObjectStore
from msdmine.store.snapshot import Snapshot, get_latest_snapshot_number

REPORT_NAME = "report.html"


def get_report_name(snapshot: Snapshot) -> str:
    """Return the default file name of a report. `REPORT_NAME` is reserved for the latest state."""
    number = snapshot.manifest.number
    is_latest = number == get_latest_snapshot_number(snapshot.store)
    return REPORT_NAME if is_latest else f"report-snapshot-{number}.html"


def get_snapshot_marker(snapshot: Snapshot) -> str:
    """Return the text that identifies `snapshot` in a report."""
    return f"msdmine-snapshot-{snapshot.manifest.number}-{snapshot.manifest.run}"


def has_report(store: ObjectStore) -> bool:
    return REPORT_NAME in store.list_names()


def is_report_current(snapshot: Snapshot) -> bool:
    return get_snapshot_marker(snapshot).encode() in (snapshot.store.read(REPORT_NAME) or b"")
