"""Sequences of `attach` commands: edited files, corrections, --undo and --replace."""

import random

import pytest

from msdmine.commands.ingestion.attach_revisions import MAX_REVISIONS
from msdmine.errors import InputError, UsageError
from msdmine.store.attachments import list_attached_sources, list_attachments
from tests.support.annotations import AnnotatedCollection
from tests.support.msd_songs import format_track_id

A, B, C = TRACK_IDS = [format_track_id(number) for number in range(3)]


@pytest.fixture
def songs(msd_collection, tmp_path):
    return AnnotatedCollection(tmp_path, msd_collection)


def test_unchanged_cells_of_an_edited_file_do_not_override_a_correction(songs):
    songs.attach_file(f"id,genre,mood\n{A},Rock,calm\n{B},Rock,calm\n")
    songs.attach_file(f"id,genre\n{A},Jazz\n{B},Jazz\n", "corrections.csv")
    songs.attach_file(f"id,genre,mood\n{A},ROCK,wild\n{B},Pop,calm\n{C},ROCK,calm\n")
    assert songs.read_column("genre") == {A: "Jazz", B: "Pop", C: "ROCK"}
    assert songs.read_column("mood") == {A: "wild", B: "calm", C: "calm"}
    songs.undo_attach("corrections.csv")
    assert songs.read_column("genre") == {A: "ROCK", B: "Pop", C: "ROCK"}


@pytest.mark.parametrize("key_suffix", ["", ".h5"], ids=["ids", "paths"])
def test_random_edits_match_a_dictionary_and_storage_is_bounded(songs, key_suffix):
    generator, expected = random.Random(0), {}
    files = {"nightly.csv": {}, "corrections.csv": {}}
    for _ in range(14):
        name, rows = generator.choice(list(files.items()))
        for track_id in generator.sample(TRACK_IDS, 2):
            if (stars := generator.randrange(4)) != rows.get(track_id):
                rows[track_id] = expected[track_id] = stars
        lines = (f"{track_id}{key_suffix},{stars}\n" for track_id, stars in rows.items())
        songs.attach_file("id,stars\n" + "".join(lines), name)
        assert songs.read_column("stars") == expected
    attachments = list_attachments(songs.snapshot.manifest)
    assert len(attachments) == len(files) * MAX_REVISIONS
    assert max(attachment.rows for attachment in attachments) <= len(TRACK_IDS)
    songs.undo_attach("corrections.csv")
    assert songs.read_column("stars") == files["nightly.csv"]


@pytest.mark.parametrize("replace", [False, True])
def test_reordered_or_repeated_input_writes_nothing(songs, replace):
    contents = {
        "labels.csv": f"id,year,mood\n{A},2001,calm\n{B},,\n",
        "paths.csv": f"file,stars\n{A}.h5,1\nabsent.h5,2\n",
        "lyrics.txt": f"%i,the\n{A},1,1:6\n{B},1,2:3\n",
        "plays.csv": f"user,item,count\nann,{A},3\nbob,{B},1\n",
    }
    for name, content in contents.items():
        expected = songs.attach_file(content, name)["snapshot"]
    for name, content in contents.items():
        header, *rows = content.splitlines(keepends=True)
        repeated = content if replace else header + "".join(reversed(rows))
        assert songs.attach_file(repeated, name, replace=replace)["snapshot"] == expected


def test_deleting_a_conflicting_row_resolves_the_conflict(songs):
    result = songs.attach_file(f"file,year\n{A}.h5,2001\nsongs/{A},2002\n")
    assert (result["conflicts"], A in songs.read_column("year")) == (1, False)
    assert "2001 and 2002" in result["warnings"][0]
    assert songs.attach_file(f"file,year\n{A}.h5,2001\n")["conflicts"] == 0
    assert songs.read_column("year")[A] == 2001


def test_undo_takes_back_one_command_at_a_time(songs):
    original = songs.snapshot
    file_years = songs.read_column("year")
    songs.attach_file(f"id,year,mood\n{A},2001,calm\n{B},2001,calm\n")
    songs.attach_file(f"id,year\n{A},2002\n", "corrections.csv")
    songs.attach_file(f"id,year\n{B},2003\n", "corrections.csv")
    models = songs.collection.models()
    assert sorted(models.name) == ["corrections.csv#2", "corrections.csv#3", "labels.csv#1"]

    (undone,) = songs.undo_attach().value["undone"]
    assert undone == {"file": str(songs.directory / "corrections.csv"), "as": "year", "rows": 1}
    assert songs.read_column("year") == file_years | {A: 2002, B: 2001}
    songs.undo_attach()
    assert songs.read_column("year") == file_years | {A: 2001, B: 2001}
    songs.undo_attach()
    assert songs.snapshot.tracks.equals(original.tracks)
    assert (songs.snapshot.manifest.added_columns, songs.snapshot.manifest.artifacts) == ({}, ())
    with pytest.raises(InputError, match="nothing to undo"):
        songs.undo_attach()


