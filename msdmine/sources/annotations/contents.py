"""The three kinds of content of an annotation file."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True, kw_only=True)
class _Member:
    member: str | None = None  # The table's name inside a zip archive.


@dataclass(frozen=True)
class LabelTable(_Member):
    """Values for columns of the track table.

    Attributes
    ----------
    table
        One column identifies the tracks. Text is unparsed, numbers included.
    key_column
        The name of that column, if the format defines it.
    main_column
        The column that `--as` renames, with those that it prefixes, if the format defines it.
    has_header
        False if the value columns' names were guessed.
    optional_columns
        The columns that are attached only if `--columns` names them.
    """

    table: pa.Table
    key_column: str | None = None
    main_column: str | None = None
    has_header: bool = True
    optional_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class FactTable(_Member):
    """A table with a `track_id` column and any number of rows per track."""

    name: str
    table: pa.Table


@dataclass(frozen=True)
class PlayBlocks(_Member):
    """Tables of `user`, `item` and `count`, readable once and only while their file is open."""

    blocks: Iterator[pa.Table]


type Contents = LabelTable | FactTable | PlayBlocks
