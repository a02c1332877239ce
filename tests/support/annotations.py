"""A collection with helpers to edit its source files, attach tables and read the results."""

from pathlib import Path

import numpy as np

import msdmine
from msdmine.runtime.artifacts.plays import load_plays
from msdmine.store.files import FileWriter
from msdmine.store.transaction import Transaction
from tests.support.recordings import encode_audio


class AnnotatedCollection:
    """Wraps `collection`. Annotation files go in `directory`, audio in `directory / "music"`."""

    def __init__(self, directory, collection=None):
        self.directory, self.music_directory = directory, directory / "music"
        self.collection = collection or msdmine.open(directory / "store", create=True, quiet=True)

    @property
    def snapshot(self):
        return self.collection.open_context().snapshot

    def write_clip(self, name, seed, **tags):
        """Write a FLAC file of noise. Equal seeds give equal audio."""
        samples = np.random.default_rng(seed).uniform(-0.3, 0.3, 11025)
        path = self.music_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_audio(samples, 22050, "flac", tags=tags))

    def move_file(self, old_name, new_name):
        (self.music_directory / old_name).replace(self.music_directory / new_name)

    def ingest_music(self, **options):
        return self.collection.execute("ingest", {"sources": self.music_directory, **options})

    def attach_file(self, content, name="labels.csv", **options):
        """Write and attach a file. Returns the result, with its `warnings` as a list."""
        path = self.directory / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        outcome = self.collection.execute("attach", {"files": path, **options})
        return outcome.value | {"warnings": list(outcome.warnings)}

    def undo_attach(self, *names, **options):
        files = [self.directory / name for name in names]
        return self.collection.execute("attach", {"files": files, "undo": True, **options})

    def read_column(self, name):
        """Return the non-null values of a column by the stem of each track's file."""
        tracks = self.snapshot.tracks
        pairs = zip(tracks["source"].to_pylist(), tracks[name].to_pylist(), strict=True)
        return {Path(source).stem: value for source, value in pairs if value is not None}

    def read_table(self, name):
        snapshot = self.snapshot
        table = snapshot.load(snapshot.find_artifact("table", name).files["table"])
        return [tuple(row.values()) for row in table.to_pylist()]

    def read_plays(self):
        """Return the set of (user, item, count)."""
        snapshot = self.snapshot
        plays = load_plays(snapshot, snapshot.find_artifact("plays", "plays"))
        users, items = (
            plays.users.take(plays.histories.users),
            plays.items.take(plays.histories.items),
        )
        return set(zip(users.to_pylist(), items.to_pylist(), plays.histories.counts, strict=True))

    def begin_transaction(self):
        snapshot = self.snapshot
        return Transaction(snapshot, FileWriter(snapshot.store, "test-run"))