def test_undo_of_a_deleted_file_or_of_one_column(songs):
    songs.attach_file(f"id,mood,stars\n{A},calm,1\n{B},calm,2\n")
    songs.attach_file(f"id,mood\n{B},wild\n", "corrections.csv")
    songs.undo_attach(columns="stars")
    assert "stars" not in songs.snapshot.tracks.column_names
    assert songs.read_column("mood") == {A: "calm", B: "wild"}
    (songs.directory / "labels.csv").unlink()
    songs.undo_attach("labels.csv")
    assert songs.read_column("mood") == {B: "wild"}
    expected_sources = [str(songs.directory / "corrections.csv")]
    assert list_attached_sources(songs.snapshot.manifest) == expected_sources


def test_invalid_undo_is_refused(songs):
    songs.attach_file(f"id,mood\n{A},calm\n")
    with pytest.raises(InputError, match=r"label\.csv is not attached; did you mean .*labels\.csv"):
        songs.undo_attach("label.csv")
    with pytest.raises(InputError, match="'year' is not an attached column"):
        songs.undo_attach(columns="year")
    with pytest.raises(UsageError, match="--replace has no effect with --undo"):
        songs.undo_attach(replace=True)
    with pytest.raises(UsageError, match="at least one file"):
        songs.collection.attach()
    assert songs.read_column("mood") == {A: "calm"}


def test_edited_lyrics_keep_corrections_and_can_be_undone(songs):
    songs.attach_file(f"%i,the\n{A},1,1:1\n{B},1,1:1\n", "lyrics.txt")
    songs.attach_file(f"%i,the\n{A},1,2:9\n", "corrections.txt")
    for count in range(2, MAX_REVISIONS + 4):
        songs.attach_file(f"%i,the\n{A},1,1:1\n{B},1,1:{count}\n", "lyrics.txt")
    assert sorted(songs.read_table("lyrics")) == [(A, "the", 9), (B, "i", count)]
    assert len(list_attachments(songs.snapshot.manifest)) == MAX_REVISIONS + 1
    songs.undo_attach()
    songs.undo_attach("corrections.txt")
    assert sorted(songs.read_table("lyrics")) == [(A, "i", 1), (B, "i", count - 1)]
    songs.undo_attach("lyrics.txt")
    assert songs.snapshot.manifest.artifacts == ()


def test_plays_accumulate_in_bounded_revisions_and_can_be_undone(songs):
    night_count = MAX_REVISIONS + 2
    for night in range(night_count):
        songs.attach_file(f"user,item,count\nu{night},{A},1\nann,{B},{night + 1}\n", "plays.csv")
    assert len(list_attachments(songs.snapshot.manifest)) == MAX_REVISIONS
    songs.undo_attach()
    expected = {(f"u{night}", A, 1) for night in range(night_count - 1)}
    assert songs.read_plays() == expected | {("ann", B, night_count - 1)}
    songs.attach_file(f"user,item,count\nbob,{C},2\n", "other.csv", replace=True)
    assert songs.read_plays() == {("bob", C, 2)}
    assert "--replace" in songs.undo_attach().warnings[0]
    assert songs.snapshot.manifest.artifacts == ()


def test_plays_of_one_command_are_summed_and_undone_together(songs):
    paths = [songs.directory / name for name in ("monday.csv", "tuesday.csv")]
    for path in paths:
        path.write_text(f"user,item,count\nann,{A},2\n")
    songs.collection.attach(*paths)
    assert songs.read_plays() == {("ann", A, 4)}
    with pytest.raises(UsageError, match=r"summed with those of .*tuesday\.csv"):
        songs.undo_attach("monday.csv")
    songs.undo_attach("monday.csv", "tuesday.csv")
    assert songs.snapshot.manifest.artifacts == ()


def test_headerless_table_replaces_values_only_with_as(songs):
    songs.attach_file(f"{A}\tRock\n{B}\tRock\n", "genres.cls")
    songs.attach_file(f"{A}\tRock\n{B}\tJazz\n", "genres.cls")
    moods = f"{A},calm\n{C},sad\n"
    with pytest.raises(
        InputError, match=r"replace 1 existing value, such as 'Rock' with 'calm'.*--as"
    ):
        songs.attach_file(moods, "moods.csv")
    assert songs.read_column("genre") == {A: "Rock", B: "Jazz"}
    songs.attach_file(moods, "moods.csv", as_="mood")
    assert songs.read_column("mood") == {A: "calm", C: "sad"}

    songs.attach_file(f"{A}\tPop\n", "other.cls", as_="genre")
    songs.attach_file(f"{A}\tPop\n{B}\tSka\n", "other.cls")
    assert songs.read_column("genre") == {A: "Pop", B: "Ska"}
    songs.attach_file(f"{B}\tFolk\n", "third.cls", replace=True)
    assert songs.read_column("genre") == {B: "Folk"}


def test_incompatible_types_need_replace(songs):
    songs.attach_file(f"id,stars\n{A},1\n")
    songs.attach_file(f"id,stars\n{B},2.5\n", "halves.csv")
    assert songs.read_column("stars") == {A: 1, B: 2.5}
    with pytest.raises(InputError, match="do not fit the type of the column 'stars'"):
        songs.attach_file(f"id,stars\n{C},many\n")
    songs.attach_file(f"id,stars\n{C},many\n", replace=True)
    assert songs.read_column("stars") == {C: "many"}
