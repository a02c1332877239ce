"""Matching of a label table's rows with tracks: by id, artist, path or file name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.core.arrow import Column, to_numpy
from msdmine.core.ragged import Array, concatenate_ranges
from msdmine.errors import InputError
from msdmine.sources.annotations.paths import AMBIGUOUS, UNMATCHED, PathIndex, SplitPaths
from msdmine.sources.annotations.patterns import is_key_name


@dataclass(frozen=True)
class Match:
    """Row `rows[i]` of a label table refers to the track at row `tracks[i]`.

    Attributes
    ----------
    column, by
        The key column of the label table, and the column of the track table that it matches.
    keys
        The normalized key of every row.
    suffixes
        For paths: the part of each key that was matched.
    ambiguous_rows
        For paths: the rows that match several tracks.
    """

    column: str
    by: str
    keys: Column
    rows: Array
    tracks: Array
    suffixes: Column | None = None
    ambiguous_rows: Array = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def score(self) -> int:
        return len(np.unique(self.rows)) + len(self.ambiguous_rows)


class TrackMatcher:
    """Matches label tables with the track table `tracks`."""

    def __init__(self, tracks: pa.Table, build_path_index: Callable[[], PathIndex]) -> None:
        self._tracks = tracks
        self._get_path_index = cache(build_path_index)

    def match_table(self, table: pa.Table, key_column: str | None) -> Match:
        """Match by `key_column`, or by the column that matches the most rows."""
        likely = [key_column] if key_column else list(filter(is_key_name, table.column_names))
        others = [] if key_column else [name for name in table.column_names if name not in likely]
        attempts = [
            (columns, by)
            for columns in (likely, others)
            for by in ("track_id", "source", "song_id")
        ]
        # A table of other tracks must not label these merely because it has their artist ids.
        if key_column or not likely:
            attempts.append((likely or others[:1], "artist_id"))
        if key_column:
            attempts.append((likely, "artist"))
        for columns, by in attempts:
            scalar_columns = [name for name in columns if not pa.types.is_nested(table[name].type)]
            # A row number or a rating would match `01.mp3`, so aliases do not choose the column.
            matches = (self.match_column(table, n, by, use_aliases=False) for n in scalar_columns)
            best = max(matches, key=lambda match: match.score, default=None)
            if best and len(best.rows):
                is_incomplete = by == "source" and len(best.rows) < len(table)
                return self.match_column(table, best.column, by) if is_incomplete else best
            if best:
                _check_unambiguous(table, best)
        for name in likely or [name for name in others[:1] if not name.startswith("Unnamed: ")]:
            if not pa.types.is_nested(table[name].type):
                if len((match := self.match_column(table, name, "source")).rows):
                    return match
                _check_unambiguous(table, match)
        column = (likely or others)[0]
        raise build_no_match_error(self._tracks, table[column], f"its column {column!r}")

    def match_column(
        self, table: pa.Table, column: str, by: str, *, use_aliases: bool = True
    ) -> Match:
        """Match `column` of `table` with the column `by` of the track table."""
        if by == "source":
            return self._match_paths(
                column, SplitPaths(_to_trimmed_text(table[column])), use_aliases
            )
        keys = normalize_keys(table[column])
        return Match(column, by, keys, *join_keys(keys, normalize_keys(self._tracks[by])))

    def _match_paths(self, column: str, paths: SplitPaths, use_aliases: bool) -> Match:
        """Match path suffixes.

        The files may have moved since the table was written, so the directories that all keys start
        with are dropped: as few as are needed for any key to match.
        """
        keys = suffixes = paths.join_suffixes(paths.depths)
        tracks = np.full(len(keys), UNMATCHED)
        for dropped_count in range(paths.count_common_directories() + 1):
            candidates = paths.join_suffixes(np.maximum(paths.depths - dropped_count, 1))
            tracks = self._get_path_index().find_tracks(candidates, use_aliases=use_aliases)
            if (tracks != UNMATCHED).any():
                suffixes = candidates
                break
        rows, ambiguous_rows = np.flatnonzero(tracks >= 0), np.flatnonzero(tracks == AMBIGUOUS)
        return Match(column, "source", keys, rows, tracks[rows], suffixes, ambiguous_rows)


def _check_unambiguous(table: pa.Table, match: Match) -> None:
    """Raise `InputError` if `match`, which has no matched rows, has ambiguous ones."""
    if len(match.ambiguous_rows):
        example = table[match.column][match.ambiguous_rows[0]].as_py()
        raise InputError(
            f"each name in {match.column!r}, such as {example!r}, matches files in several "
            "directories; put the directory before the name"
        )


def build_no_match_error(tracks: pa.Table, keys: Column, subject: str) -> InputError:
    """Return an error with an example of `keys`, which `subject` describes, and of `tracks`."""
    if len(tracks) == 0:
        return InputError("the collection has no tracks yet; ingest them first")
    (track,) = tracks.select(["track_id", "source"]).slice(0, 1).to_pylist()
    example = next((key for key in keys.slice(0, 100).to_pylist() if key), "")
    return InputError(
        f"none of its rows matches a track of the collection: {subject} has {example!r}, but "
        f"tracks are like {track['track_id']!r} from {track['source']!r}"
    )


def normalize_keys(column: Column) -> Column:
    """Return ids or artist names as trimmed upper-case text."""
    return pc.utf8_upper(_to_trimmed_text(column))


def join_keys(left: Column, right: Column) -> tuple[Array, Array]:
    """Return every `i` and `j` with `left[i] == right[j]`, sorted by `i`. Nulls never match."""
    distinct = right.drop_null().unique()
    left_codes, right_codes = (
        to_numpy(pc.index_in(keys, distinct).fill_null(-1)) for keys in (left, right)
    )
    left_rows, right_order = np.flatnonzero(left_codes >= 0), np.argsort(right_codes, kind="stable")
    bounds = np.searchsorted(right_codes[right_order], np.arange(len(distinct) + 1))
    starts, counts = bounds[left_codes[left_rows]], np.diff(bounds)[left_codes[left_rows]]
    return left_rows.repeat(counts), right_order[concatenate_ranges(starts, counts)]


def _to_trimmed_text(column: Column) -> Column:
    return pc.utf8_trim_whitespace(column.cast(pa.string()))
