"""Play counts: Taste Profile triplets, or any table of user, item and count."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.search.recommend.interactions import Interactions
from msdmine.sources.annotations.patterns import (
    MSD_ID,
    NUMBER,
    THOUSANDS_POINTS,
    is_count_name,
    is_key_name,
    is_key_value,
    is_user_name,
)
from msdmine.sources.annotations.tables import TableReader


def contains_plays(reader: TableReader) -> bool:
    """Whether the table has rows of user, item and count, and not labels."""
    if reader.has_header:
        others = [index for index, name in enumerate(reader.names) if not is_user_name(name)]
        if len(others) == len(reader.names):
            return False
        has_counts = any(is_count_name(reader.names[index]) for index in others)
        is_triplet = len(others) == 2 and _is_numeric(reader, others[1])
        return has_counts or len(others) == 1 or is_triplet
    user, item, *_ = reader.sample[0]
    starts_with_track = MSD_ID.fullmatch(user) or ("." in user and is_key_value(user))
    is_triplet = all(not any(row[3:]) for row in reader.sample) and _is_numeric(reader, 2)
    return is_triplet and not starts_with_track and bool(item)


def read_play_blocks(reader: TableReader) -> Iterator[pa.Table]:
    """Yield tables of dictionary-encoded `user` and `item`, and float32 `count` (default 1)."""
    user_column, item_column, count_column = _detect_columns(reader)
    if count_column:
        index = reader.names.index(count_column)
        _check_thousands_separators([row[index] for row in reader.sample if index < len(row)])
    for block in reader.read_blocks():
        users, items = (_parse_ids(block[name]) for name in (user_column, item_column))
        # Concatenated files repeat their header.
        is_header = pc.and_(pc.equal(users, user_column), pc.equal(items, item_column))
        is_blank = pc.and_(pc.equal(users, ""), pc.equal(items, ""))
        table = pa.table(
            {"user": users, "item": items, "count": block[count_column or user_column]}
        )
        if pc.any(is_skipped := pc.or_(is_header, is_blank)).as_py():
            table = table.filter(pc.invert(is_skipped))
        incomplete = table.filter(pc.or_(pc.equal(table["user"], ""), pc.equal(table["item"], "")))
        if len(incomplete):
            raise InputError(f"a row has no user or no item: {incomplete[:1].to_pylist()[0]}")
        counts = _parse_counts(table["count"]) if count_column else np.ones(len(table), np.float32)
        yield pa.table(
            {
                "user": table["user"].dictionary_encode(),
                "item": table["item"].dictionary_encode(),
                "count": counts,
            }
        )


@dataclass(frozen=True)
class Plays:
    """A user-by-item count matrix, with the ids of its rows (`users`) and columns (`items`)."""

    users: pa.Array
    items: pa.Array
    histories: Interactions

    @classmethod
    def from_blocks(cls, blocks: list[pa.Table]) -> Self:
        """Combine the tables of `read_play_blocks`. Clears `blocks` to release their memory."""
        table = pa.concat_tables(blocks)
        blocks.clear()
        if not pc.sum(table["count"]).as_py():
            raise InputError("the table of plays has no count above zero")
        table = table.unify_dictionaries()
        users, items = (table[name].chunk(0).dictionary for name in ("user", "item"))
        user_indices, item_indices = (
            np.concatenate([chunk.indices.to_numpy() for chunk in table[name].chunks])
            for name in ("user", "item")
        )
        counts, shape = table["count"].to_numpy(), (len(users), len(items))
        del table
        pa.default_memory_pool().release_unused()
        histories = Interactions.from_triplets(user_indices, item_indices, counts, shape=shape)
        return cls(users, items, histories)

    def align_ids(self, earlier: Plays) -> Plays:
        """Renumber users and items as in `earlier`, appending those that it does not have."""
        users, user_indices = _extend_ids(earlier.users, self.users)
        items, item_indices = _extend_ids(earlier.items, self.items)
        histories = Interactions.from_triplets(
            user_indices.repeat(self.histories.lengths),
            item_indices[self.histories.items],
            self.histories.counts,
            shape=(len(users), len(items)),
        )
        return Plays(users, items, histories)

    def merge_into(self, earlier: Plays) -> Plays:
        """Return the union with `earlier`. A (user, item) pair in both gets the larger count."""
        aligned = self.align_ids(earlier)
        matrix = earlier.histories.to_sparse()
        matrix.resize(len(aligned.users), len(aligned.items))
        merged = matrix.maximum(aligned.histories.to_sparse())
        return replace(aligned, histories=Interactions.from_sparse(merged))


def _extend_ids(known_ids: pa.Array, ids: pa.Array) -> tuple[pa.Array, Array]:
    """Return `known_ids` followed by the new `ids`, and the index of each of `ids` in that."""
    encoded = pa.concat_arrays([known_ids, ids]).dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()[len(known_ids) :]


def _is_numeric(reader: TableReader, index: int) -> bool:
    """Whether most sampled cells of the column `index` are numbers."""
    cells = [row[index] if index < len(row) else "" for row in reader.sample]
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _detect_columns(reader: TableReader) -> tuple[str, str, str | None]:
    """Return the user, item and count columns: by name, or else by position in that order."""
    remaining = [name for name in reader.names if not name.startswith(("Unnamed: ", "__index"))]
    if len(remaining) < 2:
        raise InputError("a table of plays needs a user column and an item column")
    user = next(filter(is_user_name, remaining), remaining[0])
    remaining.remove(user)
    count = next(filter(is_count_name, remaining), None) if len(remaining) > 1 else None
    remaining = [name for name in remaining if name != count]
    item = next(filter(is_key_name, remaining), remaining[0])
    remaining = [n for n in remaining if n != item and not re.search("time|date", n.lower())]
    if count is None and remaining and _is_numeric(reader, reader.names.index(remaining[0])):
        count = remaining[0]
    return user, item, count


def _to_trimmed_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")


def _parse_ids(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return ids as text, without the `.0` that integers get from a float column."""
    ids = _to_trimmed_text(column)
    if pc.any(pc.ends_with(ids, ".0")).as_py():
        return pc.replace_substring_regex(ids, r"^(\d+)\.0$", r"\1")
    return ids


def _check_thousands_separators(cells: list[str]) -> None:
    with_points = [cell for cell in cells if "." in cell]
    if with_points and all(map(THOUSANDS_POINTS.fullmatch, with_points)):
        raise InputError(
            f"the point in the count {with_points[0]} may be a thousands separator; "
            "save the counts as plain integers"
        )


def _parse_counts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        counts = _to_trimmed_text(column).cast(pa.float32())
    except pa.ArrowInvalid as error:
        raise InputError(f"a count is not a plain number: {error}") from error
    invalid = counts.filter(pc.invert(pc.and_(pc.is_finite(counts), pc.greater_equal(counts, 0))))
    if len(invalid):
        raise InputError(f"a count is {invalid[0].as_py()}; counts must be zero or more")
    return counts
