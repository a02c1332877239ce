"""Readers for the Million Song Dataset's companion datasets."""

import json
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from msdmine.core.formatting import format_count
from msdmine.errors import InputError
from msdmine.sources.annotations.contents import Contents, FactTable, LabelTable
from msdmine.sources.annotations.patterns import MSD_ID
from msdmine.sources.annotations.split_lists import build_split_table, is_split_list, parse_keys

type Lines = Sequence[tuple[int, str]]  # (line number from 1, text)

_TRACK_ID = r"TR[0-9A-Z]{16}"
_MISMATCH_LINE = re.compile(rf"ERROR: <(SO\w+) ({_TRACK_ID})>")
_LYRICS_LINE = re.compile(rf"({_TRACK_ID}),\w*((?:,\d{{1,9}}:\d{{1,9}})*+)")

_ARTIST_ID = r"AR[0-9A-Z]{16}"
_COORDINATES = r"(?P<latitude>[-+.\deE]*)<SEP>(?P<longitude>[-+.\deE]*)"
# The MSD's lists without a header. The key is `track_id`, or else `artist_id`.
_SEPARATED_LINES = tuple(
    re.compile("<SEP>".join(fields))
    for fields in (
        # unique_tracks.txt
        (f"(?P<track_id>{_TRACK_ID})", "SO[0-9A-Z]{16}", "(?P<artist>.*?)", "(?P<title>.*)"),
        # tracks_per_year.txt
        (r"(?P<year>\d{4})", f"(?P<track_id>{_TRACK_ID})", ".*"),
        # unique_artists.txt
        (f"(?P<artist_id>{_ARTIST_ID})", "(?P<artist_mbid>[-0-9a-f]*)", _TRACK_ID, ".*"),
        # artist_location.txt. The subset's edition has a track and an artist, but no location.
        (f"(?P<artist_id>{_ARTIST_ID})", _COORDINATES, _TRACK_ID, ".*"),
        (f"(?P<artist_id>{_ARTIST_ID})", _COORDINATES, ".*?", "(?P<location>.*)"),
        # mxm_779k_matches.txt
        (f"(?P<track_id>{_TRACK_ID})", ".*?", ".*?", r"(?P<mxm_track_id>\d+)", ".*?", ".*"),
    )
)


def split_lines(text: str) -> Lines:
    """Return the numbered lines of `text`, without comments and blank lines."""
    lines = enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def find_reader(name: str, head: Lines) -> Callable[[str, Lines], Contents] | None:
    """Detect a companion format from a file's first lines, since file names are unreliable."""
    first, second = [*(line for _, line in head[:2]), "", ""][:2]
    if _MISMATCH_LINE.match(first):
        return _read_mismatches
    if first.startswith("%") and _LYRICS_LINE.match(second):
        return _read_lyrics
    if first.startswith("%") and re.match(rf"{_TRACK_ID}(<SEP>|$)", second):
        return _read_groups
    if MSD_ID.fullmatch(first):
        return _read_id_list
    for pattern in _SEPARATED_LINES:
        if pattern.fullmatch(first):
            return partial(_read_separated_list, pattern)
    if is_split_list(name, [line for _, line in head]):
        return _read_file_name_list
    return None


def _read_mismatches(name: str, lines: Lines) -> FactTable:
    """Read the list of Taste Profile songs that were matched to the wrong track."""
    matches = [_MISMATCH_LINE.match(line) or _reject_line(number, line) for number, line in lines]
    track_ids, song_ids = ([match[group] for match in matches] for group in (2, 1))
    return FactTable("mismatches", pa.table({"track_id": track_ids, "song_id": song_ids}))


def _read_lyrics(name: str, lines: Lines) -> FactTable:
    """Read musiXmatch data: a `%` line of words, then 1-based `word:count` pairs per track."""
    words = lines[0][1].removeprefix("%").split(",")
    track_ids, pair_arrays = [], []
    for number, line in lines[1:]:
        track_id, text = (_LYRICS_LINE.fullmatch(line) or _reject_line(number, line)).groups()
        pairs = np.fromstring(text[1:].replace(":", ","), np.int32, sep=",").reshape(-1, 2)
        if len(pairs) and not 1 <= pairs[:, 0].min() <= pairs[:, 0].max() <= len(words):
            raise InputError(
                f"line {number} has a word index outside the vocabulary of "
                f"{format_count(len(words), 'word')}"
            )
        track_ids.append(track_id)
        pair_arrays.append(pairs)
    word_numbers, counts = np.concatenate(pair_arrays).T
    columns = {
        "track_id": _encode_repeated(track_ids, [len(pairs) for pairs in pair_arrays]),
        "word": pa.DictionaryArray.from_arrays(word_numbers - 1, words),
        "count": counts,
    }
    return FactTable("lyrics", pa.table(columns))


