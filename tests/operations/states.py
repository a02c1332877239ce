"""Helpers for comparing collections."""

from msdmine.store.catalog import ORIGIN_COLUMNS


def read_collection_state(music):
    """Return the track table and file checksums, excluding everything that depends on paths."""
    with music.open_context() as context:
        snapshot = context.snapshot
    tables = ("catalog", "tracks", "shards", "shards_copy", "sources")
    checksums = sorted(
        (owner, f.checksum) for owner, f in snapshot.iter_files() if owner not in tables
    )
    return snapshot.tracks.drop_columns(ORIGIN_COLUMNS).to_pylist(), checksums


def run_small_job(music, songs, labels):
    """Run a small job that includes every kind of pass."""
    options = {"method": "gmm", "components": 4, "words": 8, "report": False}
    return music.mine(songs, attach=labels, **options)
