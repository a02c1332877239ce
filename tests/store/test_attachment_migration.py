import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import msdmine
from msdmine.errors import InputError
from msdmine.store.catalog import assign_columns, list_public_columns
from tests.support.annotations import AnnotatedCollection

FORMAT_1_SAMPLE = Path(__file__).parents[1] / "formats" / "1" / "audio"


@pytest.fixture
def library(tmp_path):
    """Three files tagged Rock, with labels stored as format 1 stored them.

    `b` was given the genre Pop and a mood, and `c` lost its genre in a conflict.
    """
    library = AnnotatedCollection(tmp_path)
    for seed, name in enumerate("abc"):
        library.write_clip(f"{name}.flac", seed, genre="Rock")
    library.ingest_music()
    transaction = library.begin_transaction()
    columns = {"genre": pa.array(["Rock", "Pop", None]), "mood": pa.array([None, "loud", None])}
    tracks = assign_columns(transaction.tracks, columns)
    transaction.set_attached_columns(tracks, dict.fromkeys(columns, "attach"))
    displaced = pa.table({"key": transaction.keys[1:], "value": ["Rock", "Rock"]})
    transaction.put_artifact("displaced", "genre", key="", files={"values": displaced}, info={})
    transaction.commit("attach")
    assert library.read_column("genre") == {"a": "Rock", "b": "Pop"}
    return library


def test_retag_changes_only_unattached_cells(library):
    for seed, name in enumerate("abcd"):
        library.write_clip(f"{name}.flac", seed, genre="Jazz")
    library.ingest_music()
    assert library.read_column("genre") == {"a": "Jazz", "b": "Pop", "d": "Jazz"}
    assert library.read_column("mood") == {"b": "loud"}
    library.undo_attach(columns="genre")
    assert library.read_column("genre") == dict.fromkeys("abcd", "Jazz")


def test_track_that_is_pruned_and_returns_keeps_its_labels(library):
    library.move_file("b.flac", "../b.flac")
    assert library.ingest_music(prune=True).value["removed"] == 1
    library.move_file("../b.flac", "b.flac")
    library.ingest_music()
    assert library.read_column("genre") == {"a": "Rock", "b": "Pop"}
    assert library.read_column("mood") == {"b": "loud"}


def test_attach_and_undo_keep_migrated_values(library):
    with pytest.raises(InputError, match="--undo --columns NAME"):
        library.undo_attach()
    library.attach_file("file,genre,mood\na.flac,Ska,calm\nb.flac,Ska,\n")
    assert library.read_column("genre") == {"a": "Ska", "b": "Ska"}
    assert library.read_column("mood") == {"a": "calm", "b": "loud"}
    library.undo_attach()
    assert library.read_column("genre") == {"a": "Rock", "b": "Pop"}
    assert library.snapshot.list_artifacts("displaced") == []


def test_replace_restores_displaced_values(library):
    library.attach_file("file,genre\na.flac,Ska\n", replace=True)
    assert library.read_column("genre") == {"a": "Ska", "b": "Rock", "c": "Rock"}
    assert library.read_column("mood") == {"b": "loud"}


def test_released_sample_keeps_columns_and_plays(tmp_path):
    collection = msdmine.open(shutil.copytree(FORMAT_1_SAMPLE, tmp_path / "audio"), quiet=True)
    sample = AnnotatedCollection(tmp_path, collection)
    tracks, plays = sample.snapshot.tracks, sample.read_plays()
    similar_tracks = sample.read_table("similar_tracks")
    track_id, names = tracks["track_id"][0].as_py(), list_public_columns(tracks)
    sample.attach_file(f"track_id,year,clique\n{track_id},2020,z\n")
    sample.attach_file(f"user,item,count\nann,{track_id},2\n", "plays.csv")
    document = f'{{"track_id": "{track_id}", "tags": [["new", 1]], "similars": [["x", 1]]}}'
    sample.attach_file(document, "lastfm.json")
    assert sample.read_plays() == plays | {("ann", track_id, 2)}
    assert (track_id, "x", 1) in sample.read_table("similar_tracks")
    assert sample.snapshot.tracks["year"][0].as_py() == 2020

    for _ in range(3):
        sample.undo_attach()
    assert sample.snapshot.tracks.select(names).equals(tracks.select(names))
    assert (sample.read_plays(), sample.read_table("similar_tracks")) == (plays, similar_tracks)
