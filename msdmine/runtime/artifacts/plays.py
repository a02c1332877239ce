"""Attached tables of plays, and the links between their items and the collection's tracks."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.core.arrow import to_numpy
from msdmine.core.ragged import Array
from msdmine.sources.annotations.plays import Plays
from msdmine.store.manifest import Artifact
from msdmine.store.snapshot import Snapshot


def resolve_plays(snapshot: Snapshot, name: str | None) -> Artifact:
    """Return the table of plays called `name`, or the only one."""
    return snapshot.resolve_artifact(
        "plays", name, build_command="msdmine attach TRIPLETS", flag="--plays"
    )


def load_plays(snapshot: Snapshot, artifact: Artifact) -> Plays:
    users, items = (snapshot.load(artifact.files[role])[0].chunk(0) for role in ("users", "items"))
    return Plays(users, items, snapshot.load(artifact.files["model"]))


def map_tracks_to_items(snapshot: Snapshot, item_ids: pa.Array) -> Array:
    """Return each track's index in `item_ids`, by `track_id` or else by `song_id`, or -1.

    Several tracks may share a song. A track on the Taste Profile's list of mismatches is not
    linked by its `song_id`.
    """
    tracks = snapshot.tracks
    by_track_id, by_song_id = (
        pc.index_in(tracks[name], item_ids).fill_null(-1).to_numpy()
        for name in ("track_id", "song_id")
    )
    if mismatches := snapshot.find_artifact("table", "mismatches"):
        mismatched_ids = snapshot.load(mismatches.files["table"])["track_id"]
        is_mismatched = to_numpy(pc.is_in(tracks["track_id"], mismatched_ids))
        by_song_id = np.where(is_mismatched, -1, by_song_id)
    return np.where(by_track_id >= 0, by_track_id, by_song_id)
