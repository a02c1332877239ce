from pathlib import Path

import pytest

from msdmine.store.attachments import list_attachments
from tests.support.annotations import AnnotatedCollection
from tests.support.msd_songs import format_track_id

A, B, C = map(format_track_id, range(3))


@pytest.fixture
def songs(msd_collection, tmp_path):
    return AnnotatedCollection(tmp_path, msd_collection)


def delete_and_repair(songs, file):
    """Delete a stored file and run `repair`. Returns its result as text."""
    Path(songs.collection.url, file.path).unlink()
    outcome = songs.collection.execute("repair", {})
    assert songs.collection.verify()["faults"] == []
    return str(outcome.value)


def test_damaged_label_table_keeps_labels_and_corrections(songs):
    labels = f"file,mood\n{A}.h5,calm\n{B}.h5,calm\n"
    songs.attach_file(labels)
    songs.attach_file(f"id,mood\n{B},wild\n", "corrections.csv")
    damaged, _ = list_attachments(songs.snapshot.manifest)
    assert str(songs.directory / "labels.csv") in delete_and_repair(songs, damaged.files["rows"])
    assert songs.read_column("mood") == {A: "calm", B: "wild"}

    songs.attach_file(labels + f"{C}.h5,sad\n")
    assert songs.read_column("mood") == {A: "calm", B: "wild", C: "sad"}
    songs.undo_attach("corrections.csv")
    assert songs.read_column("mood") == {A: "calm", B: "calm", C: "sad"}


def test_damaged_view_is_rebuilt_and_damaged_plays_are_named(songs):
    songs.attach_file(f"%i\n{A},1,1:6\n", "lyrics.txt")
    view = songs.snapshot.find_artifact("table", "lyrics")
    assert "lyrics.txt" not in delete_and_repair(songs, view.files["table"])
    assert songs.read_table("lyrics") == [(A, "i", 6)]

    songs.attach_file(f"user,item,count\nann,{A},1\n", "first.csv")
    songs.attach_file(f"user,item,count\nbob,{B},2\n", "second.csv")
    damaged, _ = list_attachments(songs.snapshot.manifest, "plays")
    assert str(songs.directory / "first.csv") in delete_and_repair(songs, damaged.files["model"])
    assert songs.read_plays() == {("bob", B, 2)}
