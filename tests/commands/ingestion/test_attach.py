import gzip
import io
import json
import zipfile

import pandas as pd
import pytest

import msdmine
from msdmine.errors import InputError, StoreError, UsageError
from msdmine.sources.annotations import tables
from tests.support import msd_songs
from tests.support.annotations import AnnotatedCollection

A, B, C = map(msd_songs.format_track_id, range(3))
ABSENT = msd_songs.format_track_id(777)
GENRES = {A: "Rock", B: "Jazz", C: "Rock"}
GENRES_CSV = f"track_id,genre\n{A},Rock\n{B},Jazz\n{C},Rock\n"


@pytest.fixture
def songs(msd_collection, tmp_path):
    return AnnotatedCollection(tmp_path, msd_collection)


def serialize_frame(frame, method):
    getattr(frame, method)(buffer := io.BytesIO())
    return buffer.getvalue()


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


FRAME = pd.DataFrame({"track_id": list(GENRES), "genre": list(GENRES.values())})
ENCODED_TABLES = {
    "clean.csv": GENRES_CSV,
    "semicolons.csv": GENRES_CSV.replace(",", " ; "),
    "tabs.txt": GENRES_CSV.replace(",", "\t"),
    "spaces.txt": GENRES_CSV.replace(",", "  "),
    "windows.csv": "\ufeff" + GENRES_CSV.replace("\n", "\r\n"),
    "blank-rows.csv": "\n,\n" + GENRES_CSV.replace("\n", "\n\n,\n"),
    "title.csv": "My labels, by ear\nExported,2024\n\n" + GENRES_CSV,
    "no-header.csv": GENRES_CSV.partition("\n")[2],
    "hash-header.csv": "#" + GENRES_CSV,
    "spellings.csv": f"Track ID,Genre\n{A},Rock\n{B.lower()},Jazz\n {C},rock \n{A},ROCK\n",
    "other-names.csv": f"genre,which\nRock,{A}\nJazz,{B}\nRock,{C}\nPop,{ABSENT}\n",
    "songs.csv": GENRES_CSV.replace("track_id", "song_id").replace("TR", "SO"),
    "names.csv": f"file,genre\n{A}.h5,Rock\n{B}.H5,Jazz\nsongs\\{C}.h5,Rock\n",
    "pandas.csv": FRAME.to_csv(),
    "labels.xlsx": serialize_frame(FRAME, "to_excel"),
    "labels.parquet": serialize_frame(FRAME.astype("category"), "to_parquet"),
    "labels.csv.gz": gzip.compress(GENRES_CSV.encode()),
    "labels.zip": build_zip({"README.txt": "Hello", "a/labels.csv": GENRES_CSV}),
    "magd.cls": f"{A}\tRock\n{B}\tJazz\n{C}\tRock\n",
}


@pytest.mark.parametrize("name", ENCODED_TABLES)
def test_labels_do_not_depend_on_file_format(songs, name):
    result = songs.attach_file(ENCODED_TABLES[name], name)
    assert songs.read_column("genre") == GENRES
    assert (result["columns"], result["conflicts"]) == (["genre"], 0)


def test_tagtraum_minority_genre_becomes_second_column(songs):
    content = f"# Fields: trackId, majority, minority?\n{A}\tRap\n{ABSENT}\tPop\n{B}\tRock\tJazz\n"
    result = songs.attach_file(content, "cd2.cls", as_="style")
    assert (result["rows"], result["matched"]) == (3, 2)
    assert songs.read_column("style") == {A: "Rap", B: "Rock"}
    assert songs.read_column("style_minority") == {B: "Jazz"}


def test_column_types_are_inferred(songs):
    songs.attach_file(
        f"id;stars;weight;code;live;year\n{A};5;0,5;007;TRUE;1999.0\n{B};n/a;2;12;false;\n"
    )
    assert songs.read_column("stars") == {A: 5}
    assert songs.read_column("weight") == {A: 0.5, B: 2}
    assert songs.read_column("code") == {A: "007", B: "12"}
    assert songs.read_column("live") == {A: True, B: False}
    assert (songs.read_column("year")[A], songs.read_column("year")[B]) == (1999, 1961)


@pytest.mark.parametrize(
    "cells", [("1.200", "35.000", "7"), ("1,200", "35,000", "7"), ("1 200", "35 000", "7")]
)
def test_thousands_separators_are_never_read_as_decimals(songs, cells):
    rows = "".join(f"{track_id};{cell}\n" for track_id, cell in zip(GENRES, cells, strict=True))
    (warning,) = songs.attach_file("id;sales\n" + rows)["warnings"]
    assert songs.read_column("sales") == dict(zip(GENRES, cells, strict=True))
    assert f"{cells[0]!r} is not a plain number" in warning


def test_three_decimals_and_unicode_minus_are_numbers(songs):
    minus = "\N{MINUS SIGN}"
    result = songs.attach_file(f"id,bpm,gain\n{A},120.000,{minus}2.5\n{B},98.250,1.234\n{C},,7\n")
    assert songs.read_column("bpm") == {A: 120, B: 98.25}
    assert (songs.read_column("gain"), result["warnings"]) == ({A: -2.5, B: 1.234, C: 7}, [])


