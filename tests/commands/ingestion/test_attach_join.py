"""Attached tables under later ingests: new, retagged, renamed and copied files."""

import json
import shutil

import pytest

import msdmine
from tests.support.annotations import AnnotatedCollection
from tests.support.inputs import write_songs
from tests.support.msd_songs import format_track_id

MOODS = "file,mood\na.flac,calm\nb.flac,loud\nc.flac,sad\n"


@pytest.fixture
def library(tmp_path):
    """Two ingested files, `a` and `b`, both tagged Rock."""
    library = AnnotatedCollection(tmp_path)
    library.write_clip("a.flac", 0, genre="Rock", artist="Ann")
    library.write_clip("b.flac", 1, genre="Rock", artist="Bob")
    library.ingest_music()
    return library


def test_retag_changes_only_cells_that_no_table_gives(library):
    library.attach_file("file,genre\nb.flac,Pop\n")
    library.write_clip("a.flac", 0, genre="Jazz")
    library.write_clip("b.flac", 1, genre="Blues")
    library.ingest_music()
    assert library.read_column("genre") == {"a": "Jazz", "b": "Pop"}
    library.undo_attach()
    assert library.read_column("genre") == {"a": "Jazz", "b": "Blues"}


def test_changed_audio_keeps_attached_cells(library):
    library.attach_file("file,genre,mood\nb.flac,Pop,loud\n")
    library.write_clip("b.flac", 7, genre="Folk")
    library.ingest_music()
    assert library.read_column("genre") == {"a": "Rock", "b": "Pop"}
    assert library.read_column("mood") == {"b": "loud"}
    library.undo_attach()
    assert library.read_column("genre") == {"a": "Rock", "b": "Folk"}


def test_rows_reach_later_tracks_in_order_of_attachment(library):
    library.attach_file("file,genre,title\na.flac,Pop,\nc.flac,Pop,Moon River\nd.flac,Pop,\n")
    library.attach_file("file,genre\nb.flac,Ska\nd.flac,Ska\n", "corrections.csv")
    for name, seed in [("c", 2), ("d", 3), ("e", 4)]:
        library.write_clip(f"{name}.flac", seed, genre="POP" if name == "e" else "Rock")
    library.ingest_music()
    expected = {"a": "Pop", "b": "Ska", "c": "Pop", "d": "Ska", "e": "Pop"}
    assert library.read_column("genre") == expected
    assert library.collection.tracks("moon river").title.tolist() == ["Moon River"]


def test_rows_stay_with_their_tracks_when_names_are_swapped(library):
    library.attach_file(MOODS)
    for old_name, new_name in [("a", "x"), ("b", "a"), ("x", "b")]:
        library.move_file(f"{old_name}.flac", f"{new_name}.flac")
    snapshot_number = library.ingest_music().value["snapshot"]
    assert library.read_column("mood") == {"a": "loud", "b": "calm"}
    assert library.attach_file(MOODS)["snapshot"] == snapshot_number

    library.attach_file("file,mood,stars\na.flac,loud,1\nb.flac,calm,2\n")
    assert library.read_column("mood") == {"a": "loud", "b": "calm"}
    assert library.read_column("stars") == {"a": 1, "b": 2}


def test_row_does_not_label_another_song_that_takes_the_old_name(library):
    library.attach_file(MOODS)
    library.move_file("a.flac", "renamed.flac")
    library.move_file("b.flac", "c.flac")
    library.write_clip("a.flac", 5)
    snapshot_number = library.ingest_music().value["snapshot"]
    assert library.read_column("mood") == {"renamed": "calm", "c": "loud"}
    result = library.attach_file(MOODS)
    assert (result["snapshot"], result["matched"]) == (snapshot_number, 2)


def test_reattach_succeeds_after_every_file_was_renamed(library):
    library.attach_file(MOODS)
    library.move_file("a.flac", "x.flac")
    library.move_file("b.flac", "y.flac")
    library.ingest_music()
    library.attach_file(MOODS.replace("loud", "wild"))
    assert library.read_column("mood") == {"x": "calm", "y": "wild"}


