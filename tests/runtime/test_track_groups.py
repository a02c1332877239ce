from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from msdmine.runtime.artist_keys import normalize_artist_name, read_artist_keys
from msdmine.runtime.track_groups import group_tracks


def group_rows(column="artist", **columns):
    """Group a track table with `columns`; other identity columns are null."""
    n_tracks = len(next(iter(columns.values())))
    nulls = pa.nulls(n_tracks, pa.string())
    table = pa.table(
        dict.fromkeys(["artist", "artist_id", "artist_mbid", "song_id", "source"], nulls) | columns
    )
    snapshot = SimpleNamespace(tracks=table, keys=np.arange(n_tracks, dtype=np.uint64))
    return group_tracks(SimpleNamespace(snapshot=snapshot, get_column=table.column), column)


def to_partition(keys):
    """Number the distinct keys in order of first occurrence."""
    numbers = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


@pytest.mark.parametrize(
    "spellings",
    [
        ["The Beatles", "Beatles, The", "beatles", " BEATLES "],
        ["Beyoncé", "Beyonce", "Beyonce feat. Jay-Z", "Beyoncé (ft. Someone)"],
        ["AC/DC", "AC-DC", "ACDC"],
        ["Simon & Garfunkel", "Simon and Garfunkel"],
    ],
)
def test_spellings_of_one_artist_are_one_group(spellings):
    grouping = group_rows(artist=[*spellings, "Other"])
    assert to_partition(grouping.keys.groups) == [0] * len(spellings) + [1]


def test_distinct_names_stay_distinct():
    names = [
        "!!!",
        "???",
        "The The",
        "Them",
        "Little Feat",
        "Little",
        "坂本龍一",
        "久石譲",
        "U2",
        "U",
    ]
    assert len(set(map(normalize_artist_name, names))) == len(names)


def test_names_and_ids_link_transitively():
    grouping = group_rows(artist=["A", "A", "B", "B", "C"], artist_id=["1", "2", "2", None, "3"])
    assert to_partition(grouping.keys.groups) == [0, 0, 0, 0, 1]
    assert to_partition(grouping.keys.recordings) == [0, 1, 2, 3, 4]


def test_missing_and_placeholder_artists_link_nothing():
    artists = [None, None, "", "", "Various Artists", "Various Artists", "A"]
    grouping = group_rows(artist=artists, song_id=[""] * 7)
    assert len(set(grouping.keys.groups)) == 7
    assert grouping.has_value.tolist() == [False] * 6 + [True]


@pytest.mark.parametrize(
    ("name", "value"),
    [("song_id", "S"), ("duplicate_of", "T"), ("duplicate_group", 0), ("_audio_digest", 2**62)],
)
@pytest.mark.parametrize("column", ["artist", "album"])
def test_copies_of_a_recording_merge_their_groups(column, name, value):
    grouping = group_rows(column, **{column: list("AABBC"), name: [None, value, value, None, None]})
    assert to_partition(grouping.keys.groups) == [0, 0, 0, 0, 1]
    assert to_partition(grouping.keys.recordings) == [0, 1, 1, 2, 3]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"artist": ["A", "A feat. B", "A(Ft. C)", "A (with D)", "A w/ E", "B"]}, [0] * 5 + [1]),
        ({"artist": ["Various Artists", "V.A.", "VA", "[unknown]"] * 2, "artist_id": ["X"] * 8},
         list(range(8))),
        ({"artist": [None, None, "The Band", None, None, None],
          "source": ["/m/Band/One/01 A.mp3", "/m/Band/Two/CD 2/2-01 - 1979.mp3", "/m/x.mp3",
                     "/m/Other/One/01 A.mp3", *["/m/Compilations/Hits/01 A.mp3"] * 2]},
         [0, 0, 0, 1, 2, 3]),
        ({"source": ["/m/rock/01 A.wav", "/m/rock/02 B.wav", "/m/jazz/01 C.wav"]}, [0, 1, 2]),
        ({"source": ["/m/a/dog/1-100032-A-0.wav", "/m/a/dog/1-110389-A-0.wav", "/m/b/rock/1.wav",
                     "/m/b/rock/2.wav"]}, [0, 1, 2, 3]),
    ],
    ids=["guests", "placeholders", "library paths", "class directories", "data set names"],
)  # fmt: skip
def test_splits_and_lists_identify_the_same_artists(columns, expected):
    assert to_partition(group_rows(**columns).keys.groups) == expected
    nulls = dict.fromkeys(["artist", "artist_id", "source"], pa.nulls(len(expected), pa.string()))
    keys = read_artist_keys(pa.table(nulls | columns), np.arange(len(expected)))
    assert to_partition(key or row for row, key in enumerate(keys)) == expected