def test_unmatched_rows_do_not_change_column_types(songs):
    header = "id,year,stars,live\n"
    content = f"{header},(AD),(1-5),\n{A},2001,5,true\n{header}{B},2002,4,false\n"
    assert songs.attach_file(content)["warnings"] == []
    assert songs.read_column("live") == {A: True, B: False}
    warnings = songs.attach_file(f"{content}{ABSENT},unknown,none,\n", "other.csv")["warnings"]
    assert (songs.read_column("year")[B], songs.read_column("stars")) == (2002, {A: 5, B: 4})
    assert ["'unknown' is ignored" in warning for warning in warnings] == [True, False]


def test_conflicts_are_reported_and_left_null(songs):
    result = songs.attach_file(GENRES_CSV + f"{A},Pop\n")
    assert result["conflicting"] == [{"track_id": A, "column": "genre", "values": ["Rock", "Pop"]}]
    assert songs.read_column("genre") == {B: "Jazz", C: "Rock"}
    songs.attach_file(GENRES_CSV + f"{A},Pop; jazz\n", as_="styles", lists=True)
    assert songs.read_column("styles") == {A: ["Rock", "Pop", "Jazz"], B: ["Jazz"], C: ["Rock"]}


def test_attach_accumulates_and_replace_restores_file_values(songs):
    file_years = songs.read_column("year")
    songs.attach_file(f"track_id,year,mood\n{A},2001,calm\n")
    songs.attach_file(f"track_id,year,mood\n{B},2002,Calm\n")
    assert songs.read_column("year") == file_years | {A: 2001, B: 2002}
    assert songs.read_column("mood") == {A: "Calm", B: "Calm"}
    songs.attach_file(f"track_id,year,mood\n{C},2003,wild\n", replace=True)
    assert songs.read_column("year") == file_years | {C: 2003}
    assert songs.read_column("mood") == {C: "wild"}


LASTFM = {"track_id": A, "tags": [["90s", "8"], ["grunge", "100"]], "similars": [[ABSENT, 0.5]]}
COMPANIONS = {
    "labels.csv": GENRES_CSV,
    "shs.txt": f"# c\n%1,2, Song\n{A}<SEP>A<SEP>3\n{B}<SEP>A<SEP>-1\n%4, Song\n{C}<SEP>A<SEP>5\n",
    "duplicates.txt": f"# c\n%1 Artist - Song\n{A}\n{C}\n",
    "mxm.txt": f"# c\n%i,the,love\n{A},42,1:6,3:2\n{ABSENT},43,2:1\n",
    "mismatches.txt": f"ERROR: <SO{0:016d} {A}> A  -  B  !=  C  -  D\n",
    "lastfm.zip": build_zip({f"A/{A}.json": json.dumps(LASTFM), "A/._junk.json": "\0"}),
    "artists_train.txt": f"AR{0:016d}\nAR{1:016d}\n",
    "artists_test.txt": f"AR{2:016d}\n",
    "triplets.txt": f"ann SO{1:016d} 3\r\nbob SO{900:016d} 1\r\n",
}


def test_companion_formats_are_read_and_reattaching_writes_nothing(songs):
    first = [songs.attach_file(content, name) for name, content in COMPANIONS.items()]
    assert songs.read_column("clique") == {A: "1,2, Song", B: "1,2, Song", C: "4, Song"}
    assert songs.read_column("duplicate_group").keys() == {A, C}
    assert songs.read_column("tags") == {A: ["grunge", "90s"]}
    subsets = ["train", "train", "test"]
    assert songs.read_column("split") == {
        msd_songs.format_track_id(n): subsets[n % 15] for n in range(60) if n % 15 < 3
    }
    assert songs.read_table("lyrics") == [(A, "i", 6), (A, "love", 2)]
    assert songs.read_table("similar_tracks") == [(A, ABSENT, 0.5)]
    assert songs.read_plays() == {("ann", f"SO{1:016d}", 3), ("bob", f"SO{900:016d}", 1)}
    assert (first[-1]["rows"], first[-1]["matched"]) == (2, 1)
    snapshot_numbers = {
        songs.attach_file(content, name)["snapshot"] for name, content in COMPANIONS.items()
    }
    assert snapshot_numbers == {first[-1]["snapshot"]}


