import subprocess
import sys
import unicodedata
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msdmine.filters.text_search import (
    SEARCHED_COLUMNS,
    MatchQuality,
    build_search_column,
    search_tracks,
    select_best_match,
)

TRACKS = [
    ("Nirvana", "Smells Like Teen Spirit"),
    ("Tori Amos", "Smells Like Teen Spirit"),
    ("Björk", "Jóga"),
    ("AC/DC", "T.N.T."),
    ("Jay Z", "Can't Knock the Hustle"),
    ("Røyksopp", "Straße"),
    (None, "Love"),
    ("Someone", "Love Me Do"),
    ("坂本龍一", "戦場のメリークリスマス"),
    ("Кино", None),
    ("Someone", "Lovely Knocking"),
]


def build_column(artist, title, **columns):
    nulls = dict.fromkeys(SEARCHED_COLUMNS, pa.nulls(len(artist), pa.string()))
    return build_search_column(pa.table(nulls | columns | {"artist": artist, "title": title}))


@pytest.fixture(scope="module")
def column():
    artists, titles = zip(*TRACKS, strict=True)
    return build_column(pa.chunked_array([artists[:4], artists[4:]]), pa.chunked_array([titles]))


@pytest.mark.parametrize(
    ("words", "row"),
    [
        ("spirit NIRVANA teen", 0),
        ("Tori Amos - Smells like teen spirit", 1),
        ("bjork joga", 2),
        (unicodedata.normalize("NFD", "BJÖRK"), 2),
        ("acdc tnt", 3),
        ("ac dc", 3),
        ("jay-z can\N{RIGHT SINGLE QUOTATION MARK}t", 4),
        ("knock", 4),
        ("royksopp strasse", 5),
        ("love", 6),
        ("クリスマス", 8),
        ("КИНО", 9),
    ],
)
def test_query_selects_expected_track(column, words, row):
    assert select_best_match(search_tracks(column, words, 10)) == row


@pytest.mark.parametrize("words", ["teen spirit", "smells like teen spirit"])
def test_equally_good_matches_are_ambiguous(column, words):
    matches = search_tracks(column, words, 10)
    assert [row for row, _ in matches] == [0, 1]
    assert select_best_match(matches) is None


@pytest.mark.parametrize("words", ["", " .*( ", "nirvana joga"])
def test_unmatched_query_returns_no_rows(column, words):
    assert search_tracks(column, words, 10) == []


def test_best_matches_come_first(column):
    assert search_tracks(column, "love", 2) == [
        (6, MatchQuality.TITLE),
        (7, MatchQuality.WHOLE_WORDS),
    ]


@given(
    titles=st.lists(st.text("ab é", max_size=7), min_size=2, max_size=20),
    word=st.text("abe", min_size=1, max_size=5),
)
def test_chunked_scan_equals_substring_loop(titles, word):
    text = pa.chunked_array([titles])
    search_column = build_column(text, text).chunk(0)
    with patch("msdmine.filters.text_search._SCAN_BLOCK_BYTES", 5):
        matches = search_tracks(
            pa.chunked_array([search_column[:1], search_column[:0], search_column[1:]]), word, 99
        )
    expected = [row for row, title in enumerate(titles) if word in title.replace("é", "e")]
    assert sorted(row for row, _ in matches) == expected


def test_null_and_empty_columns_match_nothing():
    nulls = pa.chunked_array([pa.nulls(2)])
    assert search_tracks(build_column(nulls, nulls), "a", 5) == []
    assert search_tracks(build_column(nulls[:0], nulls[:0]), "a", 5) == []


def test_search_does_not_import_pandas(column, tmp_path):
    with pa.ipc.new_file(tmp_path / "words", pa.schema({"words": pa.string()})) as writer:
        writer.write_table(pa.table({"words": column}))
    script = (
        "import sys, pyarrow as pa; from msdmine.filters.text_search import search_tracks;"
        "column = pa.ipc.open_file(sys.argv[1]).read_all()['words'];"
        "assert search_tracks(column, 'teen spirit', 5) and 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "words"], check=True)


LIBRARY = [
    ("!!!", "Yadnus", "Myth Takes", "/m/a.mp3"),
    ("Someone", "Yadnus", "Covers", "/m/b.mp3"),
    ("Ed Sheeran", "Perfect", "÷", "/m/c.mp3"),
    ("Ed Sheeran", "Sing", "x", "/m/d.mp3"),
    ("Miles Davis", "So What", "Kind of Blue", "/m/e.mp3"),
    ("Joni Mitchell", "Blue", "Blue", "/m/f.mp3"),
    ("Sigur Rós", "( )", None, "/m/hidden/g.mp3"),
    (None, None, None, "/m/Low Tide/First/CD 1/01 Intro.flac"),
    (None, None, None, "/m/Low Tide/First/CD 1/02 - Intro Reprise.flac"),
    (None, None, None, "/m/High_Tide/Second/01 Intro.flac"),
]


@pytest.mark.parametrize(
    ("words", "expected_rows", "best_row"),
    [
        ("!!!", [0], 0),
        ("!!! - yadnus", [0], 0),
        ("sheeran ÷", [2], 2),
        ("( )", [6], 6),
        ("kind of blue", [4], 4),
        ("blue", [5, 4], 5),
        ("low tide intro", [7, 8], 7),
        ("high tide", [9], 9),
        ("02 - Intro Reprise", [8], 8),
        ("hidden", [], None),
    ],
)
def test_albums_punctuation_and_untagged_paths_are_searched(words, expected_rows, best_row):
    artists, titles, albums, sources = zip(*LIBRARY, strict=True)
    matches = search_tracks(build_column(artists, titles, album=albums, source=sources), words, 10)
    assert [row for row, _ in matches] == expected_rows
    assert select_best_match(matches) == best_row