def test_row_may_name_any_path_of_a_track(library):
    shutil.copy(library.music_directory / "a.flac", library.music_directory / "copy.flac")
    library.ingest_music()
    library.attach_file("file,mood\ncopy.flac,calm\nlater copy.flac,loud\n")
    assert library.read_column("mood") == {"a": "calm"}
    shutil.copy(library.music_directory / "b.flac", library.music_directory / "later copy.flac")
    library.ingest_music()
    assert library.read_column("mood") == {"a": "calm", "b": "loud"}


def test_ambiguous_and_conflicting_rows_label_no_later_track(library):
    library.attach_file(MOODS + "d.flac,calm\nd.flac,loud\n")
    for seed, name in enumerate(["one/c.flac", "two/c.flac", "d.flac"], 2):
        library.write_clip(name, seed)
    ambiguity, conflict = library.ingest_music().warnings
    assert library.read_column("mood") == {"a": "calm", "b": "loud"}
    assert "skipped 1 name matching files in several directories, such as 'c.flac'" in ambiguity
    assert "'calm' and 'loud'" in conflict


def test_absolute_paths_reach_later_tracks_after_the_library_moved(library):
    table = MOODS.replace("\n", f"\n{library.music_directory}/", 3)
    library.attach_file(table)
    library.music_directory = library.music_directory.rename(library.directory / "moved")
    library.write_clip("c.flac", 2)
    library.ingest_music()
    library.attach_file(table)
    assert library.read_column("mood") == {"a": "calm", "b": "loud", "c": "sad"}


def test_table_keyed_by_artist_follows_retags_and_renames(library):
    library.attach_file("artist,country\nAnn,NO\nCid,PE\nRobert,US\n", key="artist")
    library.write_clip("a.flac", 0, artist="Cid")
    library.write_clip("c.flac", 2, artist="ann")
    library.ingest_music()
    assert library.read_column("country") == {"a": "PE", "c": "NO"}
    library.attach_file("old,artist\nBob,Robert\n", "names.csv", key="old")
    assert library.read_column("artist")["b"] == "Robert"
    assert library.read_column("country") == {"a": "PE", "b": "US", "c": "NO"}


def test_headerless_table_never_replaces_tags_of_later_tracks(tmp_path):
    library = AnnotatedCollection(tmp_path)
    library.write_clip("a.flac", 0)
    library.ingest_music()
    library.attach_file("a.flac,Pop\nb.flac,Pop\nc.flac,Pop\n")
    library.write_clip("b.flac", 1, genre="Rock")
    library.write_clip("c.flac", 2)
    library.ingest_music()
    assert library.read_column("genre") == {"a": "Pop", "b": "Rock", "c": "Pop"}


def test_companion_tables_reach_later_songs(tmp_path):
    first, later = map(format_track_id, range(2))
    songs = AnnotatedCollection(tmp_path, msdmine.open(tmp_path / "msd", create=True, quiet=True))
    write_songs(songs.music_directory, [0], segments=20)
    songs.ingest_music()
    songs.attach_file(f"%i,the\n{first},1,1:6\n{later},1,2:3\n", "lyrics.txt")
    songs.attach_file(f"AR{0:016d}\nAR{1:016d}\n", "artists_test.txt")
    (tmp_path / "lastfm").mkdir()
    for track_id in (first, later):
        document = {"track_id": track_id, "tags": [["calm", 1]], "similars": [[first, 0.5]]}
        (tmp_path / "lastfm" / f"{track_id}.json").write_text(json.dumps(document))
    songs.collection.attach(tmp_path / "lastfm")
    assert songs.read_table("lyrics") == [(first, "i", 6)]

    write_songs(songs.music_directory, [1], segments=20)
    songs.ingest_music()
    assert songs.read_table("lyrics") == [(first, "i", 6), (later, "the", 3)]
    assert sorted(songs.read_table("similar_tracks")) == [(first, first, 0.5), (later, first, 0.5)]
    assert songs.read_column("tags") == {first: ["calm"], later: ["calm"]}
    assert songs.read_column("split") == {first: "test", later: "test"}