def test_lyrics_files_accumulate(songs):
    songs.attach_file(f"%i,the\n{A},1,1:6\n{B},1,1:1\n", "train.txt")
    songs.attach_file(f"%i,the\n{B},1,2:2\n{C},1,2:3\n", "test.txt")
    assert songs.read_table("lyrics") == [(A, "i", 6), (B, "the", 2), (C, "the", 3)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "1\t7\t2\n1\t8\t1\n2\t7\t1\n"),
        ("named.csv", "Plays\n\nplays;artistID;userID\n2;7;1\n;;\n1;8;1\n1.0;7.0;2.0\n"),
        ("log.csv", "user,timestamp,item\n1,100,7\n1,101,8\n1,102,7\n2,103,7\n"),
        ("zipped.zip", build_zip({"train_triplets.txt": "1\t7\t2\n1\t8\t1\n2\t7\t1\n"})),
        (
            "a.parquet",
            serialize_frame(
                pd.DataFrame({"user": [1, 1, 2], "item": [7, 8, 7], "n": [2, 1, 1]}), "to_parquet"
            ),
        ),
    ],
    ids=lambda value: value if "." in str(value)[-8:] else "",
)
def test_plays_do_not_depend_on_file_format(songs, name, content):
    songs.attach_file(content, name)
    assert songs.read_plays() == {("1", "7", 2), ("1", "8", 1), ("2", "7", 1)}


def test_plays_are_read_in_blocks_and_added_to_earlier_ones(songs, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK_BYTES", 64)
    first = {(f"u{n % 7}", f"i{n}", n + 1) for n in range(40)}
    songs.attach_file("".join("{},{},{}\n".format(*row) for row in first))
    songs.attach_file("u0,i0,1\nnew,i3,2\n")
    assert songs.read_plays() == first | {("new", "i3", 2)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"track_id,genre\n{ABSENT},Rock\n", f"has '{ABSENT}', but tracks are like '{A}'"),
        (f"track_id,artist_id,genre\n{ABSENT},AR{0:016d},Rock\n", "none of its rows"),
        (f"%i\n{ABSENT},1,1:1\n", "none of its rows"),
        (f"%i\n{A},1,0:1\n", "line 2 has a word index outside"),
        (GENRES_CSV + f"{A},Folk, World\n", "line 5 has 3 cells"),
        (GENRES_CSV + f'{A},"Folk\n{B},Pop\n', "a quote is unbalanced"),
        (GENRES_CSV.replace("Jazz", "Forró").encode("cp1252"), "--encoding"),
        (GENRES_CSV.encode("utf-16"), "--encoding"),
        (f"track_id,year\n{A},unknown\n", "cannot take 'unknown'"),
        (f"track_id,genre,genre\n{A},a,b\n", "'genre' twice"),
        (f"track_id,mood,Mood\n{A},a,b\n", "twice, ignoring case"),
        (f"{A},a,b,c\n", "it has no header"),
        ("track_id,genre\n", "no rows"),
        ("", "no rows"),
        ("user,item,count\na,b,many\n", "'many'"),
        ("user,item,count\na,b,-1\n", "zero or more"),
        ("user,item,count\na,b,13.883\n", "may be a thousands separator"),
        (b"\xd0\xcf\x11\xe0 old", "save it as .xlsx"),
        (ENCODED_TABLES["labels.zip"][:60], "not a zip file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_file_raises_input_error(songs, content, message):
    with pytest.raises(InputError, match=message):
        songs.attach_file(content)
    assert "attach" not in set(songs.collection.snapshots().command)


def test_missing_file_options_and_size_limit(songs, monkeypatch):
    with pytest.raises(StoreError, match="no such file"):
        songs.collection.attach("absent.csv")
    with pytest.raises(UsageError, match="--key applies only to label tables"):
        songs.attach_file(f"user,item\nann,{A}\n", key="item")
    with pytest.raises(UsageError, match="--as names a column, lyrics or plays"):
        songs.attach_file(COMPANIONS["mismatches.txt"], as_="errors")
    with pytest.raises(UsageError, match="choose with --columns"):
        songs.attach_file(f"track_id,a,b\n{A},x,y\n", as_="c")
    songs.attach_file(GENRES_CSV.encode("utf-16"), encoding="utf-16")
    assert songs.read_column("genre") == GENRES
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        songs.attach_file(gzip.compress(GENRES_CSV.encode() * 20_000), "large.csv.gz")


def test_real_companion_files(real_data, tmp_path):
    directory = real_data / "msd/side"
    music = msdmine.open(tmp_path / "music", create=True, quiet=True)
    music.ingest(real_data / "msd/originals")
    files = [path for path in sorted(directory.iterdir()) if path.suffix != ".csv"]
    result = music.attach(*files)
    assert {row["as"] for row in result["attached"]} == {
        *("tags", "similar_tracks", "genre, genre_minority"),
        *("lyrics", "clique", "mismatches", "plays"),
    }
    tracks = music.tracks().set_index("track_id")
    assert tracks.genre_minority["TRAACER128F4290F96"] == "Jazz"
    assert "Soul Deep" in tracks.clique["TRAAABD128F429CF47"]
    document = json.loads((directory / "lastfm/A/A/A/TRAAAAW128F429D538.json").read_text())
    assert tracks.tags["TRAAAAW128F429D538"].tolist() == [tag for tag, _ in document["tags"]]
    assert ("TRAAABD128F429CF47", "you", 17) in AnnotatedCollection(tmp_path, music).read_table(
        "lyrics"
    )