def _read_groups(name: str, lines: Lines) -> LabelTable:
    """Read SecondHandSongs cliques or the duplicates list: a `%` line starts each group."""
    column = "clique" if "<SEP>" in lines[1][1] else "duplicate_group"
    track_ids, groups, titles = [], [], set()
    for number, line in lines:
        if line.startswith("%"):
            title = line[1:].strip()
            if not title or title.casefold() in titles:
                title += f" (line {number})"
            titles.add(title.casefold())
        else:
            track_ids.append((MSD_ID.match(line) or _reject_line(number, line))[0])
            groups.append(title)
    return LabelTable(pa.table({"track_id": track_ids, column: groups}), "track_id", column)


def _read_id_list(name: str, lines: Lines) -> LabelTable:
    """Read one subset of a split, such as `artists_train.txt`. The file name gives the value."""
    ids = [(MSD_ID.fullmatch(line) or _reject_line(number, line))[0] for number, line in lines]
    return build_split_table(name, ids)


def _read_file_name_list(name: str, lines: Lines) -> LabelTable:
    return build_split_table(name, parse_keys([line for _, line in lines]))


def _read_separated_list(pattern: re.Pattern[str], name: str, lines: Lines) -> LabelTable:
    """Read the named groups of `pattern` as columns. These files do not quote their values."""
    columns: dict[str, list[str]] = {column: [] for column in pattern.groupindex}
    for number, line in lines:
        match = pattern.fullmatch(line) or _reject_line(number, line)
        for column, cells in columns.items():
            cells.append(match[column])
    return LabelTable(pa.table(columns), "track_id" if "track_id" in columns else "artist_id")


class SimilarTrackCollector:
    """Builds `similar_tracks`. Last.fm's 56 million pairs fit in memory only as integer codes."""

    def __init__(self) -> None:
        self.track_ids: list[str] = []
        self._pair_counts: list[int] = []
        self._id_codes: dict[str, int] = {}
        self._similar_codes, self._scores = array("i"), array("f")

    def add_track(self, track_id: str, pairs: Sequence[Sequence[Any]]) -> None:
        """Add the (similar id, score) `pairs` of one track."""
        self.track_ids.append(track_id)
        self._pair_counts.append(len(pairs))
        id_codes = self._id_codes
        for similar_id, score in pairs:
            self._similar_codes.append(id_codes.setdefault(str(similar_id), len(id_codes)))
            self._scores.append(float(score))

    def build_table(self) -> FactTable:
        columns = {
            "track_id": _encode_repeated(self.track_ids, self._pair_counts),
            "similar_id": pa.DictionaryArray.from_arrays(
                np.asarray(self._similar_codes), pa.array(self._id_codes, pa.string())
            ),
            "score": np.asarray(self._scores),
        }
        return FactTable("similar_tracks", pa.table(columns))


def read_lastfm(documents: Iterable[tuple[str, bytes]]) -> Iterator[Contents]:
    """Read Last.fm JSON files from (name, data) pairs. Yields the tags, then the similar tracks."""
    tags, collector = [], SimilarTrackCollector()
    for name, data in documents:
        try:
            document = json.loads(data)
            weighted_tags = sorted(document["tags"], key=lambda tag: -float(tag[1]))
            tags.append(pa.array([tag for tag, _ in weighted_tags], pa.string()))
            collector.add_track(str(document["track_id"]), document["similars"])
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(
                f"{name} is not a Last.fm file with track_id, tags and similars ({error!r})"
            ) from error
    offsets = np.cumsum([0, *map(len, tags)], dtype=np.int32)
    tag_lists = pa.ListArray.from_arrays(offsets, pa.concat_arrays(tags))
    table = pa.table({"track_id": collector.track_ids, "tags": tag_lists})
    yield LabelTable(table, "track_id", "tags")
    yield collector.build_table()


def _encode_repeated(strings: list[str], counts: list[int]) -> pa.DictionaryArray:
    """Return a dictionary array that repeats `strings[i]` `counts[i]` times."""
    indices = np.arange(len(strings), dtype=np.int32).repeat(counts)
    return pa.array(strings).dictionary_encode().take(indices)


def _reject_line(number: int, line: str) -> NoReturn:
    raise InputError(f"line {number} does not have the format of the first lines: {line[:60]!r}")
